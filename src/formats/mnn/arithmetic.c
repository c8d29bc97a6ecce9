/* Elementwise operators. */
#include "formats/mnn/importer.h"
#include "ops/activation.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/quantize.h"
#include "ops/view.h"

/* The codes that are not one function of ours. */
enum { SQUARE = 4, RSQRT = 6, LOG1P = 16, ROUND = 23, EXPM1 = 28 };
enum { GREATER = 10, GREATER_EQUAL, FLOOR_DIV = 13, SQUARED_DIFFERENCE, FLOOR_MOD = 17, MOD = 19 };
enum { NOT_EQUAL = 22 };

/* By code. A gap is CV_FN_INPUT, and is not supported. */
// clang-format off
static const cv_function unary_functions[] = {
    CV_FN_ABS, CV_FN_NEG, CV_FN_FLOOR, CV_FN_CEIL, [5] = CV_FN_SQRT, [7] = CV_FN_EXP, CV_FN_LOG,
    CV_FN_SIN, CV_FN_COS, CV_FN_TAN, CV_FN_ASIN, CV_FN_ACOS, CV_FN_ATAN, CV_FN_RECIPROCAL,
    [17] = CV_FN_SOFTPLUS, CV_FN_ACOSH, CV_FN_SINH, CV_FN_ASINH, CV_FN_ATANH, CV_FN_SIGN,
    [24] = CV_FN_COSH, CV_FN_ERF, [29] = CV_FN_SIGMOID, CV_FN_TANH, CV_FN_HARD_SWISH,
    CV_FN_GELU_TANH, CV_FN_GELU, CV_FN_SILU,
};
static const cv_function binary_functions[] = {
    CV_FN_ADD, CV_FN_SUB, CV_FN_MUL, CV_FN_DIV, [6] = CV_FN_POW, CV_FN_DIV, CV_FN_MIN, CV_FN_MAX,
    [GREATER] = CV_FN_LESS, CV_FN_LESS_EQUAL, CV_FN_LESS, [FLOOR_DIV] = CV_FN_DIV, CV_FN_SUB,
    CV_FN_EQUAL, CV_FN_LESS_EQUAL, [FLOOR_MOD] = CV_FN_MOD, [MOD] = CV_FN_MOD, [21] = CV_FN_OR,
    [NOT_EQUAL] = CV_FN_EQUAL, [26] = CV_FN_XOR,
};
// clang-format on
static const cv_function eltwise_functions[] = {CV_FN_MUL, CV_FN_ADD, CV_FN_MAX, CV_FN_SUB};

#define LOOK_UP(table, code) ((code) >= 0 && (code) < CV_COUNT(table) ? (table)[code] : CV_FN_INPUT)

static cv_value *with_number(cv_builder *builder, cv_function function, cv_value *x,
                             double number) {
    return cv_build_binary(builder, function, x, cv_build_scalar(builder, CV_FLOAT32, number));
}

cv_value *cv_mnn_function(cv_mnn_op *op) {
    return cv_build_unary(op->builder, (cv_function)op->variant, op->inputs[0]);
}

static cv_value *round_halves_outward(cv_builder *builder, cv_value *x) {
    cv_value *nudged = with_number(builder, CV_FN_ADD, cv_build_unary(builder, CV_FN_ABS, x), 0.5);
    cv_value *size = cv_build_unary(builder, CV_FN_FLOOR, nudged);
    return cv_build_binary(builder, CV_FN_MUL, size, cv_build_unary(builder, CV_FN_SIGN, x));
}

