/* Checked axes, shapes and short lists, as operators take them from attributes and constants. */
#pragma once

#include "graph/builder.h"

/* A shape in place: CV_SHAPE(rows, columns) is a pointer to one of rank 2. */
#define CV_SHAPE(...)                                                                              \
    (&(cv_shape){(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})

typedef struct {
    int count;
    int64_t values[2 * CV_MAX_RANK];
} cv_integers;

/* The elements of a constant int64 or int32 input; none if `value` is NULL. */
cv_status cv_read_integers(const cv_value *value, cv_integers *list);
/* The same, as the dimensions of a shape. They are not checked. */
cv_status cv_read_dims(const cv_value *value, cv_shape *shape);
/* The only element of a constant int64 or int32 input. */
cv_status cv_read_integer(const cv_value *value, int64_t *integer);

/* Counts a negative axis from the end, and refuses one out of range. */
cv_status cv_resolve_axis(int64_t axis, int rank, int *resolved);
/* Resolves each in place, and refuses repeats. `mask` may be NULL. */
cv_status cv_resolve_axes(cv_integers *axes, int rank, unsigned *mask);
/* 0, 1, ... count - 1. */
cv_integers cv_first_axes(int count);

/* A bit for each axis from `first` up to, but without, `end`. */
static inline unsigned cv_axis_range(int first, int end) {
    return first < end ? (1u << end) - (1u << first) : 0;
}

/* a * b, for sizes that are not negative. Saturates, at a size that cv_shape_check refuses. */
int64_t cv_size_product(int64_t a, int64_t b);
/* The product of the sizes from axis `first` up to, but without, `end`. */
int64_t cv_shape_span(const cv_shape *shape, int first, int end);
/* Widens `shape` so that `other` broadcasts to it too, as NumPy does. */
cv_status cv_shape_broadcast(cv_shape *shape, const cv_shape *other);
/* Appends the sizes of `source` from axis `first` up to, but without, `end`. */
cv_status cv_shape_append(cv_shape *shape, const cv_shape *source, int first, int end);

/* Two values of cv_op.carries_axis: for the first axis of input 0, and for inputs that broadcast.
 */
int cv_carries_images(const cv_node *node, cv_axis_path path);
int cv_carries_broadcast(const cv_node *node, cv_axis_path path);
