/* Squeeze-and-excite: a mean over the pixels, and two 1x1 convolutions of it. Where those make
 * bytes, a fourth node may scale the image by them. */
#pragma once

#include "backends/gpu/operators/operators.h"

bool cv_is_pixel_mean(const cv_node *node);
/* Whether the nodes are one that the kernel can run. */
bool cv_is_excitation(const cv_gpu_traits *traits, cv_node *const *nodes, int count);
/* The mean is taken from `terms`, which is [N, C, ...]: the pixels, or fewer with the same mean.
 * For a quantised mean, they are fewer with the same sum. */
cv_status cv_generate_excitation(cv_generator *generator, cv_node *const *nodes, int count,
                                 const cv_value *terms);
