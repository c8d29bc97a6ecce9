/* The int64 coordinates [rank, count] of the elements that are not zero, in row-major order. No
 * attributes. */
#pragma once

#include "graph/op.h"

extern const cv_op cv_non_zero_op;
