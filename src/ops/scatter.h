/* Writing by index, into a copy. */
#pragma once

#include "graph/op.h"

typedef enum {
    CV_SCATTER_REPLACE,
    CV_SCATTER_ADD,
    CV_SCATTER_MUL,
    CV_SCATTER_MIN, /* MIN and MAX give NaN if either is */
    CV_SCATTER_MAX,
} cv_scatter_kind;

typedef struct {
    cv_scatter_kind kind;
    bool mean;    /* composites only: divides each sum by the number of its terms */
    int64_t axis; /* for scattering elements only */
} cv_scatter_attrs;

/* The primitive. Inputs: data [R, W], int64 indices [U], updates [U, W]. The output is the data,
 * with updates[u] combined into row indices[u] for each u in order; rows may repeat. A negative
 * index counts from the end. One out of range is an error. */
extern const cv_op cv_scatter_op;

/* A composite. Inputs: data, coordinates [..., count] into its leading axes, and updates. */
extern const cv_op cv_scatter_nd_op;
/* A composite, the reverse of the gather primitive. Inputs: data, and indices and updates of one
 * shape. */
extern const cv_op cv_scatter_elements_op;
