#include "ops/quantize.h"

#include <math.h>

#include "base/numbers.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/reduction.h"
#include "ops/view.h"

static cv_value *repeat_blocks(cv_builder *builder, cv_value *parameter, int axis, int64_t block) {
    cv_shape shape = parameter->shape;
    int64_t before = cv_shape_span(&shape, 0, axis + 1);
    int64_t after = cv_shape_span(&shape, axis + 1, shape.rank);
    shape.dims[axis] = cv_size_product(shape.dims[axis], block);
    parameter = cv_build_reshape(builder, parameter, CV_SHAPE(before, 1, after));
    parameter = cv_build_broadcast(builder, parameter, CV_SHAPE(before, block, after));
    return cv_build_reshape(builder, parameter, &shape);
}

/* Gives input `index` the type `type`, and a shape that broadcasts to x's. */
static cv_status align(cv_builder *builder, const cv_node *node, int index, cv_type type,
                       cv_value **result) {
    const cv_quantize_attrs *attrs = node->attrs;
    const char *role = index == 1 ? "the scale" : "the zero point";
    cv_shape shape = node->inputs[0]->shape;
    cv_value *parameter = cv_build_cast(builder, node->inputs[index], type);
    if (cv_shape_count(&parameter->shape) == 1) {
        *result = cv_build_reshape(builder, parameter, &(cv_shape){0});
        return builder->status;
    }
    if (attrs->block == 0 && parameter->shape.rank > 1) {
        *result = parameter;
        return cv_require_fit(parameter, &shape, role);
    }
    int axis;
    CV_TRY(cv_resolve_axis(attrs->axis, shape.rank, &axis));
    CV_REQUIRE(attrs->block >= 0, "the block size is negative");
    int64_t size = shape.dims[axis], block = cv_min(attrs->block, cv_max(size, 1));
    if (block == 0) {
        CV_TRY(cv_require_shape(parameter, CV_SHAPE(size), role));
        *result = cv_build_along_axis(builder, parameter, axis, shape.rank);
        return builder->status;
    }
    shape.dims[axis] = cv_ceil_div(size, block);
    CV_TRY(cv_require_shape(parameter, &shape, role));
    *result =
        cv_build_slice(builder, repeat_blocks(builder, parameter, axis, block), axis, 0, size);
    return builder->status;
}

static cv_type chosen(int type, cv_type fallback) {
    return type == CV_DEFAULT_TYPE ? fallback : (cv_type)type;
}

cv_type cv_quantized_type(const cv_node *node) {
    const cv_value *zero = cv_node_input(node, 2);
    return chosen(((const cv_quantize_attrs *)node->attrs)->output_type,
                  zero ? zero->type : CV_UINT8);
}

bool cv_is_symmetric(const cv_node *node) {
    const cv_value *zero = cv_node_input(node, 2);
    for (int64_t i = 0; zero && zero->constant && i < cv_shape_count(&zero->shape); i++)
        if (cv_tensor_real(zero->constant, i) != 0)
            return false;
    return !zero || zero->constant;
}

/* Applies the zero point, unless it changes nothing. */
static cv_status shift(cv_builder *builder, const cv_node *node, cv_function function,
                       cv_value **y) {
    cv_value *zero = cv_node_input(node, 2);
    if (zero)
        CV_TRY(align(builder, node, 2, (*y)->type, &zero));
    if (!cv_is_symmetric(node))
        *y = cv_build_binary(builder, function, *y, zero);
    return builder->status;
}

static cv_value *round_to_float8(cv_builder *builder, cv_value *x, bool saturates) {
    const double last_tie = 464; /* between the largest, and the next if there were one */
    if (!saturates) {
        cv_value *size = cv_build_unary(builder, CV_FN_ABS, x);
        x = cv_build_where(builder, cv_build_with_scalar(builder, CV_FN_LESS_EQUAL, size, last_tie),
                           x, cv_build_scalar(builder, x->type, NAN));
    }
    return x->constant ? cv_build_cast(builder, x, CV_FLOAT8)
                       : cv_build_unary(builder, CV_FN_ROUND_FLOAT8, x);
}

