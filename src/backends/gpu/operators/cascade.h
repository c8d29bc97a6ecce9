/* The chain that kernels/tensor/cascade.cuh runs, and how it is divided among blocks. */
#pragma once

#include "backends/gpu/operators/product.h"

#define CV_CASCADE_BARRIER_BYTES 1024

typedef enum { CV_HEAD_LOADS, CV_HEAD_STANDARDIZES, CV_HEAD_CONVOLVES } cv_cascade_head;

typedef struct {
    int warpgroups, blocks_per_sm;
    int chunks; /* of the middle's, for each block */
    int ahead;

    /* These follow from the above. */
    int steps, stages, slot_bytes;
    int staged_bytes; /* 0 if the head loads its input itself */
    bool fetches_ahead, prefetches;
    int64_t chunk_groups, row_tiles, row_blocks;
    double cycles; /* infinite if no tiling fits */
} cv_cascade_tiling;

typedef struct {
    cv_cascade_head head;
    const cv_node *first;
    cv_product conv, middle, tail; /* `conv` is the head, if that convolves */
    bool has_tail;
    int length;
    cv_cascade_tiling tiling;
} cv_cascade;

cv_cascade_tiling cv_choose_cascade_tiling(const cv_gpu_info *gpu, const cv_cascade *c);
/* Sets `row_tiles` and `row_blocks`: the rest of a tiling holds for any number of rows. */
void cv_fit_cascade_rows(const cv_gpu_info *gpu, const cv_cascade *c, cv_cascade_tiling *t);
/* The shared memory for the epilogue of stage 0 (the head), 1 or 2. */
int cv_cascade_constant_bytes(const cv_cascade *c, const cv_cascade_tiling *t, int stage);

/* A product by itself, run as a cascade's middle. */
bool cv_suits_held_product(const cv_gpu_traits *traits, const cv_node *node);
cv_status cv_generate_held_product(cv_generator *generator, const cv_node *node);
