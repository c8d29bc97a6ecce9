/* Reads the layers of a graph as read, whose nodes are not checked yet, and their weights. */
#pragma once

#include "graph/graph.h"

/* The output channels of a convolution whose weights and bias are well-formed constants that may
 * be replaced without storing the weights twice; otherwise 0. */
int64_t cv_rewritable_channels(const cv_node *node);

/* Weights whose largest is below this lose digits as halves. */
#define CV_COMFORTABLE_HALF 0x1p-8

double cv_largest_magnitude(const cv_tensor *tensor);
bool cv_is_channel_vector(const cv_value *value, int64_t channels);
/* A tensor like `source`, for its new elements: itself, if nothing else shares its data. The caller
 * holds a reference. */
cv_status cv_tensor_to_overwrite(cv_tensor *source, cv_tensor **target);

/* A MatMul by a constant matrix that nothing else uses, and the constant vector added to it. */
typedef struct {
    cv_node *product;
    cv_value *weights, *scales, *bias; /* float8 weights have scales; the bias may be NULL */
    cv_value *result;
} cv_linear_layer;

static inline cv_type cv_linear_type(const cv_linear_layer *layer) {
    return (layer->scales ? layer->scales : layer->weights)->type;
}

bool cv_find_linear_layer(cv_node *node, cv_linear_layer *layer);

/* A LayerNorm over the last axis, in a graph as read. The scale and the shift may be NULL. */
typedef struct {
    cv_value *input, *result;
    const cv_value *scale, *shift;
    double epsilon;
} cv_spelled_norm;

/* Whether `value` is the result of one, be it an operator or in pieces. */
bool cv_find_spelled_norm(cv_value *value, cv_spelled_norm *norm);

/* x * scale + shift */
typedef struct {
    double scale, shift;
} cv_affine;

bool cv_is_constant_batch_norm(const cv_node *node, int64_t channels);
/* For a node that passed that test. */
cv_affine cv_batch_norm_channel(const cv_node *node, int64_t channel);