cv_value *cv_mnn_unary(cv_mnn_op *op) {
    cv_builder *builder = op->builder;
    cv_value *x = op->inputs[0];
    int code = cv_flat_int(op->params, 0, 0);
    switch (code) {
    case SQUARE: return cv_build_binary(builder, CV_FN_MUL, x, x);
    case RSQRT:
        return cv_build_unary(builder, CV_FN_RECIPROCAL, cv_build_unary(builder, CV_FN_SQRT, x));
    case LOG1P:
        return CV_BUILD(builder, &cv_activation_op, &(cv_activation_attrs){.kind = CV_LOG1P}, x);
    case EXPM1:
        return CV_BUILD(builder, &cv_activation_op, &(cv_activation_attrs){.kind = CV_EXPM1}, x);
    case ROUND: return round_halves_outward(builder, x);
    default: break;
    }
    cv_function function = LOOK_UP(unary_functions, code);
    if (function == CV_FN_INPUT)
        return cv_mnn_refuse(op, "operation %d is not supported", code);
    return cv_build_unary(builder, function, x);
}

/* Inputs: the operand whose layout the importer gave to the result, and the other one. */
static cv_status lower_layout_check(cv_builder *builder, const cv_node *node, cv_value **results) {
    (void)builder;
    int rank = node->inputs[1]->shape.rank;
    if (rank > 2 && rank > node->inputs[0]->shape.rank)
        return cv_fail(CONVOLT_UNSUPPORTED, "its inputs disagree on where the channels are");
    results[0] = node->inputs[0];
    return CONVOLT_OK;
}

static const cv_op layout_check_op = {
    .name = "layout check",
    .required_inputs = 2,
    .lower = lower_layout_check,
};

/* The result has the layout of the operand of higher rank, which is known only for constants. */
static void choose_layout(cv_mnn_op *op) {
    int ranks[2];
    for (int i = 0; i < 2; i++)
        ranks[i] = op->inputs[i]->constant ? op->inputs[i]->shape.rank : 4;
    int chosen = ranks[1] > ranks[0];
    cv_value **leader = &op->inputs[chosen], *other = op->inputs[!chosen];
    op->output_tags->layout = op->input_tags[chosen].layout;
    bool disagree =
        (op->input_tags[0].layout == CV_MNN_NHWC) != (op->input_tags[1].layout == CV_MNN_NHWC);
    if (disagree && ranks[!chosen] > 2)
        *leader = CV_BUILD(op->builder, &layout_check_op, NULL, *leader, other);
}

static cv_value *combine(cv_mnn_op *op, int code, cv_function function) {
    cv_builder *builder = op->builder;
    bool swapped = code == GREATER || code == GREATER_EQUAL;
    bool real = op->input_tags[0].type == CV_FLOAT32;
    cv_value *a = op->inputs[swapped], *b = op->inputs[!swapped];
    if (function == CV_FN_OR || function == CV_FN_XOR) {
        a = cv_build_cast(builder, a, CV_BOOL);
        b = cv_build_cast(builder, b, CV_BOOL);
    }
    if (code == FLOOR_DIV && !real)
        a = cv_build_binary(builder, CV_FN_SUB, a, cv_build_binary(builder, CV_FN_MOD, a, b));
    cv_value *result = cv_build_binary(builder, code == MOD && real ? CV_FN_FMOD : function, a, b);
    if (code == FLOOR_DIV && real)
        return cv_build_unary(builder, CV_FN_FLOOR, result);
    if (code == SQUARED_DIFFERENCE)
        return cv_build_binary(builder, CV_FN_MUL, result, result);
    return code == NOT_EQUAL ? cv_build_unary(builder, CV_FN_NOT, result) : result;
}

cv_value *cv_mnn_binary(cv_mnn_op *op) {
    enum { OPERATION, ACTIVATION = 2 };
    int code = cv_flat_int(op->params, OPERATION, 0);
    cv_function function = LOOK_UP(binary_functions, code);
    if (function == CV_FN_INPUT)
        return cv_mnn_refuse(op, "operation %d is not supported", code);
    choose_layout(op);
    cv_value *result = combine(op, code, function);
    if (function == CV_FN_LESS || function == CV_FN_LESS_EQUAL || function == CV_FN_EQUAL ||
        function == CV_FN_OR || function == CV_FN_XOR) {
        op->output_tags->type = CV_INT32;
        return cv_build_cast(op->builder, result, CV_INT32);
    }
    bool relu = cv_flat_int(op->params, ACTIVATION, 0) == 1;
    return relu ? cv_build_unary(op->builder, CV_FN_RELU, result) : result;
}

