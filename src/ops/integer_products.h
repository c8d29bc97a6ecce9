/* Products of 8-bit integers less their zero points, as composites with exact int32 results.
 *
 * Inputs: x, weights, and an optional zero point for each. That of the weights may be one for each
 * output channel or column, and that of a matrix x one for each row. */
#pragma once

#include "graph/op.h"

extern const cv_op cv_conv_integer_op;   /* takes cv_conv_attrs */
extern const cv_op cv_matmul_integer_op; /* NumPy's matmul. No attributes */
