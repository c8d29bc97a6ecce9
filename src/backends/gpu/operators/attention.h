/* softmax(scale * queries keys^T + biases) values, as one node that only a GPU's plans hold. */
#pragma once

#include "graph/builder.h"

#define CV_ATTENTION_BIASES 2
#define CV_ATTENTION_WIDEST 128 /* channels in a head */

/* The inputs are queries [..., M, D], keys [..., N, D], values [..., N, E], and the biases. Models
 * reshape the scores' leading axes between these steps, so each keeps the shape that it met. */
enum { CV_QUERIES, CV_KEYS, CV_VALUES, CV_FIRST_BIAS };

typedef struct {
    double scale;
    cv_shape scores; /* [..., M, N] */
    cv_shape biased[CV_ATTENTION_BIASES];
    cv_shape result; /* [..., M, E] */
} cv_attention_attrs;

extern const cv_op cv_attention_op;

/* A rule for the product with the values. */
cv_value *cv_recognise_attention(cv_builder *builder, cv_node *node);
