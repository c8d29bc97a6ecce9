/* The k largest or smallest elements along an axis, best first, and their int64 positions: two
 * outputs. Of equal elements the earlier comes first. NaN is larger than every number. */
#pragma once

#include "graph/op.h"

typedef struct {
    int64_t axis; /* not negative after shape inference */
    int64_t k;
    bool largest;
} cv_topk_attrs;

extern const cv_op cv_topk_op;

/* The composite takes k from input 1, if there is one. */
extern const cv_op cv_topk_by_op;

/* Sorts offsets into `x` in that order. */
void cv_rank_elements(const cv_tensor *x, bool largest, int64_t *offsets, int64_t count);
