/* Spells each quantised operator as the float one between dequantisers and a quantiser, so that
 * every form of a quantised model is one graph. */
#include "formats/onnx/builders.h"
#include "ops/activation.h"
#include "ops/elementwise.h"
#include "ops/gemm.h"
#include "ops/integer_products.h"
#include "ops/norms.h"
#include "ops/pool.h"
#include "ops/quantize.h"
#include "ops/rearrange.h"

/* An operand is three inputs, of which the last is optional. */
enum { INTEGERS, SCALE, ZERO, OPERAND };

static cv_value *dequantize(cv_builder *builder, cv_value *const *operand, int64_t axis) {
    cv_quantize_attrs attrs = {axis, .output_type = CV_FLOAT32, .division_type = CV_DEFAULT_TYPE};
    return cv_build_list(builder, &cv_dequantize_op, &attrs, operand,
                         operand[ZERO] ? OPERAND : ZERO);
}

/* Sums of products of the first two operands have the product of their scales. */
static cv_value *dequantize_bias(cv_onnx_node *node, cv_value *bias, int64_t axis) {
    cv_value *scale = cv_build_binary(node->builder, CV_FN_MUL, node->inputs[SCALE],
                                      node->inputs[OPERAND + SCALE]);
    return dequantize(node->builder, (cv_value *[]){bias, scale, NULL}, axis);
}

/* What the result is quantised by. With no zero point, it has the type of `like`. */
typedef struct {
    cv_value *scale, *zero, *like;
} quantizer;

static quantizer quantizer_at(const cv_onnx_node *node, int first, int like) {
    return (quantizer){node->inputs[first], node->inputs[first + 1], node->inputs[like]};
}

static cv_status quantize_result(cv_onnx_node *node, quantizer by) {
    cv_builder *builder = node->builder;
    cv_quantize_attrs attrs = {1, .output_type = CV_DEFAULT_TYPE, .division_type = CV_FLOAT32};
    CV_TRY(builder->status);
    if (!by.zero)
        by.zero = CV_BUILD(builder, &cv_cast_like_op, NULL, cv_build_scalar(builder, CV_UINT8, 0),
                           by.like);
    node->outputs[0] =
        CV_BUILD(builder, &cv_quantize_op, &attrs, node->outputs[0], by.scale, by.zero);
    return builder->status;
}

/* Moves the operands from input `first` on, dequantised, to the inputs from `to` on. */
static cv_status take_operands(cv_onnx_node *node, int first, int count, int to,
                               const int64_t *axes) {
    for (int i = 0; i < count; i++)
        node->inputs[to + i] =
            dequantize(node->builder, node->inputs + first + i * OPERAND, axes ? axes[i] : 1);
    node->input_count = to + count;
    return node->builder->status;
}

/* Builds a node of images, whose channels may be last. */
static cv_status build_on_images(cv_onnx_node *node, cv_status (*build)(cv_onnx_node *node)) {
    int64_t channels = cv_onnx_int(node, "channels_last", 0) ? -1 : 1;
    node->inputs[0] = cv_build_move_axis(node->builder, node->inputs[0], channels, 1);
    CV_TRY(build(node));
    node->outputs[0] = cv_build_move_axis(node->builder, node->outputs[0], 1, channels);
    return CONVOLT_OK;
}

cv_status cv_onnx_build_quantized_conv(cv_onnx_node *node) {
    enum { RESULT = 2 * OPERAND, BIAS = RESULT + 2 };
    quantizer by = quantizer_at(node, RESULT, 0);
    CV_TRY(cv_onnx_require_inputs(node, 0, BIAS));
    cv_value *bias = node->inputs[BIAS] ? dequantize_bias(node, node->inputs[BIAS], 0) : NULL;
    CV_TRY(take_operands(node, 0, 2, 0, (int64_t[]){1, 0}));
    if (bias)
        cv_onnx_set_input(node, 2, bias);
    CV_TRY(build_on_images(node, cv_onnx_build_conv));
    return quantize_result(node, by);
}

cv_status cv_onnx_build_quantized_matmul(cv_onnx_node *node) {
    quantizer by = quantizer_at(node, 2 * OPERAND, 0);
    CV_TRY(take_operands(node, 0, 2, 0, (int64_t[]){-2, -1}));
    CV_TRY(cv_onnx_build(node));
    return quantize_result(node, by);
}

