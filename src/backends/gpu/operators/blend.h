/* Linear resizes of channels-last images of halves, which need no tables. */
#pragma once

#include "backends/gpu/operators/operators.h"

bool cv_suits_blend(const cv_node *resize);
cv_status cv_generate_blend(cv_generator *generator, const cv_node *resize, cv_followers followers);
