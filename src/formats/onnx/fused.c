/* Takes apart what ONNX Runtime's optimiser fused. The passes fuse it again, in their own way. */
#include <math.h>

#include "formats/onnx/builders.h"
#include "ops/activation.h"
#include "ops/elementwise.h"
#include "ops/gemm.h"
#include "ops/multi_head.h"
#include "ops/rearrange.h"
#include "ops/reshape.h"
#include "ops/slice.h"

#define ACTIVATION_NAMES                                                                           \
    "Identity Relu Tanh Sigmoid Softplus HardSwish LeakyRelu Elu HardSigmoid Clip Softsign "       \
    "ThresholdedRelu Selu"

/* In the order of the names, with the defaults of their parameters. CV_FN_INPUT leaves it to
 * `kind`. */
static const struct {
    cv_function function;
    cv_activation_attrs composite;
} activations[] = {
    {CV_FN_INPUT, {0}},
    {CV_FN_RELU, {0}},
    {CV_FN_TANH, {0}},
    {CV_FN_SIGMOID, {0}},
    {CV_FN_SOFTPLUS, {0}},
    {CV_FN_HARD_SWISH, {0}},
    {CV_FN_LEAKY_RELU, {.alpha = 0.01F}},
    {CV_FN_ELU, {.alpha = 1}},
    {CV_FN_HARD_SIGMOID, {.alpha = 0.2F, .beta = 0.5}},
    {CV_FN_CLAMP, {.alpha = -INFINITY, .beta = INFINITY}},
    {CV_FN_INPUT, {.kind = CV_SOFTSIGN}},
    {CV_FN_INPUT, {CV_THRESHOLDED_RELU, .alpha = 1}},
    {CV_FN_INPUT, {CV_SELU, 1.67326324F, 1.05070099F}},
};

/* A convolution lists the parameters, and a matrix product names each. */
static cv_status activate(cv_onnx_node *node) {
    int index = cv_onnx_choice(node, "activation", ACTIVATION_NAMES, 0);
    cv_activation_attrs attrs = activations[index].composite;
    attrs.alpha = cv_onnx_float(node, "activation_alpha", attrs.alpha);
    attrs.beta =
        cv_onnx_float(node, "activation_gamma", cv_onnx_float(node, "activation_beta", attrs.beta));
    const cv_value *listed = cv_onnx_attribute_value(node, "activation_params", KIND_FLOATS);
    CV_TRY(node->status);
    for (int i = 0; listed && i < 2 && i < listed->shape.dims[0]; i++)
        *(i ? &attrs.beta : &attrs.alpha) = cv_tensor_real(listed->constant, i);
    cv_value **y = &node->outputs[0];
    if (activations[index].function != CV_FN_INPUT)
        *y = cv_build_with_parameters(node->builder, activations[index].function, *y, attrs.alpha,
                                      attrs.beta);
    else if (index > 0)
        *y = CV_BUILD(node->builder, &cv_activation_op, &attrs, *y);
    return node->builder->status;
}

static cv_value *plus(cv_builder *builder, cv_value *x, cv_value *optional) {
    return optional ? cv_build_binary(builder, CV_FN_ADD, x, optional) : x;
}

cv_status cv_onnx_build_fused_conv(cv_onnx_node *node) {
    cv_value *residual = node->inputs[3];
    node->input_count = node->inputs[2] ? 3 : 2;
    CV_TRY(cv_onnx_build_conv(node));
    node->outputs[0] = plus(node->builder, node->outputs[0], residual);
    return activate(node);
}

cv_status cv_onnx_build_fused_gemm(cv_onnx_node *node) {
    CV_TRY(cv_onnx_build(node));
    return activate(node);
}

cv_status cv_onnx_build_fused_matmul(cv_onnx_node *node) {
    CV_TRY(cv_onnx_require_inputs(node, 0, 2));
    for (int i = 0; i < 2; i++) {
        if (cv_onnx_int(node, i ? "transBatchB" : "transBatchA", 0))
            node->inputs[i] = cv_build_move_axis(node->builder, node->inputs[i], 0, -2);
        if (cv_onnx_int(node, i ? "transB" : "transA", 0))
            node->inputs[i] = cv_build_move_axis(node->builder, node->inputs[i], -1, -2);
    }
    double alpha = cv_onnx_float(node, "alpha", 1);
    CV_TRY(cv_onnx_build(node));
    if (alpha != 1)
        node->outputs[0] = cv_onnx_with_number(node->builder, CV_FN_MUL, node->outputs[0], alpha);
    return node->builder->status;
}