cv_status cv_onnx_build_quantized_gemm(cv_onnx_node *node) {
    enum { BIAS = 2 * OPERAND, RESULT };
    cv_gemm_attrs *attrs = node->attrs;
    quantizer by = quantizer_at(node, RESULT, 0);
    CV_TRY(cv_onnx_require_inputs(node, 0, BIAS));
    cv_value *bias = node->inputs[BIAS] ? dequantize_bias(node, node->inputs[BIAS], -1) : NULL;
    CV_TRY(take_operands(node, 0, 2, 0, (int64_t[]){attrs->transpose_a, !attrs->transpose_b}));
    if (bias)
        cv_onnx_set_input(node, 2, bias);
    attrs->beta = attrs->alpha;
    CV_TRY(cv_onnx_build(node));
    return by.scale ? quantize_result(node, by) : CONVOLT_OK;
}

cv_status cv_onnx_build_quantized_function(cv_onnx_node *node) {
    cv_function function = ((const cv_elementwise_attrs *)node->attrs)->function;
    int first = function == CV_FN_WHERE, count = cv_function_arity(function) - first;
    quantizer by = quantizer_at(node, first + count * OPERAND, first);
    CV_TRY(take_operands(node, first, count, first, NULL));
    CV_TRY(cv_onnx_build_variadic(node));
    return quantize_result(node, by);
}

cv_status cv_onnx_build_quantized_concat(cv_onnx_node *node) {
    enum { FIRST = 2 };
    quantizer by = quantizer_at(node, 0, FIRST);
    CV_TRY(take_operands(node, FIRST, node->input_count / OPERAND, 0, NULL));
    CV_TRY(cv_onnx_build(node));
    return quantize_result(node, by);
}

cv_status cv_onnx_build_quantized_softmax(cv_onnx_node *node) {
    quantizer by = quantizer_at(node, OPERAND, 0);
    ((cv_softmax_attrs *)node->attrs)->through_last_axis = cv_onnx_int(node, "opset", 13) < 13;
    CV_TRY(take_operands(node, 0, 1, 0, NULL));
    CV_TRY(cv_onnx_build(node));
    return quantize_result(node, by);
}

cv_status cv_onnx_build_quantized_pool(cv_onnx_node *node) {
    quantizer by = quantizer_at(node, OPERAND, 0);
    CV_TRY(take_operands(node, 0, 1, 0, NULL));
    CV_TRY(build_on_images(node, node->op == &cv_pool_op ? cv_onnx_build_pool : cv_onnx_build));
    return quantize_result(node, by);
}

/* As the dynamic quantiser spells it, from two operands and an optional bias. */
static cv_status multiply_integers(cv_onnx_node *node, cv_value *const *a, cv_value *const *b,
                                   cv_value *bias) {
    cv_builder *builder = node->builder;
    cv_value *sums =
        CV_BUILD(builder, &cv_matmul_integer_op, NULL, a[INTEGERS], b[INTEGERS], a[ZERO], b[ZERO]);
    cv_value *scale =
        cv_build_cast(builder, cv_build_binary(builder, CV_FN_MUL, a[SCALE], b[SCALE]), CV_FLOAT32);
    cv_value *y =
        cv_build_binary(builder, CV_FN_MUL, cv_build_cast(builder, sums, CV_FLOAT32), scale);
    y = CV_BUILD(builder, &cv_cast_like_op, NULL, y, b[SCALE]);
    node->outputs[0] = bias ? cv_build_binary(builder, CV_FN_ADD, y, bias) : y;
    return builder->status;
}

cv_status cv_onnx_build_dynamic_matmul(cv_onnx_node *node) {
    cv_value *a[OPERAND];
    CV_TRY(cv_onnx_require_inputs(node, 0, 1 + ZERO));
    cv_build_node(node->builder, &cv_dynamic_quantize_op, NULL, node->inputs, 1, a, OPERAND);
    return multiply_integers(node, a, node->inputs + 1, node->inputs[1 + OPERAND]);
}

/* The inputs of the two operands alternate. */
cv_status cv_onnx_build_integer_matmul(cv_onnx_node *node) {
    cv_value *operands[2][OPERAND];
    CV_TRY(cv_onnx_require_inputs(node, 0, 2 * ZERO));
    for (int i = 0; i < 2 * OPERAND; i++)
        operands[i % 2][i / 2] = node->inputs[i];
    return multiply_integers(node, operands[0], operands[1], node->inputs[2 * OPERAND]);
}

cv_status cv_onnx_build_packed_matmul(cv_onnx_node *node) {
    enum { X, WEIGHTS, GROUPS = WEIGHTS + OPERAND, BIAS };
    if (node->inputs[GROUPS])
        return cv_fail(CONVOLT_UNSUPPORTED, "g_idx");
    cv_value *weights =
        cv_build_list(node->builder, node->op, node->attrs, node->inputs + WEIGHTS, OPERAND);
    cv_gemm_attrs product = {1, 1, .transpose_b = true};
    node->outputs[0] = CV_BUILD(node->builder, &cv_gemm_op, &product, node->inputs[X], weights,
                                node->inputs[BIAS]);
    return node->builder->status;
}
