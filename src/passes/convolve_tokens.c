/* Linear layers over tokens that are also an image's pixels, as in Segformer. As 1x1 convolutions
 * they can join the convolutions beside them. */
#include "ops/axes.h"
#include "ops/conv.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/view.h"
#include "passes/moves.h"
#include "passes/rewrites.h"

enum {
    FEWEST_PIXELS_PER_CHANNEL = 16, /* that pay for the weights, which each plan must make */
    /* Around a depthwise filter, the layers gain only where memory limits them. */
    WIDEST_TOKEN = 64,
    FEWEST_FILTERED = 1 << 22,
};

static bool is_linear(const cv_node *node) {
    return cv_has_constant_matrix(node) && !((const cv_matmul_attrs *)node->attrs)->transpose_b &&
           node->inputs[1]->type == node->inputs[0]->type &&
           cv_shape_count(&node->inputs[1]->shape) > 0;
}

/* A linear layer whose result becomes the image, and goes nowhere else. */
static bool find_token_layer(cv_value *image, cv_moved_layer *layer) {
    return cv_value_only_user(image) && cv_find_moved_layer(image, 1, layer) &&
           is_linear(layer->product);
}

/* `weights` are [outputs, inputs]. */
static cv_value *build_pointwise(cv_builder *builder, cv_value *image, cv_value *weights,
                                 cv_value *bias) {
    const int64_t *dims = weights->shape.dims;
    cv_conv_attrs attrs = {cv_window_default(), .groups = 1};
    return CV_BUILD(builder, &cv_conv_op, &attrs, image,
                    cv_build_reshape(builder, weights, CV_SHAPE(dims[0], dims[1], 1, 1)), bias);
}

static bool suits_halves(const cv_value *constant, double least) {
    double largest = constant->constant ? cv_largest_magnitude(constant->constant) : -1;
    return largest >= least && largest <= CV_LARGEST_HALF;
}

/* A layer that widens the tokens, and a 1x1 convolution after it, are one convolution. */
cv_value *cv_compose_layers(cv_builder *builder, cv_node *node) {
    cv_moved_layer layer = {0};
    if (!cv_is_pointwise_layer(node) || node->inputs[0]->shape.rank != 4 ||
        !find_token_layer(node->inputs[0], &layer))
        return NULL;
    cv_value *first = layer.product->inputs[1];
    int64_t depth = first->shape.dims[0], middle = first->shape.dims[1];
    int64_t outputs = node->outputs[0]->shape.dims[1];
    if (depth > middle ||
        cv_shape_count(&node->inputs[0]->shape) / middle < FEWEST_PIXELS_PER_CHANNEL * depth)
        return NULL;
    const cv_matmul_attrs transposed = {true};
    cv_value *second = cv_build_reshape(builder, node->inputs[1], CV_SHAPE(outputs, middle));
    cv_value *weights = CV_BUILD(builder, &cv_matmul_op, &transposed, second, first);
    cv_value *bias = cv_node_input(node, 2);
    if (layer.bias) {
        cv_value *row = cv_build_reshape(builder, layer.bias, CV_SHAPE(1, middle));
        row = CV_BUILD(builder, &cv_matmul_op, &transposed, row, second);
        row = cv_build_reshape(builder, row, CV_SHAPE(outputs));
        bias = bias ? cv_build_binary(builder, CV_FN_ADD, row, bias) : row;
    }
    if (!suits_halves(weights, CV_COMFORTABLE_HALF) || (bias && !suits_halves(bias, 0)))
        return NULL;
    return build_pointwise(builder, cv_build_moves(builder, &layer.moves, layer.product->inputs[0]),
                           weights, bias);
}

static bool is_depthwise(const cv_node *node) {
    return node && node->op == &cv_conv_op && node->inputs[0]->shape.rank == 4 &&
           ((const cv_conv_attrs *)node->attrs)->groups == node->outputs[0]->shape.dims[1];
}

/* A linear layer, a depthwise filter with any activation, and another linear layer are an inverted
 * residual block, whose wide middle need not be stored. */
cv_value *cv_convolve_tokens(cv_builder *builder, cv_node *node) {
    cv_moves back = {0};
    cv_moved_layer widening = {0};
    if (!is_linear(node) || !cv_value_only_user(node->inputs[0]) ||
        !cv_find_moves(node->inputs[0], node->inputs[0]->shape.rank - 1, &back) ||
        back.source_axis != 1)
        return NULL;
    const cv_value *filtered = back.source;
    if (cv_function_arity(cv_function_of(filtered)) == 1)
        filtered = filtered->producer->inputs[0];
    cv_node *filter = filtered->producer;
    if (!is_depthwise(filter) || !cv_value_only_user(filtered) ||
        cv_shape_count(&filtered->shape) < FEWEST_FILTERED ||
        !find_token_layer(filter->inputs[0], &widening) ||
        widening.product->inputs[1]->shape.dims[0] > WIDEST_TOKEN ||
        node->inputs[1]->shape.dims[1] > WIDEST_TOKEN)
        return NULL;
    cv_value *first = cv_build_transpose(builder, widening.product->inputs[1], (int[]){1, 0});
    cv_value *second = cv_build_transpose(builder, node->inputs[1], (int[]){1, 0});
    if (!first->constant || !second->constant)
        return NULL;
    builder->before = filter;
    filter->inputs[0] = build_pointwise(
        builder, cv_build_moves(builder, &widening.moves, widening.product->inputs[0]), first,
        widening.bias);
    builder->before = node;
    return cv_build_moves(builder, &back, build_pointwise(builder, back.source, second, NULL));
}
