/* The chain that kernels/tensor/cascade.cuh runs, and how it is divided among blocks. */
#pragma once

#include "backends/gpu/operators/gemm.h"

typedef enum { CV_HEAD_LOADS, CV_HEAD_STANDARDIZES, CV_HEAD_CONVOLVES } cv_cascade_head;

typedef struct {
    cv_cascade_head head;
    const cv_node *first;
    cv_gemm conv, middle, tail; /* `conv` is the head, if that convolves */
    bool has_tail;
    double bytes; /* to and from memory */
} cv_cascade;

typedef struct {
    cv_cascade_config config;
    cv_input_route route;
} cv_cascade_tiling;

/* The numbers are warpgroups, blocks on a multiprocessor, and chunks in a block (0 for all). */
void cv_list_cascade_tilings(const cv_gpu_traits *traits, const void *cascade,
                             cv_gpu_search *search);
double cv_fit_cascade(const cv_gpu_traits *traits, const void *cascade, const int *numbers,
                      void *tiling);

/* A tiling holds for any number of rows. Blocks go on to further tiles of them. */
int64_t cv_cascade_row_tiles(const cv_cascade *c, const cv_cascade_config *t);
int64_t cv_cascade_row_blocks(const cv_gpu_info *gpu, const cv_cascade *c,
                              const cv_cascade_config *t);
