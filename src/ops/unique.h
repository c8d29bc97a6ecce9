/* The distinct elements of x, or its distinct slices along an axis. The optional outputs after them
 * are int64: where each first stands in x, which of them each of x's is, and how often each occurs.
 */
#pragma once

#include "graph/op.h"

typedef struct {
    int64_t axis;
    bool flattens; /* and ignores the axis */
    bool sorted;   /* rising, and not in order of first occurrence */
} cv_unique_attrs;

extern const cv_op cv_unique_op;
