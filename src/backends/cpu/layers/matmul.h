/* A matrix product is a pointwise convolution whose pixels are the rows of `a`. */
#pragma once

#include "backends/cpu/layers/image.h"

cv_status cv_create_matmul(cv_cpu_plan *plan, const cv_node *node, cv_image_layer **layer);
