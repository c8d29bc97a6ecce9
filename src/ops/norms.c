#include "ops/norms.h"

#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/generate.h"
#include "ops/reduction.h"
#include "ops/view.h"

static cv_status lower_softmax(cv_builder *builder, const cv_node *node, cv_value **results) {
    const cv_softmax_attrs *attrs = node->attrs;
    int rank = node->inputs[0]->shape.rank, axis;
    CV_TRY(cv_resolve_axis(attrs->axis, rank, &axis));
    cv_normalize_attrs softmax = {
        .kind = attrs->kind,
        .axes = cv_axis_range(axis, attrs->through_last_axis ? rank : axis + 1),
    };
    results[0] = CV_BUILD(builder, &cv_normalize_op, &softmax, node->inputs[0]);
    return builder->status;
}

const cv_op cv_softmax_op = {
    .name = "softmax",
    .attrs_size = sizeof(cv_softmax_attrs),
    .required_inputs = 1,
    .lower = lower_softmax,
};

static cv_status lower_hardmax(cv_builder *builder, const cv_node *node, cv_value **results) {
    const cv_softmax_attrs *attrs = node->attrs;
    cv_value *x = node->inputs[0];
    const cv_shape *shape = &x->shape;
    int axis;
    CV_TRY(cv_resolve_axis(attrs->axis, shape->rank, &axis));
    int end = attrs->through_last_axis ? shape->rank : axis + 1;
    int64_t size = cv_shape_span(shape, axis, end);
    results[0] = x;
    if (size == 0)
        return CONVOLT_OK;
    cv_value *rows = cv_build_reshape(
        builder, x,
        CV_SHAPE(cv_shape_span(shape, 0, axis), size, cv_shape_span(shape, end, shape->rank)));
    cv_value *best = cv_build_reduce(builder, CV_REDUCE_ARGMAX, rows, 1U << 1);
    cv_value *positions = cv_build_counter(builder, size, 1, 3);
    cv_value *chosen = cv_build_binary(builder, CV_FN_EQUAL, positions, best);
    results[0] = cv_build_reshape(builder, cv_build_cast(builder, chosen, x->type), shape);
    return builder->status;
}

const cv_op cv_hardmax_op = {
    .name = "hardmax",
    .attrs_size = sizeof(cv_softmax_attrs),
    .required_inputs = 1,
    .lower = lower_hardmax,
};

static cv_value *scale_and_shift(cv_builder *builder, cv_value *x, cv_value *scale,
                                 cv_value *bias) {
    x = scale ? cv_build_binary(builder, CV_FN_MUL, x, scale) : x;
    return bias ? cv_build_binary(builder, CV_FN_ADD, x, bias) : x;
}

static cv_status lower_layer_norm(cv_builder *builder, const cv_node *node, cv_value **results) {
    const cv_layer_norm_attrs *attrs = node->attrs;
    cv_value *x = node->inputs[0], *scale = cv_node_input(node, 1), *bias = cv_node_input(node, 2);
    int first;
    CV_TRY(cv_resolve_axis(attrs->axis, x->shape.rank, &first));
    CV_TRY(cv_require_fit(scale, &x->shape, "the scale"));
    CV_TRY(cv_require_fit(bias, &x->shape, "the bias"));
    unsigned axes = cv_axis_range(first, x->shape.rank);
    cv_normalize_attrs rows = {CV_STANDARDIZE, axes, attrs->epsilon, attrs->mean_cancels};
    results[0] =
        scale_and_shift(builder, CV_BUILD(builder, &cv_normalize_op, &rows, x), scale, bias);
    if (node->output_count > 1) {
        x = cv_build_cast(builder, x, CV_FLOAT32);
        results[1] = cv_build_reduce(builder, CV_REDUCE_MEAN, x, axes);
    }
    if (node->output_count > 2) {
        cv_value *variance = cv_build_variance(builder, x, results[1], axes);
        variance = cv_build_with_scalar(builder, CV_FN_ADD, variance, attrs->epsilon);
        results[2] = cv_build_unary(builder, CV_FN_RECIPROCAL,
                                    cv_build_unary(builder, CV_FN_SQRT, variance));
    }
    return builder->status;
}

const cv_op cv_layer_norm_op = {
    .name = "layer_norm",
    .attrs_size = sizeof(cv_layer_norm_attrs),
    .required_inputs = 1,
    .lower = lower_layer_norm,
};

/* Makes a scale or bias, given by channel or by group, broadcast along the channels of `x`. */
static cv_status spread_over_channels(cv_builder *builder, const cv_shape *x, int64_t groups,
                                      cv_value **parameter) {
    cv_value *value = *parameter;
    if (!value)
        return CONVOLT_OK;
    if (cv_shape_count(&value->shape) == groups && groups != x->dims[1]) {
        value = cv_build_reshape(builder, value, CV_SHAPE(groups, 1));
        value = cv_build_broadcast(builder, value, CV_SHAPE(groups, x->dims[1] / groups));
    } else {
        CV_TRY(cv_require_count(value, x->dims[1], "a scale or bias"));
    }
    *parameter = cv_build_along_axis(builder, value, 1, x->rank);
    return builder->status;
}

static cv_status lower_group_norm(cv_builder *builder, const cv_node *node, cv_value **results) {
    const cv_group_norm_attrs *attrs = node->attrs;
    cv_value *x = node->inputs[0], *scale = cv_node_input(node, 1), *bias = cv_node_input(node, 2);
    CV_TRY(cv_require_rank(x, 2, CV_MAX_RANK, "the input"));
    const cv_shape *shape = &x->shape;
    int64_t channels = shape->dims[1], groups = attrs->groups ? attrs->groups : channels;
    CV_REQUIRE(groups > 0 && channels % groups == 0,
               "%" PRId64 " channels do not make %" PRId64 " groups", channels, groups);
    CV_TRY(spread_over_channels(builder, shape, groups, &scale));
    CV_TRY(spread_over_channels(builder, shape, groups, &bias));
    if (groups != channels || shape->rank == 2)
        x = cv_build_reshape(builder, x,
                             CV_SHAPE(shape->dims[0], groups, channels / groups,
                                      cv_shape_span(shape, 2, shape->rank)));
    cv_normalize_attrs pixels = {CV_STANDARDIZE, cv_axis_range(2, x->shape.rank),
                                 .epsilon = attrs->epsilon};
    x = CV_BUILD(builder, &cv_normalize_op, &pixels, x);
    results[0] = scale_and_shift(builder, cv_build_reshape(builder, x, shape), scale, bias);
    return builder->status;
}

const cv_op cv_group_norm_op = {
    .name = "group_norm",
    .attrs_size = sizeof(cv_group_norm_attrs),
    .required_inputs = 1,
    .lower = lower_group_norm,
};
