#include "ops/activation.h"

#include <math.h>

#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/view.h"

static cv_status lower_clip(cv_builder *builder, const cv_node *node, cv_value **results) {
    cv_value *x = node->inputs[0], *bounds[2];
    double limits[] = {-INFINITY, INFINITY};
    bool one_step = cv_type_is_float(x->type);
    for (int i = 0; i < 2; i++) {
        bounds[i] = cv_node_input(node, 1 + i);
        if (!bounds[i])
            continue;
        CV_TRY(cv_require_count(bounds[i], 1, "a bound"));
        bounds[i] = cv_build_cast(builder, bounds[i], x->type);
        if (bounds[i]->constant)
            limits[i] = cv_tensor_real(bounds[i]->constant, 0);
        one_step &= bounds[i]->constant && !isnan(limits[i]);
    }
    if (one_step)
        x = cv_build_with_parameters(builder, CV_FN_CLAMP, x, limits[0], limits[1]);
    for (int i = 0; i < 2 && !one_step; i++)
        if (bounds[i])
            x = cv_build_binary(builder, i ? CV_FN_MIN : CV_FN_MAX, x,
                                cv_build_reshape(builder, bounds[i], &(cv_shape){0}));
    results[0] = x;
    return builder->status;
}

const cv_op cv_clip_op = {.name = "clip", .required_inputs = 1, .lower = lower_clip};

static cv_status lower_cast_like(cv_builder *builder, const cv_node *node, cv_value **results) {
    results[0] = cv_build_cast(builder, node->inputs[0], node->inputs[1]->type);
    return builder->status;
}

const cv_op cv_cast_like_op = {
    .name = "cast",
    .required_inputs = 2,
    .shape_only_inputs = CV_INPUT_BIT(1),
    .lower = lower_cast_like,
};

static cv_status lower_mean(cv_builder *builder, const cv_node *node, cv_value **results) {
    cv_value *sum = cv_build_widened(builder, node->inputs[0]);
    for (int i = 1; i < node->own_input_count; i++) {
        CV_REQUIRE(node->inputs[i], "input %d is missing", i);
        sum = cv_build_binary(builder, CV_FN_ADD, sum, cv_build_widened(builder, node->inputs[i]));
    }
    cv_value *mean = cv_build_with_scalar(builder, CV_FN_DIV, sum, node->own_input_count);
    results[0] = cv_build_cast(builder, mean, node->inputs[0]->type);
    return builder->status;
}

const cv_op cv_mean_op = {.name = "mean", .required_inputs = 1, .lower = lower_mean};

/* `value` where x is above the threshold, and 0 elsewhere. */
static cv_value *keep_above(cv_builder *builder, cv_value *x, double threshold, cv_value *value) {
    cv_value *bound = cv_build_scalar(builder, x->type, threshold);
    cv_value *above = cv_build_binary(builder, CV_FN_LESS, bound, x);
    return cv_build_where(builder, above, value, cv_build_scalar(builder, value->type, 0));
}

/* exp(x) - 1 = tanh(x / 2) * (exp(x) + 1), which does not cancel near 0. */
static cv_value *build_expm1(cv_builder *builder, cv_value *x) {
    cv_value *power = cv_build_unary(builder, CV_FN_EXP, x);
    cv_value *ratio =
        cv_build_unary(builder, CV_FN_TANH, cv_build_with_scalar(builder, CV_FN_MUL, x, 0.5));
    return cv_build_binary(builder, CV_FN_MUL, ratio,
                           cv_build_with_scalar(builder, CV_FN_ADD, power, 1));
}

/* Near 0, where 1 + x would round x away, log(1 + x) = 2 * atanh(x / (2 + x)). */
static cv_value *build_log1p(cv_builder *builder, cv_value *x) {
    cv_value *ratio =
        cv_build_binary(builder, CV_FN_DIV, x, cv_build_with_scalar(builder, CV_FN_ADD, x, 2));
    cv_value *small =
        cv_build_with_scalar(builder, CV_FN_MUL, cv_build_unary(builder, CV_FN_ATANH, ratio), 2);
    cv_value *plain =
        cv_build_unary(builder, CV_FN_LOG, cv_build_with_scalar(builder, CV_FN_ADD, x, 1));
    cv_value *magnitude = cv_build_unary(builder, CV_FN_ABS, x);
    return cv_build_where(builder, cv_build_with_scalar(builder, CV_FN_LESS, magnitude, 0.5), small,
                          plain);
}

