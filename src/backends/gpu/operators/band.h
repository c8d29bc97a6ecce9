/* The chain that kernels/tensor/band.cuh runs, and how it is divided among blocks. */
#pragma once

#include "backends/gpu/operators/gemm.h"
#include "backends/gpu/operators/window.h"

typedef struct {
    cv_gemm conv;
    const cv_node *window; /* NULL for a stem by itself */
    cv_geometry geometry;  /* of the window; without one, of a window of one pixel */
    bool projects;
    cv_gemm projection;
    /* A mean over the pixels, by itself or as the first node of a squeeze-and-excite. */
    cv_node *const *mean;
    int mean_nodes;
    double bytes; /* to and from memory */
} cv_band_chain;

/* The storage of what the window reads. */
cv_type cv_band_cell(const cv_band_chain *chain);

typedef struct {
    cv_band_config config;
    cv_window_tile tile;
} cv_band_tiling;

/* The numbers are a band's height and width, warpgroups, the channels in a chunk, the most chunks
 * in a block, and a thread's height and width. */
void cv_list_band_tilings(const cv_gpu_traits *traits, const void *chain, cv_gpu_search *search);
double cv_fit_band(const cv_gpu_traits *traits, const void *chain, const int *numbers,
                   void *tiling);
