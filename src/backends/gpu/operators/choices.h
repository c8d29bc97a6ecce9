/* Remembers tilings, so that a model whose sizes vary compiles only a few for each layer. */
#pragma once

#include "backends/gpu/source/kernel.h"

/* Replaces `choice` with the first that the session made for like layers at a similar `size`,
 * or else remembers it. `variant` holds whatever else a choice is valid for. Does nothing where
 * the model fixes its sizes. */
cv_status cv_reuse_choice(cv_generator *generator, const cv_node *const *nodes, int count,
                          int64_t variant, int64_t size, void *choice, size_t bytes);
