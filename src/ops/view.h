/* The two primitives that only re-address their input. The layout pass turns both into strides. */
#pragma once

#include "graph/builder.h"

/* The same elements in the same order. */
typedef struct {
    cv_shape shape;
} cv_reshape_attrs;

extern const cv_op cv_reshape_op;

/* Transposes, slices and broadcasts. Along output axis i, input axis `source[i]` moves by
 * `step[i]`; a step of 0 repeats, and ignores its source. Input axis j starts at `start[j]`. */
typedef struct {
    cv_shape shape;
    int source[CV_MAX_RANK];
    int64_t step[CV_MAX_RANK];
    int64_t start[CV_MAX_RANK];
} cv_view_attrs;

extern const cv_op cv_view_op;

/* The layout of a view node's result, from that of its input. */
cv_layout cv_view_layout(const cv_node *node, const cv_layout *source);

/* For a specialising builder, on checked arguments. Each returns `x` if nothing would change. */
cv_value *cv_build_reshape(cv_builder *builder, cv_value *x, const cv_shape *shape);
cv_value *cv_build_transpose(cv_builder *builder, cv_value *x, const int *permutation);
cv_value *cv_build_slice(cv_builder *builder, cv_value *x, int axis, int64_t start, int64_t size);
cv_value *cv_build_broadcast(cv_builder *builder, cv_value *x, const cv_shape *shape);
/* Reshapes a vector so that it broadcasts along `axis` of a value of rank `rank`. */
cv_value *cv_build_along_axis(cv_builder *builder, cv_value *vector, int axis, int rank);

/* The view that changes nothing, to start from. */
cv_view_attrs cv_view_of(const cv_shape *shape);
/* Returns `x` if nothing would change. */
cv_value *cv_build_view(cv_builder *builder, cv_value *x, const cv_view_attrs *view);
