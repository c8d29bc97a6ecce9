/* softmax(scale * queries keys^T + biases) values. Only cv_recognise_attention makes it. */
#pragma once

#include "graph/op.h"

#define CV_ATTENTION_BIASES 2

/* The inputs are queries [..., M, D], keys [..., N, D], values [..., N, E], and the biases. Models
 * reshape the scores' leading axes between these steps, so each keeps the shape that it met. */
enum { CV_QUERIES, CV_KEYS, CV_VALUES, CV_FIRST_BIAS };

typedef struct {
    double scale;    /* positive */
    cv_shape scores; /* [..., M, N], to whose leading axes the queries and keys broadcast */
    cv_shape biased[CV_ATTENTION_BIASES];
    cv_shape result; /* [..., M, E], likewise for the values */
    /* Weights that are NaN, as a row's all are when it has no key left, count as 0. */
    bool zeroes_nan_rows;
} cv_attention_attrs;

extern const cv_op cv_attention_op;

/* The size of the last axis, for 0, or of one before it. */
static inline int64_t cv_size_from_end(const cv_shape *shape, int axis) {
    return shape->dims[shape->rank - 1 - axis];
}

/* The matrices of `like`, each with these rows and columns. */
static inline cv_shape cv_matrices_like(const cv_shape *like, int64_t rows, int64_t columns) {
    cv_shape shape = *like;
    shape.dims[shape.rank - 2] = rows;
    shape.dims[shape.rank - 1] = columns;
    return shape;
}