cv_status cv_onnx_build_biased(cv_onnx_node *node) {
    CV_TRY(cv_onnx_require_inputs(node, 0, 1));
    node->inputs[0] = plus(node->builder, node->inputs[0], node->inputs[1]);
    node->input_count = 1;
    return cv_onnx_build(node);
}

cv_status cv_onnx_build_skip_norm(cv_onnx_node *node) {
    enum { X, SKIP, SCALE, SHIFT, BIAS };
    enum { NORM_OUTPUTS = 3 };
    CV_TRY(cv_onnx_require_inputs(node, X, SHIFT));
    cv_value *sum = plus(node->builder, plus(node->builder, node->inputs[X], node->inputs[BIAS]),
                         node->inputs[SKIP]);
    cv_value *inputs[] = {sum, node->inputs[SCALE], node->inputs[SHIFT]};
    bool gives_sum = node->output_count > NORM_OUTPUTS;
    cv_build_node(node->builder, node->op, node->attrs, inputs, CV_COUNT(inputs), node->outputs,
                  node->output_count - gives_sum);
    if (gives_sum)
        node->outputs[NORM_OUTPUTS] = sum;
    return node->builder->status;
}

static cv_status attend(cv_onnx_node *node, cv_value *const *inputs) {
    cv_build_node(node->builder, node->op, node->attrs, inputs, CV_HEADS_INPUTS, node->outputs,
                  node->output_count);
    return node->builder->status;
}

cv_status cv_onnx_build_projected_attention(cv_onnx_node *node) {
    enum { X, WEIGHTS, BIAS, PADDING, PAST, MASK };
    cv_builder *builder = node->builder;
    CV_TRY(cv_onnx_require_inputs(node, X, BIAS));
    if (node->inputs[PAST])
        return cv_fail(CONVOLT_UNSUPPORTED, "a past state");
    cv_value *product =
        CV_BUILD(builder, &cv_numpy_matmul_op, NULL, node->inputs[X], node->inputs[WEIGHTS]);
    cv_value *projected[] = {plus(builder, product, node->inputs[BIAS]),
                             cv_onnx_attribute_value(node, "qkv_hidden_sizes", KIND_INTS)};
    cv_value *inputs[CV_HEADS_INPUTS] = {
        [CV_HEADS_MASK] = node->inputs[MASK], [CV_HEADS_PADDING] = node->inputs[PADDING]};
    cv_build_node(builder, &cv_split_op, &(cv_split_attrs){-1}, projected, 2, inputs, 3);
    return attend(node, inputs);
}

/* Operand `index` of those that are packed as [B, length, heads, operands, width]. */
static cv_value *unpacked(cv_builder *builder, cv_value *packed, int index) {
    return CV_BUILD(builder, &cv_reshape_to_op, NULL, cv_onnx_pick(builder, packed, 3, index),
                    cv_build_integers(builder, (int64_t[]){0, 0, -1}, 3));
}

cv_status cv_onnx_build_multi_head(cv_onnx_node *node) {
    enum { QUERIES, KEYS, VALUES, BIASES, PADDING, MASK, PAST_KEYS, PAST_VALUES };
    cv_value *const *given = node->inputs;
    CV_TRY(cv_onnx_require_inputs(node, QUERIES, given[VALUES] ? VALUES : KEYS));
    cv_value *inputs[CV_HEADS_INPUTS] = {
        given[QUERIES],
        given[KEYS],
        given[VALUES],
        given[MASK],
        given[PAST_KEYS],
        given[PAST_VALUES],
        [CV_HEADS_PADDING] = given[PADDING],
        [CV_HEADS_BIASES] = given[BIASES],
    };
    int packed = given[KEYS] ? KEYS : QUERIES;
    for (int i = packed; !given[VALUES] && i <= VALUES; i++)
        inputs[i] = unpacked(node->builder, given[packed], i - packed);
    return attend(node, inputs);
}
