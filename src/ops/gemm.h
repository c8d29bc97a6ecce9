/* Composites over the matrix product. */
#pragma once

#include "graph/op.h"

/* alpha * a * b + beta * c, of two matrices and an optional c that broadcasts to the result. */
typedef struct {
    double alpha, beta;
    bool transpose_a, transpose_b;
} cv_gemm_attrs;

extern const cv_op cv_gemm_op;

/* NumPy's matmul, where either input may be a vector. No attributes. */
extern const cv_op cv_numpy_matmul_op;
