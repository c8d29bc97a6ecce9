/* Chooses how the portable matrix kernel divides its work. */
#pragma once

#include "backends/gpu/operators/method.h"

/* `groups` products, each of `rows` x `depth` by `depth` x `columns`. */
typedef struct {
    int64_t groups, rows, columns, depth;
    int element_bytes;
    double product_cycles; /* see cv_product_cycles */
} cv_tiled_shape;

typedef struct {
    int rows, columns;               /* of a block's tile */
    int thread_rows, thread_columns; /* of a thread's */
    int depth;                       /* of one step */
    int splits;                      /* blocks that share a tile's depth */
} cv_tiling;

/* The numbers are the tile's own in a table, the depth of a step, and the splits. */
void cv_list_tilings(cv_gpu_search *search);
/* Returns the cycles that it computes for, or infinity. */
double cv_fit_tiling(const cv_gpu_traits *traits, cv_tiled_shape shape, const int *numbers,
                     cv_tiling *tiling);

int cv_tiling_threads(const cv_tiling *tiling);
int cv_tiling_blocks_per_sm(const cv_tiling *tiling, const cv_tiled_shape *shape);
/* That each block takes. */
int64_t cv_tiling_steps(const cv_tiling *tiling, const cv_tiled_shape *shape);
int64_t cv_tiling_blocks(const cv_tiling *tiling, const cv_tiled_shape *shape);
