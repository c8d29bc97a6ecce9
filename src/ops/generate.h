/* Composites whose results are known when planning. */
#pragma once

#include "graph/builder.h"

/* The int64 sizes of input 0's axes from `start` up to `end`, which count and clamp as a slice's
 * do. For all of them `end` is CV_MAX_RANK. */
typedef struct {
    int64_t start, end;
} cv_shape_of_attrs;

extern const cv_op cv_shape_of_op;

/* The rest have no attributes. */
extern const cv_op cv_size_of_op; /* the int64 number of elements */
extern const cv_op cv_fill_op;    /* inputs: a shape, and the one element to repeat */
extern const cv_op cv_range_op;   /* inputs: start, limit and step */

/* The int64 vector 0, step, 2 * step... of `count` elements. For a specialising builder. */
cv_value *cv_build_multiples(cv_builder *builder, int64_t count, int64_t step);
/* 0, 1, 2... along `axis` of a value of rank `rank`, to broadcast along the others. */
cv_value *cv_build_counter(cv_builder *builder, int64_t count, int axis, int rank);
