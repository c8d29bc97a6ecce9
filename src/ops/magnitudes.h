/* Composites that divide by a measure of size, and do not centre. */
#pragma once

#include "graph/op.h"

/* x over its 1-norm or 2-norm along an axis, or 0 where that is 0. */
typedef struct {
    int64_t axis, power;
} cv_lp_norm_attrs;
extern const cv_op cv_lp_norm_op;

/* x / sqrt(mean(x * x) + epsilon) * scale, over the axes from `axis` on, in the scale's type. */
typedef struct {
    int64_t axis;
    double epsilon;
} cv_rms_norm_attrs;
extern const cv_op cv_rms_norm_op;
