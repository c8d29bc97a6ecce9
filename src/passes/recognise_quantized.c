/* Finds the products of a graph as read whose factors are both quantised, before their weights are
 * folded into floats. Types are not known yet, so each becomes a composite that lowers to a
 * quantised primitive if it can, and otherwise to what it was. So does each Q and DQ. */
#include <math.h>

#include "base/numbers.h"
#include "ops/axes.h"
#include "ops/gemm.h"
#include "ops/integer_products.h"
#include "ops/quantize.h"
#include "passes/quantized.h"
#include "passes/rewrites.h"

static bool is_byte(cv_type type) {
    return type == CV_UINT8 || type == CV_INT8;
}

/* Between int8 and uint8, by adding or taking away 128. */
static cv_value *with_type(cv_builder *builder, cv_value *x, cv_type type) {
    if (x->type == type)
        return x;
    cv_table table = {.type = type};
    for (int i = 0; i < CV_TABLE_SIZE; i++)
        table.entries[i] = (uint8_t)(i ^ 128);
    return CV_BUILD(builder, &cv_look_up_op, &table, x);
}

static bool is_one_constant(const cv_value *value, cv_type type) {
    return value->constant && value->type == type && cv_shape_count(&value->shape) == 1;
}

static bool allows_float32(int type) {
    return type == CV_DEFAULT_TYPE || type == CV_FLOAT32;
}

static cv_quantization in_uint8(cv_type type, float scale, const cv_value *zero) {
    int offset = (zero ? (int)cv_tensor_integer(zero->constant, 0) : 0) + (type == CV_INT8) * 128;
    return (cv_quantization){CV_UINT8, scale, offset, 0, UINT8_MAX};
}

/* What a Q or DQ node to or from `type` would be in uint8. False if it is not that simple. */
static bool read_quantization(const cv_node *node, cv_type type, cv_quantization *result) {
    const cv_value *x = node->inputs[0], *scale = node->inputs[1], *zero = cv_node_input(node, 2);
    if (!is_byte(type) || x->constant || cv_shape_count(&x->shape) == 0 ||
        !is_one_constant(scale, CV_FLOAT32) || (zero && !is_one_constant(zero, type)))
        return false;
    *result = in_uint8(type, (float)cv_tensor_real(scale->constant, 0), zero);
    /* Within these, no product or ratio of scales leaves float32's range. */
    return result->scale > 0x1p-40F && result->scale < 0x1p40F;
}

static cv_status lower_quantize(cv_builder *builder, const cv_node *node, cv_value **results) {
    const cv_quantize_attrs *given = node->attrs;
    const cv_value *zero = cv_node_input(node, 2);
    cv_type type = given->output_type != CV_DEFAULT_TYPE ? (cv_type)given->output_type
                   : zero                                ? zero->type
                                                         : CV_UINT8;
    cv_quantized_attrs attrs = cv_quantized_from(CV_UNQUANTIZED);
    if (node->inputs[0]->type != CV_FLOAT32 || !allows_float32(given->division_type) ||
        !read_quantization(node, type, &attrs.steps.output))
        return cv_quantize_op.lower(builder, node, results);
    results[0] =
        with_type(builder, CV_BUILD(builder, &cv_requantize_op, &attrs, node->inputs[0]), type);
    return builder->status;
}

static cv_status lower_dequantize(cv_builder *builder, const cv_node *node, cv_value **results) {
    cv_quantized_attrs attrs = cv_quantized_from(CV_UNQUANTIZED);
    if (!allows_float32(((const cv_quantize_attrs *)node->attrs)->output_type) ||
        !read_quantization(node, node->inputs[0]->type, &attrs.input))
        return cv_dequantize_op.lower(builder, node, results);
    results[0] =
        CV_BUILD(builder, &cv_requantize_op, &attrs, with_type(builder, node->inputs[0], CV_UINT8));
    return builder->status;
}

static const cv_op quantize_op = {
    .name = "quantize",
    .attrs_size = sizeof(cv_quantize_attrs),
    .required_inputs = 2,
    .lower = lower_quantize,
};

static const cv_op dequantize_op = {
    .name = "dequantize",
    .attrs_size = sizeof(cv_quantize_attrs),
    .required_inputs = 2,
    .lower = lower_dequantize,
};

/* Its inputs are those of a quantised product, except that x is as `op` takes it. */
typedef struct {
    union {
        cv_conv_attrs conv;
        cv_gemm_attrs gemm;
    };
    const cv_op *op;
    cv_quantize_attrs weights;
} product_attrs;

