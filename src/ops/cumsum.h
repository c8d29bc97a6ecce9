/* Running sums along an axis. */
#pragma once

#include "graph/op.h"

typedef struct {
    int64_t axis;   /* not negative after shape inference */
    bool exclusive; /* a sum leaves out its own element */
    bool reverse;   /* sums run from the end */
} cv_cumsum_attrs;

extern const cv_op cv_cumsum_op;

/* The composite takes the axis from input 1. */
extern const cv_op cv_cumsum_by_op;
