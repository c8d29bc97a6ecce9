/* Composites that take parts of their input, as views. */
#pragma once

#include "graph/op.h"

/* Inputs: x, starts, ends, optional axes and optional steps. Negative positions count from the
 * end, and all are clamped to the axis. No attributes. */
extern const cv_op cv_slice_op;

/* Inputs: x, and optionally each output's size. Without sizes, each output has the axis's size
 * over their number, rounded up, and the last has what is left. */
typedef struct {
    int64_t axis;
} cv_split_attrs;

extern const cv_op cv_split_op;
