/* Depthwise convolution and pooling. */
#pragma once

#include "backends/cpu/layers/image.h"

typedef struct {
    cv_image_layer layer;
    cv_slide slide; /* for a whole plane, without addresses */
    cv_axis axes[CV_MAX_SPATIAL];
    const float *plane_scales;
    cv_panels weights;
    int64_t channels, part_channels, plane_lines, band_lines;
    int64_t patch_lines, patch_cells; /* if set, pooling takes one axis at a time */
} cv_slide_layer;

/* The taps of output `cell` that lie from `first` up to `end`. */
static inline cv_range cv_taps_within(const cv_axis *axis, int64_t cell, int64_t first,
                                      int64_t end) {
    int64_t start = cell * axis->stride - axis->pad;
    int64_t high = cv_min(cv_ceil_div(cv_max(0, end - start), axis->dilation), axis->kernel);
    return (cv_range){cv_min(cv_ceil_div(cv_max(0, first - start), axis->dilation), high), high};
}

bool cv_can_slide(const cv_node *node);
cv_status cv_create_slide(cv_cpu_plan *plan, const cv_node *node, cv_image_layer **layer);
/* The channels that each part can have, if `wanted`, which is whole vectors, is asked for. */
int64_t cv_slide_part_channels(const cv_kernels *kernels, const cv_node *node, int64_t wanted);
cv_status cv_create_slide_in_parts(cv_cpu_plan *plan, const cv_node *node, int64_t part_channels,
                                   cv_image_layer **layer);

/* The same on bytes, for a node that can slide: a quantised convolution, or a max pool. */
bool cv_can_slide_bytes(const cv_node *node);
cv_status cv_create_byte_slide(cv_cpu_plan *plan, const cv_node *node, cv_image_layer **layer);

bool cv_pooling_by_axes_pays(const cv_kernels *kernels, const cv_node *node);
/* Makes the layer pool that way. */
void cv_choose_patches(cv_slide_layer *self);
/* Does what the `slide` kernel would, without the finish. */
void cv_pool_by_axes(const cv_slide_layer *self, const cv_kernels *kernels, const cv_slide *slide,
                     float *scratch);