cv_value *cv_mnn_eltwise(cv_mnn_op *op) {
    enum { OPERATION, FACTORS };
    int code = cv_flat_byte(op->params, OPERATION, 0);
    cv_function function = LOOK_UP(eltwise_functions, code);
    if (function == CV_FN_INPUT)
        return cv_mnn_refuse(op, "operation %d is not supported", code);
    cv_flat_vector factors = cv_flat_list(op->params, FACTORS, sizeof(float));
    if (factors.count && (function != CV_FN_ADD || factors.count != (size_t)op->input_count))
        return cv_mnn_refuse(op, "coefficients are supported for the terms of a sum only");
    cv_value *result = NULL;
    for (int i = 0; i < op->input_count; i++) {
        float factor = factors.count ? cv_flat_float_at(factors, (size_t)i) : 1;
        cv_value *term = op->inputs[i];
        term = factor == 1 ? term : with_number(op->builder, CV_FN_MUL, term, factor);
        result = result ? cv_build_binary(op->builder, function, result, term) : term;
    }
    return result;
}

cv_value *cv_mnn_relu(cv_mnn_op *op) {
    float slope = cv_flat_float(op->params, 0, 0);
    return cv_build_with_parameters(op->builder, slope == 0 ? CV_FN_RELU : CV_FN_LEAKY_RELU,
                                    op->inputs[0], slope, 0);
}

cv_value *cv_mnn_relu6(cv_mnn_op *op) {
    float low = cv_flat_float(op->params, 0, 0), high = cv_flat_float(op->params, 1, 6);
    return cv_build_with_parameters(op->builder, CV_FN_CLAMP, op->inputs[0], low, high);
}

cv_value *cv_mnn_elu(cv_mnn_op *op) {
    return cv_build_with_parameters(op->builder, CV_FN_ELU, op->inputs[0],
                                    cv_flat_float(op->params, 0, 0), 0);
}

cv_value *cv_mnn_selu(cv_mnn_op *op) {
    enum { SCALE, ALPHA };
    cv_activation_attrs attrs = {CV_SELU, cv_flat_float(op->params, ALPHA, 0),
                                 cv_flat_float(op->params, SCALE, 0)};
    return CV_BUILD(op->builder, &cv_activation_op, &attrs, op->inputs[0]);
}

/* Inputs: x, and a vector to stand along its second axis. */
static cv_status lower_along_channels(cv_builder *builder, const cv_node *node,
                                      cv_value **results) {
    cv_shape shape = node->inputs[1]->shape;
    while (shape.rank < node->inputs[0]->shape.rank - 1)
        shape.dims[shape.rank++] = 1;
    results[0] = cv_build_reshape(builder, node->inputs[1], &shape);
    return CONVOLT_OK;
}

static const cv_op along_channels_op = {
    .name = "reshape",
    .required_inputs = 2,
    .shape_only_inputs = CV_INPUT_BIT(0),
    .lower = lower_along_channels,
};

static cv_value *per_channel(cv_mnn_op *op, cv_function function, cv_value *x, cv_value *vector) {
    if (!vector)
        return cv_mnn_invalid(op, "its values for each channel are missing");
    if (op->input_tags[0].layout != CV_MNN_NHWC)
        vector = CV_BUILD(op->builder, &along_channels_op, NULL, op->inputs[0], vector);
    return cv_build_binary(op->builder, function, x, vector);
}

