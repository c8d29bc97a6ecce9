/* The arithmetic of fold_layer_norm.c, on a constant matrix [K, N]. */
#pragma once

#include "graph/graph.h"

/* What is done to the matrix's input: K numbers each. */
typedef struct {
    const double *scale, *shift;
} cv_row_affine;

/* False also if the new weights or bias would overflow as halves, or fade into their subnormals. */
bool cv_can_centre_weights(const cv_tensor *weights, cv_row_affine rows, const double *bias);
/* Scales the rows, and shifts each column so that, rounded to halves, it adds up to zero. Adds the
 * shift's product to `bias`. */
cv_status cv_centre_weights(cv_value *weights, cv_row_affine affine, double *bias);