static bool is_conv(const product_attrs *attrs) {
    return attrs->op == &cv_conv_op || attrs->op == &cv_conv_integer_op;
}

static bool transposes_weights(const product_attrs *attrs) {
    return attrs->op == &cv_gemm_op && attrs->gemm.transpose_b;
}

static int weights_column_axis(const product_attrs *attrs) {
    return is_conv(attrs) ? attrs->conv.transposed : !transposes_weights(attrs);
}

static bool has_usual_form(const cv_node *node) {
    const product_attrs *attrs = node->attrs;
    const cv_value *weights = node->inputs[CV_QUANTIZED_WEIGHTS];
    if (!weights->constant || !is_byte(weights->type) || cv_shape_count(&weights->shape) == 0)
        return false;
    if (is_conv(attrs))
        return weights->shape.rank > 2 && (!attrs->conv.transposed || attrs->conv.groups == 1);
    const cv_gemm_attrs *gemm = &attrs->gemm;
    return weights->shape.rank == 2 && node->inputs[0]->shape.rank >= 2 &&
           (attrs->op != &cv_gemm_op ||
            (gemm->alpha == 1 && gemm->beta == 1 && !gemm->transpose_a));
}

static bool is_by_column(const cv_value *value, cv_type type, int64_t columns) {
    return !value || (value->constant && value->type == type &&
                      cv_shape_equal(&value->shape, CV_SHAPE(columns)));
}

/* Whether the weights' scales or zero points are one for all, or one for each column. */
static bool suits_columns(const cv_node *node, int index, cv_type type) {
    const product_attrs *attrs = node->attrs;
    const cv_shape *weights = &node->inputs[CV_QUANTIZED_WEIGHTS]->shape;
    const cv_value *value = node->inputs[index];
    int axis = weights_column_axis(attrs);
    bool along = attrs->weights.axis == axis || attrs->weights.axis == axis - weights->rank;
    return !value || is_one_constant(value, type) ||
           (along && attrs->weights.block == 0 && is_by_column(value, type, weights->dims[axis]));
}

static bool can_sum_in_integers(const cv_node *node) {
    const product_attrs *attrs = node->attrs;
    const cv_value *weights = node->inputs[CV_QUANTIZED_WEIGHTS];
    const cv_value *zeros = node->inputs[CV_QUANTIZED_ZEROS];
    if (!has_usual_form(node) || !allows_float32(attrs->weights.output_type) ||
        !suits_columns(node, CV_QUANTIZED_SCALES, CV_FLOAT32) ||
        !suits_columns(node, CV_QUANTIZED_ZEROS, weights->type))
        return false;
    int64_t columns = weights->shape.dims[weights_column_axis(attrs)];
    bool narrow = cv_has_narrow_weights(weights->constant, zeros ? zeros->constant : NULL);
    return is_by_column(node->inputs[CV_QUANTIZED_BIAS], CV_FLOAT32, columns) &&
           cv_shape_count(&weights->shape) / columns <= CV_MAX_QUANTIZED_DEPTH << narrow;
}

static cv_value *build_product(cv_builder *builder, const cv_node *node, cv_quantized_attrs attrs,
                               cv_value *x, cv_value *zero) {
    const product_attrs *given = node->attrs;
    if (is_conv(given))
        attrs.conv = given->conv;
    else
        attrs.matmul.transpose_b = transposes_weights(given);
    cv_value *inputs[CV_QUANTIZED_INPUTS] = {x, [CV_QUANTIZED_X_ZERO] = zero};
    for (int i = 1; i < CV_QUANTIZED_X_ZERO; i++)
        inputs[i] = node->inputs[i];
    return cv_build_list(builder, is_conv(given) ? &cv_quantized_conv_op : &cv_quantized_matmul_op,
                         &attrs, inputs, CV_QUANTIZED_INPUTS);
}

static cv_status lower_integer_product(cv_builder *builder, const cv_node *node,
                                       cv_value **results) {
    const product_attrs *given = node->attrs;
    cv_value *x = node->inputs[0], *zero = node->inputs[CV_QUANTIZED_X_ZERO];
    if (!is_byte(x->type) || !can_sum_in_integers(node) ||
        (zero && (zero->type != x->type || cv_shape_count(&zero->shape) != 1))) {
        results[0] = CV_BUILD(builder, given->op, given, x, node->inputs[CV_QUANTIZED_WEIGHTS],
                              zero, node->inputs[CV_QUANTIZED_ZEROS]);
        return builder->status;
    }
    cv_quantized_attrs attrs = cv_quantized_from(in_uint8(x->type, 1, NULL));
    attrs.steps.output.type = CV_INT32;
    results[0] = build_product(builder, node, attrs, with_type(builder, x, CV_UINT8),
                               zero ? with_type(builder, zero, CV_UINT8) : NULL);
    return builder->status;
}