cv_value *cv_mnn_prelu(cv_mnn_op *op) {
    cv_value *slopes = cv_mnn_vector(op, CV_FLOAT32, cv_flat_list(op->params, 1, sizeof(float)));
    return per_channel(op, CV_FN_PRELU, op->inputs[0], slopes);
}

cv_value *cv_mnn_scale(cv_mnn_op *op) {
    enum { SCALES = 1, BIASES, EXTERNAL };
    cv_value *scaled =
        per_channel(op, CV_FN_MUL, op->inputs[0], cv_mnn_floats(op, SCALES, EXTERNAL, 0));
    cv_value *biases = cv_mnn_floats(op, BIASES, EXTERNAL, 1);
    return biases ? per_channel(op, CV_FN_ADD, scaled, biases) : scaled;
}

cv_value *cv_mnn_cast(cv_mnn_op *op) {
    int code = cv_flat_int(op->params, 1, 0);
    CV_MNN_TRY(op, cv_mnn_read_type(code, &op->output_tags->type));
    cv_value *x = op->inputs[0];
    x = cv_mnn_is_boolean(code) ? cv_build_cast(op->builder, x, CV_BOOL) : x;
    return cv_build_cast(op->builder, x, op->output_tags->type);
}

cv_value *cv_mnn_select(cv_mnn_op *op) {
    op->output_tags[0] = op->input_tags[1];
    cv_value *condition = cv_build_cast(op->builder, op->inputs[0], CV_BOOL);
    return cv_build_where(op->builder, condition, op->inputs[1], op->inputs[2]);
}

cv_value *cv_mnn_round(cv_builder *builder, cv_value *x, cv_mnn_rounding to) {
    if (x->producer && x->producer->op == &cv_dequantize_op)
        return x;
    if (to.low > INT8_MIN || to.high < INT8_MAX)
        x = cv_build_with_parameters(builder, CV_FN_CLAMP, x, (to.low - to.zero) * to.scale,
                                     (to.high - to.zero) * to.scale);
    cv_quantize_attrs attrs = {.output_type = CV_DEFAULT_TYPE, .division_type = CV_DEFAULT_TYPE};
    cv_value *scale = cv_build_scalar(builder, CV_FLOAT32, to.scale);
    cv_value *zero = cv_build_scalar(builder, CV_INT8, to.zero);
    x = CV_BUILD(builder, &cv_quantize_op, &attrs, x, scale, zero);
    return CV_BUILD(builder, &cv_dequantize_op, &attrs, x, scale, zero);
}

static cv_value *rescale(cv_mnn_op *op, cv_value *x, cv_flat_table quantisation, bool to_int8) {
    enum { TENSOR_SCALES = 3 };
    CV_MNN_TRY(op, cv_mnn_check_zero_points(quantisation));
    cv_flat_vector scales = cv_flat_list(quantisation, TENSOR_SCALES, sizeof(float));
    x = per_channel(op, CV_FN_MUL, x, cv_mnn_vector(op, CV_FLOAT32, scales));
    return to_int8 ? cv_mnn_round(op->builder, x, CV_MNN_WHOLE_BYTES) : x;
}

cv_value *cv_mnn_rescale_int8(cv_mnn_op *op) {
    op->output_tags->type = CV_FLOAT32;
    cv_value *x = op->inputs[0];
    x = op->input_tags[0].type == CV_FLOAT32 ? x : cv_build_cast(op->builder, x, CV_FLOAT32);
    return rescale(op, x, op->params, op->variant);
}

cv_value *cv_mnn_add_int8(cv_mnn_op *op) {
    enum { FIRST = 1, SECOND, RESULT };
    cv_value *a = rescale(op, op->inputs[0], cv_flat_child(op->params, FIRST), false);
    cv_value *b = rescale(op, op->inputs[1], cv_flat_child(op->params, SECOND), false);
    cv_value *sum = cv_build_binary(op->builder, CV_FN_ADD, a, b);
    return rescale(op, sum, cv_flat_child(op->params, RESULT), true);
}
