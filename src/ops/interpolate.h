/* Resizing on any axes, by scales or to sizes: a composite over the resize primitive.
 *
 * Inputs: x, then an optional region (every start, then every end, as fractions), optional float
 * scales and optional integer sizes. Exactly one of the last two has elements. */
#pragma once

#include "ops/axes.h"

typedef enum { CV_SAMPLE_NEAREST, CV_SAMPLE_LINEAR, CV_SAMPLE_CUBIC } cv_sampling;

/* Where output cell o of O stands among I input cells, at scale s. */
typedef enum {
    CV_HALF_PIXEL,           /* (o + 0.5) / s - 0.5 */
    CV_HALF_PIXEL_SYMMETRIC, /* the same, centred when I * s is not whole */
    CV_PYTORCH_HALF_PIXEL,   /* as CV_HALF_PIXEL, but 0 when O is 1 */
    CV_ALIGN_CORNERS,        /* o * (I - 1) / (O - 1) */
    CV_ASYMMETRIC,           /* o / s */
    CV_TF_HALF_PIXEL,        /* (o + 0.5) / s */
    CV_CROP_AND_RESIZE,      /* as CV_ALIGN_CORNERS, over the region */
} cv_coordinate_rule;

typedef enum {
    CV_ROUND_HALF_DOWN,
    CV_ROUND_HALF_UP,
    CV_ROUND_DOWN,
    CV_ROUND_UP,
    CV_ROUND_UP_IF_SHRINKING, /* and otherwise down */
} cv_rounding;

typedef enum { CV_ASPECT_STRETCH, CV_ASPECT_NOT_LARGER, CV_ASPECT_NOT_SMALLER } cv_aspect_policy;

typedef struct {
    cv_sampling sampling;
    cv_coordinate_rule coordinates;
    cv_rounding rounding; /* for nearest sampling */
    cv_aspect_policy aspect;
    cv_integers axes; /* that the inputs speak of; none means all */
    bool antialias, exclude_outside;
    double cubic_a, outside_value;
} cv_interpolate_attrs;

extern const cv_op cv_interpolate_op;
