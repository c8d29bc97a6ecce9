/* Pooling over a window, in one to three dimensions. Global pooling is a reduction.
 *
 * Max pooling gives NaN if the window holds one. Its optional second output is the int64 position
 * of the first maximum in the flattened input. */
#pragma once

#include "graph/op.h"
#include "ops/window.h"

typedef enum { CV_POOL_MAX, CV_POOL_AVERAGE } cv_pool_kind;

typedef struct {
    cv_window window;
    cv_pool_kind kind;
    bool ceil_mode;
    bool count_padding;        /* the divisor counts padding, but not cells beyond it */
    bool column_major_indices; /* over the spatial axes */
} cv_pool_attrs;

extern const cv_op cv_pool_op;
