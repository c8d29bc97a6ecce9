/* Rescales each slice over a set of axes by its own statistics. Learnt scales and shifts are
 * elementwise nodes after it. */
#pragma once

#include "graph/op.h"

typedef enum {
    CV_STANDARDIZE, /* (x - mean) / sqrt(variance + epsilon) */
    CV_SOFTMAX,
    CV_LOG_SOFTMAX,
} cv_normalize_kind;

typedef struct {
    cv_normalize_kind kind;
    unsigned axes; /* a bit for each */
    double epsilon;
    bool mean_cancels; /* in its only user, a product, so a kernel need not subtract it */
} cv_normalize_attrs;

extern const cv_op cv_normalize_op;
