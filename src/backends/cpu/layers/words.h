/* Which instructions multiply a product's factors. */
#pragma once

#include "backends/cpu/weights.h"

/* Sets the layout's word, and its zero points, once its sizes are set. */
void cv_choose_word(const cv_cpu *cpu, const cv_node *node, int64_t groups,
                    cv_weight_layout *layout);
/* The tiles, if they pay for a product of this many rows; or NULL. */
const cv_amx *cv_choose_amx(const cv_cpu *cpu, const cv_weight_layout *layout, int64_t groups,
                            int64_t rows);
/* Roughly how many times quicker than in float32 a convolution runs directly. */
double cv_gain_over_floats(const cv_cpu *cpu, const cv_node *node);
