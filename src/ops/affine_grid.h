/* The grid with which grid sampling applies an affine map: a composite.
 *
 * Inputs: the maps [N, D, D + 1], and the sampled result's shape (N, C, spatial...). The output is
 * [N, spatial..., D], in the coordinates of grid_sample.h. An axis of one cell stands at 0. */
#pragma once

#include "graph/op.h"

typedef struct {
    bool align_corners;
} cv_affine_grid_attrs;

extern const cv_op cv_affine_grid_op;
