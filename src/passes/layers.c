#include "passes/layers.h"

#include <math.h>

#include "ops/batch_norm.h"
#include "ops/conv.h"
#include "ops/gemm.h"
#include "passes/rewrites.h"

double cv_largest_magnitude(const cv_tensor *tensor) {
    int64_t count = cv_shape_count(&tensor->shape);
    double largest = 0;
    for (int64_t i = 0; i < count; i++) {
        double value = tensor->type == CV_FLOAT32 ? ((const float *)tensor->data)[i]
                                                  : cv_tensor_real(tensor, i);
        largest = fabs(value) > largest ? fabs(value) : largest;
    }
    return largest;
}

bool cv_is_channel_vector(const cv_value *value, int64_t channels) {
    return value && value->constant && cv_type_is_float(value->type) && value->shape.rank == 1 &&
           value->shape.dims[0] == channels;
}

int64_t cv_rewritable_channels(const cv_node *node) {
    if (node->op != &cv_conv_op || node->output_count != 1 || node->input_count > 3)
        return 0;
    const cv_conv_attrs *conv = node->attrs;
    const cv_value *weights = node->inputs[1], *bias = cv_node_input(node, 2);
    const cv_shape *shape = &weights->shape;
    if (!weights->constant || !cv_value_only_user(weights) || !cv_type_is_float(weights->type) ||
        weights->type == CV_FLOAT8 || shape->rank < 3 || cv_shape_count(shape) == 0 ||
        conv->groups < 1 || shape->dims[0] % conv->groups != 0)
        return 0;
    int64_t channels = conv->transposed ? shape->dims[1] * conv->groups : shape->dims[0];
    bool plain_bias =
        !bias || (cv_is_channel_vector(bias, channels) && bias->type == weights->type);
    return plain_bias ? channels : 0;
}

cv_status cv_tensor_to_overwrite(cv_tensor *source, cv_tensor **target) {
    if (source->references > 1 || source->data_owner)
        return cv_tensor_create(source->type, &source->shape, target);
    *target = cv_tensor_retain(source);
    return CONVOLT_OK;
}

/* If the result goes only into `function` with a constant for each column, moves on past it. */
static cv_value *take_vector(cv_linear_layer *layer, cv_function function) {
    const cv_node *user = cv_value_only_user(layer->result);
    if (!user || user->output_count != 1 || cv_function_of(user->outputs[0]) != function)
        return NULL;
    cv_value *vector = user->inputs[user->inputs[0] == layer->result];
    if (!cv_is_channel_vector(vector, layer->weights->shape.dims[1]) ||
        (function == CV_FN_ADD && vector->type != cv_linear_type(layer)))
        return NULL;
    layer->result = user->outputs[0];
    return vector;
}

bool cv_find_linear_layer(cv_node *node, cv_linear_layer *layer) {
    if (node->op != &cv_numpy_matmul_op || node->output_count != 1)
        return false;
    cv_value *weights = node->inputs[1];
    *layer = (cv_linear_layer){node, weights, .result = node->outputs[0]};
    if (!weights->constant || !cv_value_only_user(weights) || !cv_type_is_float(weights->type) ||
        weights->shape.rank != 2 || cv_shape_count(&weights->shape) == 0)
        return false;
    if (weights->type == CV_FLOAT8)
        layer->scales = take_vector(layer, CV_FN_MUL);
    layer->bias = take_vector(layer, CV_FN_ADD);
    return true;
}

bool cv_is_constant_batch_norm(const cv_node *node, int64_t channels) {
    if (node->op != &cv_batch_norm_op || node->input_count != 5 || node->output_count != 1)
        return false;
    for (int i = 1; i < node->input_count; i++)
        if (!cv_is_channel_vector(node->inputs[i], channels))
            return false;
    return true;
}

cv_affine cv_batch_norm_channel(const cv_node *node, int64_t channel) {
    enum { SCALE = 1, BIAS, MEAN, VARIANCE };
    double numbers[VARIANCE + 1], epsilon = ((const cv_batch_norm_attrs *)node->attrs)->epsilon;
    for (int i = SCALE; i <= VARIANCE; i++)
        numbers[i] = cv_tensor_real(node->inputs[i]->constant, channel);
    double factor = numbers[SCALE] / sqrt(numbers[VARIANCE] + epsilon);
    return (cv_affine){factor, numbers[BIAS] - numbers[MEAN] * factor};
}
