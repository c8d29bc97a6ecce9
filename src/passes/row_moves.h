/* Moves that keep the rows of a last axis whole, in a graph as read. Swin makes up to a dozen
 * between a LayerNorm and the layer after it. */
#pragma once

#include "graph/graph.h"

/* The value whose rows are the product's, perhaps in another order, and go nowhere else; or
 * NULL. That is its own input unless moves make it. Sets `is_reshaped` if they were only taken to
 * have `length` elements, which the caller must then prove. */
cv_value *cv_source_of_rows(const cv_node *product, int64_t length, bool *is_reshaped);
/* Whether the node reads nothing of its first input but the shape. */
bool cv_reads_only_shape(const cv_node *node);
