/* Joins inputs along an axis. The layout pass turns it into placement and copies. */
#pragma once

#include "graph/op.h"

typedef struct {
    int axis; /* not negative after shape inference */
} cv_concat_attrs;

extern const cv_op cv_concat_op;
