/* Chooses how each convolution and pooling runs. The methods never call back here. */
#pragma once

#include "backends/cpu/layers/image.h"

/* Whether the method that the node would get is an image layer, which a chain can take. */
bool cv_has_image_layer(const cv_cpu *cpu, const cv_node *node);
cv_status cv_create_image_layer(cv_cpu_plan *plan, const cv_node *node, cv_image_layer **layer);
