/* Puts each element where max pooling found it, among zeros: a composite.
 *
 * Inputs: x, its int64 positions in the flattened result, and optionally the result's shape. */
#pragma once

#include "ops/axes.h"

typedef struct {
    cv_integers kernel, strides, pads; /* the last two may be empty */
} cv_unpool_attrs;

extern const cv_op cv_unpool_op;
