/* Reading by index. Indices are int64 or int32, and a negative one counts from the end. */
#pragma once

#include "graph/builder.h"

/* The primitive. Inputs: data and indices, both of the output's rank.
 *     output[i, j, k] = data[i, indices[i, j, k], k]        (for axis 1)
 * The indices broadcast to `shape`, which is no larger than the data on the other axes. An index
 * out of range is an error. */
typedef struct {
    int axis;
    cv_shape shape;
} cv_gather_attrs;

extern const cv_op cv_gather_op;

/* Composites of data and indices: NumPy's take and take_along_axis. */
typedef struct {
    int64_t axis;
} cv_take_attrs;

extern const cv_op cv_take_op, cv_take_along_op;

/* The last axis of the indices holds coordinates into the axes after the shared batch axes. */
typedef struct {
    int64_t batch_axes;
} cv_gather_nd_attrs;

extern const cv_op cv_gather_nd_op;

/* Each int64 index times `stride`, or `total` where it is out of range for `size`. */
cv_value *cv_build_offsets(cv_builder *builder, cv_value *indices, int64_t size, int64_t stride,
                           int64_t total);
/* Turns coordinates [..., count] into row-major positions [..., 1] within `dims`. A coordinate
 * out of range gives a position out of range. */
cv_value *cv_build_positions(cv_builder *builder, cv_value *coordinates, const int64_t *dims);
