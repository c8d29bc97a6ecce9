/* Composites that move elements: all are views, reshaped. */
#pragma once

#include "ops/axes.h"

/* Output axis i is input axis permutation[i]. An empty permutation reverses the axes. */
typedef struct {
    cv_integers permutation;
} cv_transpose_attrs;

extern const cv_op cv_transpose_op;

/* Moves one axis, and keeps the order of the others. A vector or scalar stays as it is. */
cv_value *cv_build_move_axis(cv_builder *builder, cv_value *x, int64_t from, int64_t to);

/* Inputs: x, and a shape that broadcasts with x's. No attributes. */
extern const cv_op cv_expand_op;
/* Inputs: x, and a count of repeats for each axis. No attributes. */
extern const cv_op cv_tile_op;

/* Between [N, C * block * block, H, W] and [N, C, H * block, W * block]. */
typedef struct {
    int64_t block;
    bool channel_major; /* the deep axis is (C, block, block) and not (block, block, C) */
} cv_block_attrs;

extern const cv_op cv_depth_to_space_op, cv_space_to_depth_op;
