/* Composites over the reduce primitive. */
#pragma once

#include "graph/builder.h"
#include "ops/reduce.h"

typedef enum {
    CV_PLAIN_REDUCTION,
    CV_SUM_OF_MAGNITUDES, /* this and the rest are sums, whatever the kind */
    CV_SUM_OF_SQUARES,
    CV_ROOT_SUM_OF_SQUARES,
    CV_LOG_OF_SUM,
    CV_LOG_SUM_EXP,
} cv_reduction_form;

/* Inputs: x and optional axes. No axes means all of them, unless `empty_means_none`. */
typedef struct {
    cv_reduce_kind kind;
    cv_reduction_form form;
    bool keep_axes, empty_means_none, last_index;
} cv_reduction_attrs;

extern const cv_op cv_reduction_op;

/* Reduces every axis after the second to size 1. Of cv_reduce_attrs it reads only the kind. */
extern const cv_op cv_global_pool_op;

cv_value *cv_build_reduce(cv_builder *builder, cv_reduce_kind kind, cv_value *x, unsigned axes);
/* The mean square of x - mean. */
cv_value *cv_build_variance(cv_builder *builder, cv_value *x, cv_value *mean, unsigned axes);