static cv_status lower_quantize(cv_builder *builder, const cv_node *node, cv_value **results) {
    const cv_quantize_attrs *attrs = node->attrs;
    cv_value *scale = node->inputs[1];
    cv_type type = cv_quantized_type(node);
    if (type != CV_FLOAT8 && (cv_type_is_float(type) || type == CV_BOOL || cv_type_bits(type) > 16))
        return cv_fail(CONVOLT_UNSUPPORTED, "cannot quantise to %s", cv_type_name(type));
    cv_type division = chosen(attrs->division_type, scale->type);
    division = cv_type_is_float(division) ? division : CV_FLOAT64;
    CV_TRY(align(builder, node, 1, division, &scale));
    cv_value *y = cv_build_cast(builder, node->inputs[0], division);
    y = cv_build_binary(builder, CV_FN_DIV, y, scale);
    if (type != CV_FLOAT8)
        y = cv_build_unary(builder, CV_FN_ROUND, y);
    CV_TRY(shift(builder, node, CV_FN_ADD, &y));
    results[0] = type == CV_FLOAT8 ? round_to_float8(builder, y, attrs->saturates)
                                   : cv_build_saturated(builder, y, type);
    return builder->status;
}

const cv_op cv_quantize_op = {
    .name = "quantize",
    .attrs_size = sizeof(cv_quantize_attrs),
    .required_inputs = 2,
    .lower = lower_quantize,
};

static cv_status lower_dequantize(cv_builder *builder, const cv_node *node, cv_value **results) {
    const cv_quantize_attrs *attrs = node->attrs;
    cv_value *scale = node->inputs[1];
    CV_TRY(cv_require_float(scale, "the scale"));
    cv_type type = chosen(attrs->output_type, scale->type);
    cv_type wide = type == CV_FLOAT64 ? type : CV_FLOAT32;
    cv_value *y = cv_build_cast(builder, node->inputs[0], wide);
    CV_TRY(shift(builder, node, CV_FN_SUB, &y));
    CV_TRY(align(builder, node, 1, wide, &scale));
    results[0] = cv_build_cast(builder, cv_build_binary(builder, CV_FN_MUL, y, scale), type);
    return builder->status;
}

const cv_op cv_dequantize_op = {
    .name = "dequantize",
    .attrs_size = sizeof(cv_quantize_attrs),
    .required_inputs = 2,
    .lower = lower_dequantize,
};

static cv_value *bound_with_zero(cv_builder *builder, cv_value *x, bool upper) {
    cv_value *extreme = cv_build_reduce(builder, upper ? CV_REDUCE_MAX : CV_REDUCE_MIN, x,
                                        cv_axis_range(0, x->shape.rank));
    extreme = cv_build_reshape(builder, extreme, &(cv_shape){0});
    return cv_build_with_scalar(builder, upper ? CV_FN_MAX : CV_FN_MIN, extreme, 0);
}

static cv_status lower_dynamic(cv_builder *builder, const cv_node *node, cv_value **results) {
    cv_value *x = node->inputs[0];
    CV_TRY(cv_require_type(x, CV_FLOAT32, "the input"));
    cv_value *least = bound_with_zero(builder, x, false);
    cv_value *range = cv_build_binary(builder, CV_FN_SUB, bound_with_zero(builder, x, true), least);
    cv_value *scale = cv_build_where(builder, cv_build_with_scalar(builder, CV_FN_EQUAL, range, 0),
                                     cv_build_scalar(builder, CV_FLOAT32, 1),
                                     cv_build_with_scalar(builder, CV_FN_DIV, range, UINT8_MAX));
    cv_quantize_attrs attrs = {.output_type = CV_UINT8, .division_type = CV_FLOAT32};
    cv_value *zero = CV_BUILD(builder, &cv_quantize_op, &attrs,
                              cv_build_unary(builder, CV_FN_NEG, least), scale);
    cv_value *all[] = {CV_BUILD(builder, &cv_quantize_op, &attrs, x, scale, zero), scale, zero};
    for (int i = 0; i < CV_COUNT(all) && i < node->output_count; i++)
        results[i] = all[i];
    return builder->status;
}

const cv_op cv_dynamic_quantize_op = {
    .name = "dynamic_quantize",
    .required_inputs = 1,
    .lower = lower_dynamic,
};
