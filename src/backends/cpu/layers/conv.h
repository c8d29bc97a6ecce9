/* Chooses how each convolution and pooling runs. The methods never call back here. */
#pragma once

#include "backends/cpu/layers/image.h"

/* Whether the method that the node would get is an image layer, which a chain can take. */
bool cv_has_image_layer(const cv_cpu *cpu, const cv_node *node);
cv_status cv_create_image_layer(cv_cpu_plan *plan, const cv_node *node, cv_image_layer **layer);

/* A residual that the task's result may overwrite, which spares the cache a third tensor; or NULL.
 */
const cv_value *cv_spent_residual(const cv_plan_task *task);
