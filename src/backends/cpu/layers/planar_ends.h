/* A depthwise or pooling layer at a model's edge reads and writes planes. It turns a band of lines
 * at a time to channels-last order and back, in cache, where a copy would pass through memory. */
#pragma once

#include "backends/cpu/layers/image.h"

/* The rule of a convolution or pooling, changed to leave such ends as planes. */
cv_layout_rule cv_keep_planar_ends(const cv_node *node, cv_layout_rule rule);
/* Once there are layouts. */
bool cv_has_planar_end(const cv_node *node);
cv_status cv_create_planar_slide(cv_cpu_plan *plan, const cv_node *node, cv_image_layer **layer);
