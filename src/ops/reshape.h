/* Composites that keep the elements and their order. */
#pragma once

#include "graph/op.h"

/* Inputs: x and a shape. One size may be -1, and a 0 copies x's size unless `allow_zero`. */
typedef struct {
    bool allow_zero;
} cv_reshape_to_attrs;

extern const cv_op cv_reshape_to_op;

/* A matrix, whose columns start at `axis`. */
typedef struct {
    int64_t axis;
} cv_flatten_attrs;

extern const cv_op cv_flatten_op;

/* Inputs: x and axes. Without that input, squeeze drops every size of 1. No attributes. */
extern const cv_op cv_squeeze_op, cv_unsqueeze_op;

/* Appends sizes of 1 to input 0, so that it broadcasts to input 1 from `axis` on. A vector
 * of another size than that axis stays as it is. */
typedef struct {
    int64_t axis;
} cv_align_attrs;

extern const cv_op cv_align_op;
