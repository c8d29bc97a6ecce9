/* A detector's answer from its candidates: the best of each image, less those that a better box of
 * their class overlaps. Unlike ONNX's suppression it has a fixed shape, and so runs on a device.
 *
 * Inputs, all float32: corners [N, B, 4], scores [N, B, 1] and classes [N, B, 1]. The output is
 * [N, count, CV_BOX_FIELDS], best first, and of equal scores the earlier. Spare rows are zeros. */
#pragma once

#include "graph/op.h"

enum { CV_BOX_SCORE = 4, CV_BOX_CLASS, CV_BOX_FIELDS }; /* after left, top, right and bottom */

typedef struct {
    int64_t count;
    float min_score;   /* that a box must exceed; positive */
    float max_overlap; /* as intersection over union; 1 keeps every box */
} cv_best_boxes_attrs;

extern const cv_op cv_best_boxes_op;
