/* Local response normalisation, a composite: x / (bias + alpha * m) ^ beta, where m is the mean
 * square over a zero-padded window of `size` channels. */
#pragma once

#include "graph/op.h"

typedef struct {
    int64_t size;
    double alpha, beta, bias;
} cv_lrn_attrs;

extern const cv_op cv_lrn_op;
