/* Prints the steps that round to bytes, and those that read them. */
#pragma once

#include "backends/gpu/source/kernel.h"

bool cv_is_quantized_step(const cv_step *step);
/* Defines s`index`, as other steps do. A QUANTIZE also defines the float q`index`, which gives the
 * same byte once it is rounded and saturated. Unless what came before `is_exact`, a near tie may go
 * either way. */
void cv_print_quantized_step(cv_kernel *kernel, const cv_expression *expression, int index,
                             bool is_exact);
