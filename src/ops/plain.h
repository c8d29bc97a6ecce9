/* What the plain implementations share: walking, copying and comparing elements. */
#pragma once

#include "graph/tensor.h"

/* Visits a shape in row-major order, and keeps the offset that `strides` give the position. */
typedef struct {
    cv_shape shape;
    int64_t strides[CV_MAX_RANK];
    int64_t position[CV_MAX_RANK];
    int64_t offset;
} cv_cursor;

/* After the last position comes the first again. */
static inline void cv_cursor_advance(cv_cursor *cursor) {
    for (int axis = cursor->shape.rank - 1; axis >= 0; axis--) {
        cursor->offset += cursor->strides[axis];
        if (++cursor->position[axis] < cursor->shape.dims[axis])
            return;
        cursor->offset -= cursor->strides[axis] * cursor->position[axis];
        cursor->position[axis] = 0;
    }
}

/* Walks `shape` over a dense tensor of shape `source`, which broadcasts to it. */
cv_cursor cv_cursor_broadcast(const cv_shape *source, const cv_shape *shape);
/* Walks a dense tensor along the axes in the mask `axes` only. */
cv_cursor cv_cursor_along(const cv_shape *shape, unsigned axes);

/* Copies `count` elements between tensors of one type. */
void cv_copy_elements(cv_tensor *target, int64_t target_index, const cv_tensor *source,
                      int64_t source_index, int64_t count);
/* Whether element `a` is strictly larger (or smaller) than `b`. NaN beats every number. */
bool cv_element_beats(const cv_tensor *tensor, int64_t a, int64_t b, bool larger);
/* Sets an element to the least or greatest value of its type: an infinity, for floats. */
void cv_set_extreme(cv_tensor *tensor, int64_t index, bool greatest);
/* Counts a negative index from the end of `size` elements, and refuses one out of range. */
cv_status cv_resolve_index(int64_t index, int64_t size, int64_t *resolved);
/* Does that for each element of `indices`, which may be NULL. */
cv_status cv_check_indices(const cv_tensor *indices, int64_t size);

/* The elements as doubles, to be freed with cv_free. NULL when out of memory. */
double *cv_doubles(const cv_tensor *tensor);

/* Products are summed several at a time, so that a weight is fetched once for all of them. */
#define CV_LANES 8

typedef struct {
    double lane[CV_LANES];
} cv_lanes;

/* Each lane's sum of weights[k * stride] * terms[k], in order of k. */
cv_lanes cv_lanes_dot(const double *weights, int64_t stride, const cv_lanes *terms, int64_t count);
