/* Lays sliding blocks back into an image, and adds them where they overlap: a composite.
 *
 * Inputs: blocks [N, C * taps, windows], the image's spatial sizes, and the kernel's. */
#pragma once

#include "graph/op.h"
#include "ops/window.h"

typedef struct {
    cv_window window; /* without its kernel */
} cv_fold_blocks_attrs;

extern const cv_op cv_fold_blocks_op;
