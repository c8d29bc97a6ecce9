/* Lets a benchmark or a test force the choices that cost models would make.
 *
 * CONVOLT_GPU_TUNING holds entries such as "window=2,4,4 gemm=2,1,128". */
#pragma once

#include "backends/gpu/drivers/gpu.h"

/* Sets as many of `values` as the entry `name` has numbers for. False if there is no entry. */
bool cv_override(const char *name, int *values, int count);

/* Of tensors this large, a run's layers keep only a part in the L2 cache. */
int cv_streamed_bytes(const cv_gpu_info *gpu);