/* A positive alpha keeps the sign of x / alpha, which is what ELU tests. */
static cv_value *build_celu(cv_builder *builder, cv_value *x, double alpha) {
    cv_value *y = cv_build_with_scalar(builder, CV_FN_DIV, x, alpha);
    y = alpha > 0 ? cv_build_with_parameters(builder, CV_FN_ELU, y, 1, 0) : build_expm1(builder, y);
    y = cv_build_with_scalar(builder, CV_FN_MUL, y, alpha);
    return alpha > 0
               ? y
               : cv_build_where(builder, cv_build_with_scalar(builder, CV_FN_LESS, x, 0), y, x);
}

static cv_value *build_activation(cv_builder *builder, const cv_activation_attrs *attrs,
                                  cv_value *x) {
    double alpha = attrs->alpha, beta = attrs->beta;
    cv_value *y;
    switch (attrs->kind) {
    case CV_SELU:
        return cv_build_with_scalar(
            builder, CV_FN_MUL, cv_build_with_parameters(builder, CV_FN_ELU, x, alpha, 0), beta);
    case CV_CELU: return build_celu(builder, x, alpha);
    case CV_THRESHOLDED_RELU: return keep_above(builder, x, alpha, x);
    case CV_SHRINK:
        y = keep_above(builder, x, alpha, cv_build_with_scalar(builder, CV_FN_SUB, x, beta));
        return cv_build_where(builder, cv_build_with_scalar(builder, CV_FN_LESS, x, -alpha),
                              cv_build_with_scalar(builder, CV_FN_ADD, x, beta), y);
    case CV_SWISH:
        if (alpha == 1)
            return cv_build_unary(builder, CV_FN_SILU, x);
        y = cv_build_with_scalar(builder, CV_FN_MUL, x, alpha);
        return cv_build_binary(builder, CV_FN_MUL, x, cv_build_unary(builder, CV_FN_SIGMOID, y));
    case CV_EXPM1: return build_expm1(builder, x);
    case CV_LOG1P: return build_log1p(builder, x);
    case CV_MISH:
        y = cv_build_unary(builder, CV_FN_TANH, cv_build_unary(builder, CV_FN_SOFTPLUS, x));
        return cv_build_binary(builder, CV_FN_MUL, x, y);
    default:
        y = cv_build_with_scalar(builder, CV_FN_ADD, cv_build_unary(builder, CV_FN_ABS, x), 1);
        return cv_build_binary(builder, CV_FN_DIV, x, y);
    }
}

static cv_status lower_activation(cv_builder *builder, const cv_node *node, cv_value **results) {
    cv_value *x = node->inputs[0];
    cv_value *y = build_activation(builder, node->attrs, cv_build_widened(builder, x));
    results[0] = cv_build_cast(builder, y, x->type);
    return builder->status;
}

const cv_op cv_activation_op = {
    .name = "activation",
    .attrs_size = sizeof(cv_activation_attrs),
    .required_inputs = 1,
    .lower = lower_activation,
};

static cv_status lower_is_infinite(cv_builder *builder, const cv_node *node, cv_value **results) {
    const cv_is_infinite_attrs *attrs = node->attrs;
    cv_value *x = node->inputs[0];
    CV_TRY(cv_require_float(x, "the input"));
    if (attrs->negative)
        x = cv_build_unary(builder, attrs->positive ? CV_FN_ABS : CV_FN_NEG, x);
    results[0] = attrs->positive || attrs->negative
                     ? cv_build_with_scalar(builder, CV_FN_EQUAL, x, INFINITY)
                     : cv_build_binary(builder, CV_FN_LESS, x, x);
    return builder->status;
}

const cv_op cv_is_infinite_op = {
    .name = "is_infinite",
    .attrs_size = sizeof(cv_is_infinite_attrs),
    .required_inputs = 1,
    .lower = lower_is_infinite,
};
