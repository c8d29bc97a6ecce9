/* Matrix product: a [..., M, K] times b [..., K, N]. Both are floats of rank 2 or more, and the
 * leading axes broadcast. */
#pragma once

#include "graph/op.h"

typedef struct {
    bool transpose_b; /* b is [..., N, K], as weights are usually stored */
} cv_matmul_attrs;

extern const cv_op cv_matmul_op;
