/* Weighs an 8-bit layer against the float kernels that would give the same results. The answer
 * decides how its input is stored, so the passes ask before any node has a layout. */
#pragma once

#include "passes/target.h"

/* As the members of cv_target. */
bool cv_gpu_prefers_floats(const cv_target *target, const cv_node *node, const cv_node *input_sums,
                           bool converts_apart);
bool cv_gpu_multiplies_float8(const cv_target *target, const cv_node *node);
