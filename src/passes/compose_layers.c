/* A linear layer that widens tokens, and a 1x1 convolution of the image that they make, are one
 * convolution of the narrow tokens. Segformer's decoder has such pairs. */
#include "ops/axes.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/view.h"
#include "passes/rewrites.h"

enum {
    MOST_MOVES = 4,
    FEWEST_PIXELS_PER_CHANNEL = 16, /* that pay for the weights, which each plan must make */
};

/* A linear layer over tokens that, as an image's pixels, are a convolution's input. */
typedef struct {
    const cv_node *moves[MOST_MOVES]; /* the last first */
    int axes[MOST_MOVES];             /* of the channels, after each */
    int move_count;
    const cv_node *product;
    cv_value *bias; /* may be NULL */
} token_layer;

static bool find_token_layer(const cv_value *value, token_layer *layer) {
    int axis = 1;
    for (; cv_value_only_user(value) && value->producer && !cv_node_is_kernel(value->producer);
         value = value->producer->inputs[0]) {
        if (layer->move_count == MOST_MOVES)
            return false;
        layer->axes[layer->move_count] = axis;
        layer->moves[layer->move_count++] = value->producer;
        if ((axis = cv_axis_before_move(value->producer, axis)) < 0)
            return false;
    }
    if (cv_value_only_user(value) && value->producer && cv_function_of(value) == CV_FN_ADD) {
        cv_value *const *terms = value->producer->inputs;
        layer->bias = terms[!terms[0]->constant];
        if (!cv_is_channel_vector(layer->bias, value->shape.dims[axis]))
            return false;
        value = terms[!!terms[0]->constant];
    }
    const cv_node *product = layer->product = value->producer;
    return cv_value_only_user(value) && axis == value->shape.rank - 1 && product &&
           product->op == &cv_matmul_op &&
           !((const cv_matmul_attrs *)product->attrs)->transpose_b &&
           product->inputs[1]->constant && product->inputs[1]->shape.rank == 2 &&
           (!layer->bias || layer->bias->shape.dims[0] == value->shape.dims[axis]);
}

static bool suits_halves(const cv_value *constant, double least) {
    double largest = constant->constant ? cv_largest_magnitude(constant->constant) : -1;
    return largest >= least && largest <= CV_LARGEST_HALF;
}

cv_value *cv_compose_layers(cv_builder *builder, cv_node *node) {
    token_layer layer = {0};
    if (!cv_is_pointwise_layer(node) || !find_token_layer(node->inputs[0], &layer))
        return NULL;
    cv_value *first = layer.product->inputs[1], *image = layer.product->inputs[0];
    int64_t depth = first->shape.dims[0], middle = first->shape.dims[1];
    int64_t outputs = node->outputs[0]->shape.dims[1];
    if (first->type != image->type || depth == 0 || depth > middle ||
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
    for (int i = layer.move_count - 1; i >= 0; i--)
        image = cv_build_move_resized(builder, layer.moves[i], image, layer.axes[i], depth);
    return CV_BUILD(builder, node->op, node->attrs, image,
                    cv_build_reshape(builder, weights, CV_SHAPE(outputs, depth, 1, 1)), bias);
}
