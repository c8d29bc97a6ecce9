/* softmax(scale * queries keys^T + biases) values, as one node that only a GPU's plans hold. */
#pragma once

#include "graph/builder.h"
#include "ops/attention.h"

#define CV_ATTENTION_WIDEST 128 /* channels in a head */

/* A rule for the product with the values. */
#define cv_recognise_attention cv_recognise_gpu_attention
cv_value *cv_recognise_attention(cv_builder *builder, cv_node *node);
