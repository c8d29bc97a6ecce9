/* Pools boxes of an image to a fixed size.
 *
 * Inputs: x [N, C, H, W], boxes [R, 4] as (x1, y1, x2, y2), and each box's integer image number
 * [R]. The output is [R, C, height, width].
 *
 * On each axis a box starts at x1 * scale and has the extent (x2 - x1) * scale. With `half_pixel`
 * the start moves by -0.5; without it the extent is at least 1. The box is cut into bins, and a bin
 * into n equal parts, each sampled bilinearly at its centre: n is `samples`, or if that is 0,
 * ceil(bin extent), at most CV_MAX_ROI_SAMPLES. A sample beyond [-1, size] is 0; others are clamped
 * into the image. A bin gives the mean of its samples, or with `maximum` the largest of all their
 * weighted corners; one without samples gives 0. An image number out of range is an error. */
#pragma once

#include "ops/resize.h"

#define CV_MAX_ROI_SAMPLES 4096

typedef struct {
    int64_t height, width, samples;
    double scale;
    bool half_pixel, maximum;
} cv_roi_align_attrs;

extern const cv_op cv_roi_align_op;

/* Along `axis` (0 or 1) of a box: lists the cells that the mean of a bin reads, each once, and
 * returns their number. */
int64_t cv_roi_align_taps(const cv_node *node, const float *box, int axis, int64_t bin,
                          cv_resize_tap *taps);
