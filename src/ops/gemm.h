/* Composites over the matrix product. */
#pragma once

#include "graph/builder.h"

/* alpha * a * b + beta * c, where b is a matrix, and the optional c broadcasts to the result. */
typedef struct {
    double alpha, beta;
    bool transpose_a, transpose_b;
} cv_gemm_attrs;

extern const cv_op cv_gemm_op;

/* NumPy's matmul, where either input may be a vector. No attributes. */
extern const cv_op cv_numpy_matmul_op;

/* The matmul primitive, or its equal for integers. For a specialising builder. */
cv_value *cv_build_matmul(cv_builder *builder, cv_value *a, cv_value *b, bool transpose_b);
