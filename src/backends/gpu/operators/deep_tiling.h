/* How kernels/tensor/deep_gemm.cuh divides a GEMM among blocks. */
#pragma once

#include "backends/gpu/kernels/tensor/deep_config.h"
#include "backends/gpu/operators/gemm.h"

typedef struct {
    cv_gemm gemm;
    const cv_node *image_norm; /* of the input, which it applies; may be NULL */
    int spatial_axes, runs;    /* these three are as in cv_deep_config */
    bool fills_padding;
    int strip_axes;    /* at most */
    int operand_bytes; /* that the epilogue loads for each result */
    double bytes;
} cv_deep_layer;

/* A tiling holds for any number of rows. These follow from both. */
typedef struct {
    int64_t windows[CV_MAX_SPATIAL], rows; /* along each axis and in all, with strips' padding */
    int64_t tiles;                         /* where the blocks of a cluster have one between them */
    int64_t clusters;
} cv_deep_grid;

/* The consumers that share a tile. */
static inline int cv_deep_sharers(const cv_deep_config *c) {
    return c->takes_turns ? 1 : c->consumers;
}

/* The most axes that a strip could serve. */
int cv_deep_strip_axes(const cv_gemm *gemm);
cv_deep_grid cv_deep_grid_of(const cv_gpu_info *gpu, const cv_gemm *gemm, const cv_deep_config *c);

/* The numbers are the consumers that share a tile (with 1, two take turns), M-tiles, columns,
 * blocks in a cluster, the axes of a strip, and 1 to keep the weights.
 */
void cv_list_deep_tilings(const cv_deep_layer *layer, cv_gpu_search *search);
/* False if they do not suit the layer or fit the GPU. */
bool cv_complete_deep_tiling(const cv_gpu_info *gpu, const cv_deep_layer *layer, const int *numbers,
                             cv_deep_config *c);

/* In deep_cost.c. The cycles that it computes for. */
double cv_deep_cycles(const cv_gpu_traits *traits, const cv_deep_layer *layer,
                      const cv_deep_config *c);
