/* How kernels/tensor/gemm.cuh divides a GEMM among blocks. */
#pragma once

#include "backends/gpu/operators/gemm.h"

typedef struct {
    cv_gemm_config config;
    cv_input_route route;
    int64_t most_row_blocks; /* that are on the GPU at once */
} cv_gemm_tiling;

/* A tiling holds for any number of rows. These follow from both. */
typedef struct {
    int64_t tiles;
    int64_t blocks; /* fewer than `tiles` where blocks keep their weights and go on */
} cv_gemm_rows;

cv_gemm_rows cv_divide_rows(const cv_gemm *gemm, const cv_gemm_tiling *tiling);

/* The numbers are warpgroups, M-tiles, columns and split; then at most how many K-tiles are ahead
 * and blocks on a multiprocessor, or 0; 1 to stream weights that would fit; and 1 for strips. */
void cv_list_gemm_tilings(const cv_gpu_traits *traits, const cv_gemm *gemm, cv_gpu_search *search);
/* False if they do not fit the GPU. */
bool cv_complete_gemm_tiling(const cv_gpu_info *gpu, const cv_gemm *gemm, const int *numbers,
                             cv_gemm_tiling *tiling);

/* In gemm_cost.c. The cycles that it computes for. */
double cv_gemm_cycles(const cv_gpu_traits *traits, const cv_gemm *gemm,
                      const cv_gemm_tiling *tiling);
