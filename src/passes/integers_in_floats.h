/* A quantised product as a float one with the same sums. Halves hold its factors less their zero
 * points, and float32 holds every whole number up to 2^24. */
#pragma once

#include "ops/quantized.h"

#define CV_LARGEST_EXACT_FLOAT (1 << 24)

/* Whether float32 holds the product's sums for any input, in whatever order they are added. */
bool cv_sums_fit_floats(const cv_node *node);
/* Its weights less their zero points, as halves. */
cv_value *cv_build_centred_weights(cv_builder *builder, const cv_node *node);
