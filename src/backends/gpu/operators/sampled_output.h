/* A ResNet stage's last block hands its result on to the next layer on the chip, and otherwise only
 * to a 1x1 shortcut with a stride. The pixels that the shortcut steps over need not be written. */
#pragma once

#include "backends/gpu/operators/gemm.h"

/* As cv_define_gemm_output, for a result whose first user is part of the same chain. */
void cv_define_sampled_output(cv_kernel *kernel, const char *name, const cv_gemm *gemm);
