/* Convolution: ordinary, grouped, depthwise and transposed, in one to three dimensions.
 *
 * Inputs: x [N, C, spatial...], weights, and an optional bias [M]. Weights are
 * [M, C / groups, kernel...], or [C, M / groups, kernel...] when transposed. */
#pragma once

#include "graph/op.h"
#include "ops/window.h"

typedef struct {
    cv_window window;
    int64_t groups;
    bool states_kernel; /* the weights must then match the window's kernel */
    bool transposed;    /* input i and tap t add to output i * stride - pad_begin + t * dilation */
    int64_t output_padding[CV_MAX_SPATIAL]; /* transposed only */
    int64_t output_size[CV_MAX_SPATIAL];    /* transposed only; decides the padding unless 0 */
} cv_conv_attrs;

extern const cv_op cv_conv_op;

/* Sets the window's kernel to that of the weights. */
cv_status cv_conv_take_kernel(cv_conv_attrs *attrs, const cv_shape *weights);