static cv_status lower_product(cv_builder *builder, const cv_node *node, cv_value **results) {
    const product_attrs *attrs = node->attrs;
    cv_value *const *inputs = node->inputs;
    cv_quantization input;
    cv_value *x = cv_dequantized(inputs[0], &input);
    if (x && can_sum_in_integers(node)) {
        results[0] = build_product(builder, node, cv_quantized_from(input), x, NULL);
        return builder->status;
    }
    cv_value *weights =
        CV_BUILD(builder, &cv_dequantize_op, &attrs->weights, inputs[CV_QUANTIZED_WEIGHTS],
                 inputs[CV_QUANTIZED_SCALES], inputs[CV_QUANTIZED_ZEROS]);
    results[0] = CV_BUILD(builder, attrs->op, attrs, inputs[0], weights, inputs[CV_QUANTIZED_BIAS]);
    return builder->status;
}

static const cv_op product_op = {
    .name = "quantized_product",
    .attrs_size = sizeof(product_attrs),
    .required_inputs = 2,
    .lower = lower_product,
};

static const cv_op integer_product_op = {
    .name = "integer_product",
    .attrs_size = sizeof(product_attrs),
    .required_inputs = 2,
    .lower = lower_integer_product,
};

/* The DQ node that makes `value`, unless its zero point shows that it reads no bytes. */
static const cv_node *dequantizer_of(const cv_value *value) {
    const cv_node *node = value->producer;
    if (!node || node->op != &cv_dequantize_op)
        return NULL;
    const cv_value *zero = cv_node_input(node, 2);
    return zero && zero->constant && !is_byte(zero->type) ? NULL : node;
}

static cv_value *hold_product(cv_builder *builder, cv_node *node) {
    if (node->op != &cv_conv_op && node->op != &cv_gemm_op && node->op != &cv_numpy_matmul_op)
        return NULL;
    const cv_node *weights = dequantizer_of(node->inputs[1]);
    if (!weights || !dequantizer_of(node->inputs[0]))
        return NULL;
    product_attrs attrs = {.op = node->op, .weights = *(const cv_quantize_attrs *)weights->attrs};
    if (node->op == &cv_conv_op)
        attrs.conv = *(const cv_conv_attrs *)node->attrs;
    else if (node->op == &cv_gemm_op)
        attrs.gemm = *(const cv_gemm_attrs *)node->attrs;
    return CV_BUILD(builder, &product_op, &attrs, node->inputs[0], weights->inputs[0],
                    cv_node_input(node, 2), weights->inputs[1], cv_node_input(weights, 2), NULL,
                    NULL);
}

static cv_value *hold_integer_product(cv_builder *builder, cv_node *node) {
    if (node->op != &cv_conv_integer_op && node->op != &cv_matmul_integer_op)
        return NULL;
    product_attrs attrs = {.op = node->op, .weights.output_type = CV_DEFAULT_TYPE};
    attrs.weights.axis = weights_column_axis(&attrs);
    if (is_conv(&attrs))
        attrs.conv = *(const cv_conv_attrs *)node->attrs;
    cv_value *inputs[CV_QUANTIZED_INPUTS] = {
        node->inputs[0], node->inputs[1], [CV_QUANTIZED_ZEROS] = cv_node_input(node, 3),
        [CV_QUANTIZED_X_ZERO] = cv_node_input(node, 2)};
    return cv_build_list(builder, &integer_product_op, &attrs, inputs, CV_QUANTIZED_INPUTS);
}

cv_status cv_recognise_quantized(cv_graph *graph, const cv_target *target) {
    static const cv_rule rules[] = {hold_product, hold_integer_product};
    CV_TRY(cv_apply_rules(graph, target, false, rules, CV_COUNT(rules)));
    bool found = false;
    for (const cv_node *node = graph->first; node; node = node->next)
        found |= node->op == &product_op;
    /* Among float layers alone, Q and DQ are better as arithmetic that those layers take in. */
    for (cv_node *node = graph->first; found && node; node = node->next)
        node->op = node->op == &cv_quantize_op     ? &quantize_op
                   : node->op == &cv_dequantize_op ? &dequantize_op
                                                   : node->op;
    return CONVOLT_OK;
}
