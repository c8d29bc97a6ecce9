/* Deformable convolution: a composite that samples each tap where its offset leads, linearly and
 * with zeros outside, and then takes a 1x1 convolution of the samples.
 *
 * Inputs: x [N, C, spatial...], weights as a convolution's, offsets in cells
 * [N, offset_groups * taps * D, out...], an optional bias, and an optional factor for each sample
 * [N, offset_groups * taps, out...]. */
#pragma once

#include "ops/conv.h"

typedef struct {
    cv_conv_attrs conv; /* first, for importers to fill as any convolution's */
    int64_t offset_groups;
} cv_deform_conv_attrs;

extern const cv_op cv_deform_conv_op;
