/* Chooses how kernels/tensor/conv.cuh divides a product among blocks. */
#pragma once

#include "backends/gpu/operators/product.h"

typedef struct {
    int warpgroups; /* in a block */
    int tiles;      /* of 64 rows, for each warpgroup */
    int columns;
    int split; /* blocks that share the depth */
    int ahead; /* lines of input in flight */
    int blocks_per_sm;
    bool streams; /* its weights, though they would fit, to leave more of L1 */
    cv_staging_slots staging;

    /* These follow from the above. */
    int steps; /* lines for each block */
    int stages;
    bool keeps_weights, fetches_early, overlaps;
    int prologue_at, shared_bytes;
    int64_t most_row_blocks; /* that are on the GPU at once */
    int64_t column_tiles, row_tiles;
    int64_t row_blocks; /* fewer than `row_tiles` where blocks keep their weights and go on */
    double cycles;
} cv_product_tiling;

cv_product_tiling cv_choose_product_tiling(const cv_gpu_info *gpu, const cv_product *product);

/* Sets `row_tiles` and `row_blocks`: the rest of a tiling holds for any number of rows. */
void cv_fit_product_rows(const cv_product *product, cv_product_tiling *tiling);

double cv_value_bytes(const cv_value *value);
/* Of the operands of the node's expressions. */
double cv_operand_bytes(const cv_node *node);
/* The cost of a kernel that computes for `cycles` and moves `bytes` through memory. */
double cv_kernel_cycles(const cv_gpu_info *gpu, double cycles, double bytes);
/* What the product would cost as a kernel of its own, to weigh against fusing it with its input. */
double cv_separate_product_cycles(const cv_gpu_info *gpu, const cv_product *product);
