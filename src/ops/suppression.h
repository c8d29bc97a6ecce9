/* Non-maximum suppression, for each image and class by itself.
 *
 * Inputs: float32 boxes [N, B, 4] and scores [N, C, B]; then, each optional, the most boxes to keep
 * (default 0), the overlap above which a box is dropped (default 0), and the score that a box must
 * exceed. The output is int64 [kept, 3]: image, class and box, in order of falling score. */
#pragma once

#include "graph/op.h"

typedef struct {
    bool centred_boxes; /* a centre and a size, and not two opposite corners */
} cv_suppression_attrs;

extern const cv_op cv_suppression_op;

/* Whether the intersection over union is above `threshold`. Each box is two opposite corners. */
bool cv_boxes_overlap(const float *a, const float *b, float threshold);
