/* Composites on the bits of integers. */
#pragma once

#include "graph/op.h"

extern const cv_op cv_complement_op; /* no attributes */

/* Inputs: x and the distance. Bits that leave are lost, and a signed x keeps its sign on the way
 * right. A negative distance counts as one past the type's width. */
typedef struct {
    bool left;
} cv_shift_attrs;

extern const cv_op cv_shift_op;
