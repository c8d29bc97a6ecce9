/* Composites that choose by an element's position. Diagonal k is where column - row = k. */
#pragma once

#include "graph/op.h"

/* Zeroes each matrix on one side of a diagonal. Inputs: x, and an optional int64 k. */
typedef struct {
    bool upper; /* which side is kept, with the diagonal */
} cv_triangle_attrs;
extern const cv_op cv_triangle_op;

/* A matrix of its input's shape, with ones on one diagonal. */
typedef struct {
    int64_t diagonal;
    int type; /* a cv_type, or CV_DEFAULT_TYPE for the input's */
} cv_eye_attrs;
extern const cv_op cv_eye_op;

/* Inputs: indices, the number of classes, and the values for off and for on. The classes are a new
 * axis. A negative index counts from the end, and one out of range turns nothing on. */
typedef struct {
    int64_t axis;
} cv_one_hot_attrs;
extern const cv_op cv_one_hot_op;
