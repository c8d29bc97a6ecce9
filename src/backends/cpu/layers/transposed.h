/* Transposed convolution, in phases or, if it has few filters, by spreading products. */
#pragma once

#include "backends/cpu/cpu.h"

cv_status cv_prepare_phases(cv_cpu_plan *plan, const cv_node *node);
bool cv_can_spread(const cv_node *node);
cv_status cv_prepare_spread(cv_cpu_plan *plan, const cv_node *node);
