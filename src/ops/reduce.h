/* Reduces a set of axes to size 1, and keeps the rank. MAX and MIN give NaN if any element is. */
#pragma once

#include "graph/op.h"

typedef enum {
    CV_REDUCE_SUM,
    CV_REDUCE_MEAN,
    CV_REDUCE_PRODUCT,
    CV_REDUCE_MAX,
    CV_REDUCE_MIN,
    CV_REDUCE_ARGMAX, /* one axis; int64; NaN counts as the extreme */
    CV_REDUCE_ARGMIN,
} cv_reduce_kind;

typedef struct {
    cv_reduce_kind kind;
    unsigned axes;   /* a bit for each */
    bool last_index; /* which of equal extremes ARGMAX and ARGMIN choose */
} cv_reduce_attrs;

extern const cv_op cv_reduce_op;
