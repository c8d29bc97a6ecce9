/* Composites that find where max pooling took each element from, and that put it back. */
#pragma once

#include "ops/axes.h"

/* As cv_pool_op with both of its outputs, which only some devices have a fast kernel for. */
extern const cv_op cv_pool_with_positions_op;

/* Puts each element among zeros. Inputs: x, its int64 positions in the flattened result, and
 * optionally the result's shape. */
typedef struct {
    cv_integers kernel, strides, pads; /* the last two may be empty */
} cv_unpool_attrs;

extern const cv_op cv_unpool_op;
