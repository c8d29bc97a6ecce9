/* Reads convolutions and BatchNorms of a graph as read, whose nodes are not checked yet. */
#include <math.h>

#include "ops/batch_norm.h"
#include "ops/conv.h"
#include "passes/rewrites.h"

static bool is_channel_vector(const cv_value *value, int64_t channels) {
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
    bool plain_bias = !bias || (is_channel_vector(bias, channels) && bias->type == weights->type);
    return plain_bias ? channels : 0;
}

bool cv_is_constant_batch_norm(const cv_node *node, int64_t channels) {
    if (node->op != &cv_batch_norm_op || node->input_count != 5 || node->output_count != 1)
        return false;
    for (int i = 1; i < node->input_count; i++)
        if (!is_channel_vector(node->inputs[i], channels))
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
