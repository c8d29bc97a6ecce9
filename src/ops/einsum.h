/* Einstein summation: a composite of views, sums and matrix products. */
#pragma once

#include "graph/op.h"

#define CV_EINSUM_INPUTS 8

/* A letter for each axis, with at most one '.' for an ellipsis. */
typedef struct {
    char letters[CV_MAX_RANK + 2];
} cv_einsum_term;

typedef struct {
    cv_einsum_term inputs[CV_EINSUM_INPUTS], output;
} cv_einsum_attrs;

extern const cv_op cv_einsum_op;

/* Reads an equation such as "bij,bjk->bik", for at most CV_EINSUM_INPUTS inputs. */
cv_status cv_einsum_parse(const char *text, size_t length, int input_count, cv_einsum_attrs *attrs);
