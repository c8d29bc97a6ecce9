/* Hopper's FP8 products cut each term short. Terms of mixed signs make up for each other, but a
 * long sum of one sign comes out about 1% low. */
#pragma once

#include "backends/gpu/operators/gemm.h"

/* Whether the constant FP8 weights of some output mostly share a sign. */
bool cv_has_lopsided_weights(const cv_gemm *gemm);
