/* Layers at a model's edge, which read or write planes with no copy through memory. A depthwise or
 * pooling layer transposes a band of lines at a time to channels-last order and back, in cache. */
#pragma once

#include "backends/cpu/layers/image.h"

/* The rule of a convolution or pooling, changed to leave such ends as planes. */
cv_layout_rule cv_keep_planar_ends(const cv_node *node, cv_layout_rule rule);

/* Both are for once there are layouts. */
bool cv_is_planar_slide(const cv_node *node);
bool cv_is_planar_product(const cv_node *node);

cv_status cv_create_planar_slide(cv_cpu_plan *plan, const cv_node *node, cv_image_layer **layer);
cv_status cv_prepare_planar_product(cv_cpu_plan *plan, const cv_node *node);
