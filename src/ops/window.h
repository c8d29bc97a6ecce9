/* The sliding window that convolution and pooling share. */
#pragma once

#include "graph/graph.h"

#define CV_MAX_SPATIAL 3
#define CV_MAX_WINDOW (INT64_C(1) << 24) /* bounds each attribute, so products cannot overflow */

typedef enum { CV_PAD_EXPLICIT, CV_PAD_SAME_UPPER, CV_PAD_SAME_LOWER } cv_auto_pad;

/* One entry for each spatial axis, from index 0. Shape inference fills in the kernel of a
 * convolution, and turns automatic padding into explicit amounts, which may be negative. */
typedef struct {
    int64_t kernel[CV_MAX_SPATIAL];
    int64_t stride[CV_MAX_SPATIAL];
    int64_t dilation[CV_MAX_SPATIAL];
    int64_t pad_begin[CV_MAX_SPATIAL];
    int64_t pad_end[CV_MAX_SPATIAL];
    cv_auto_pad auto_pad;
    int rank; /* how many entries the model lists; 0 if it does not say */
} cv_window;

/* Kernel, stride and dilation of 1, and no padding. */
cv_window cv_window_default(void);

enum { CV_DEPTH, CV_HEIGHT, CV_WIDTH };

/* An inferred node's sizes, always in three dimensions: missing leading axes have size 1. */
typedef struct {
    int64_t batch, in_channels, out_channels;
    int64_t in[CV_MAX_SPATIAL], out[CV_MAX_SPATIAL];
    cv_window window;
} cv_geometry;

cv_geometry cv_window_geometry(const cv_window *window, const cv_node *node);

/* Checks the attributes against an input of this shape, [N, C, spatial...]. */
cv_status cv_window_check(const cv_window *window, const cv_shape *input);
/* The input cells from an axis's first tap to its last. */
int64_t cv_window_extent(const cv_window *window, int axis);
/* Splits `total` between the ends of an axis, as the automatic padding says. */
void cv_window_share_padding(cv_window *window, int axis, int64_t total);
/* For windows that are meaningless without a cell of the input. */
cv_status cv_window_require_cells(const cv_shape *input);
/* Makes padding explicit, and turns the spatial sizes of `shape` from input to output. */
cv_status cv_window_slide(cv_window *window, bool ceil_mode, cv_shape *shape);
