/* A residual block whose shortcut is a 1x1 convolution adds two wide results of narrow inputs. One
 * convolution of both inputs gives the same sum, and neither of those results goes to memory. */
#include "ops/concat.h"
#include "ops/conv.h"
#include "ops/elementwise.h"
#include "ops/pool.h"
#include "passes/rewrites.h"

/* It may have strides. */
static bool is_lone_1x1(const cv_value *value) {
    const cv_node *node = value->producer;
    if (!node || node->op != &cv_conv_op || !cv_value_only_user(value))
        return false;
    const cv_conv_attrs *conv = node->attrs;
    const cv_value *weights = node->inputs[1], *bias = cv_node_input(node, 2);
    bool suits = !conv->transposed && conv->groups == 1 && weights->constant &&
                 weights->type == value->type && (!bias || bias->constant) &&
                 weights->shape.dims[1] > 0 && weights->shape.dims[1] % 8 == 0;
    for (int axis = 0; axis < CV_MAX_SPATIAL; axis++)
        suits &= conv->window.kernel[axis] == 1 && conv->window.pad_begin[axis] == 0 &&
                 conv->window.pad_end[axis] == 0;
    return suits;
}

/* By a pool of one tap. A view would end the chain of layers that its input is in. */
static cv_value *build_pixels_read(cv_builder *builder, const cv_node *node) {
    const cv_shape *in = &node->inputs[0]->shape, *out = &node->outputs[0]->shape;
    if (cv_shape_count(in) / in->dims[1] == cv_shape_count(out) / out->dims[1])
        return node->inputs[0];
    cv_pool_attrs pool = {((const cv_conv_attrs *)node->attrs)->window, .kind = CV_POOL_MAX};
    return CV_BUILD(builder, &cv_pool_op, &pool, node->inputs[0]);
}

cv_value *cv_join_shortcut(cv_builder *builder, cv_node *node) {
    int64_t fewest = cv_target_of(builder)->fewest_streamed_elements;
    if (fewest == 0 || cv_function_of(node->outputs[0]) != CV_FN_ADD ||
        cv_shape_count(&node->outputs[0]->shape) < fewest || node->inputs[0] == node->inputs[1] ||
        !is_lone_1x1(node->inputs[0]) || !is_lone_1x1(node->inputs[1]) ||
        !cv_shape_equal(&node->inputs[0]->shape, &node->inputs[1]->shape))
        return NULL;
    const cv_node *a = node->inputs[0]->producer, *b = node->inputs[1]->producer;
    if (a->inputs[0]->shape.dims[1] + b->inputs[0]->shape.dims[1] > node->outputs[0]->shape.dims[1])
        return NULL;
    const cv_concat_attrs channels = {1};
    cv_value *bias = cv_node_input(a, 2), *other_bias = cv_node_input(b, 2);
    bias = bias && other_bias ? cv_build_binary(builder, CV_FN_ADD, bias, other_bias)
           : bias             ? bias
                              : other_bias;
    cv_value *inputs[] = {CV_BUILD(builder, &cv_concat_op, &channels, build_pixels_read(builder, a),
                                   build_pixels_read(builder, b)),
                          CV_BUILD(builder, &cv_concat_op, &channels, a->inputs[1], b->inputs[1]),
                          bias};
    return cv_build_list(builder, &cv_conv_op, &(cv_conv_attrs){cv_window_default(), .groups = 1},
                         inputs, bias ? 3 : 2);
}
