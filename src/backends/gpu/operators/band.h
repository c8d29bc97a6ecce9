/* The chain that kernels/tensor/band.cuh runs, and how it is divided among blocks. */
#pragma once

#include "backends/gpu/operators/product.h"
#include "backends/gpu/operators/window.h"

typedef struct {
    cv_product conv;
    const cv_node *window; /* NULL for a stem by itself */
    cv_geometry geometry;  /* of the window; without one, of a window of one pixel */
    bool projects;
    cv_product projection;
    bool sums_channels; /* for a mean over the pixels, as in squeeze-and-excite */
} cv_band_chain;

typedef struct {
    int height, width; /* of a band, in output pixels */
    int warpgroups;
    int chunk;  /* channels */
    int chunks; /* for each block */
    cv_window_tile tile;

    /* These follow from the above. */
    int patch_height, patch_width, patch_tiles;
    int blocks_per_sm, stages, slot_bytes;
    int barriers_at, constants_at, project_constants_at, source_at, chunk_at, filtered_at,
        shared_bytes;
    double cycles; /* infinite if no tiling fits */
} cv_band_tiling;

cv_band_tiling cv_choose_band_tiling(const cv_gpu_info *gpu, const cv_band_chain *chain);
