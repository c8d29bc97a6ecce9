/* Convolution that skips the taps that fall on padding. */
#pragma once

#include "backends/cpu/cpu.h"

bool cv_skipping_padding_pays(const cv_cpu *cpu, const cv_node *node);
cv_status cv_prepare_dilated(cv_cpu_plan *plan, const cv_node *node);
