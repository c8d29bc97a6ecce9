#include "ops/reduction.h"

#include <math.h>

#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/view.h"

cv_value *cv_build_reduce(cv_builder *builder, cv_reduce_kind kind, cv_value *x, unsigned axes) {
    cv_reduce_attrs attrs = {.kind = kind, .axes = axes};
    return axes ? CV_BUILD(builder, &cv_reduce_op, &attrs, x) : x;
}

cv_value *cv_build_variance(cv_builder *builder, cv_value *x, cv_value *mean, unsigned axes) {
    cv_value *centred = cv_build_binary(builder, CV_FN_SUB, x, mean);
    cv_value *squares = cv_build_binary(builder, CV_FN_MUL, centred, centred);
    return cv_build_reduce(builder, CV_REDUCE_MEAN, squares, axes);
}

static cv_value *sum(cv_builder *builder, cv_value *x, unsigned axes) {
    return cv_build_reduce(builder, CV_REDUCE_SUM, x, axes);
}

static cv_value *sum_of_squares(cv_builder *builder, cv_value *x, unsigned axes) {
    return sum(builder, cv_build_binary(builder, CV_FN_MUL, x, x), axes);
}

/* Shifts by the maximum, if that is finite, so that no exponential overflows. */
static cv_value *log_sum_exp(cv_builder *builder, cv_value *x, unsigned axes) {
    cv_value *largest = cv_build_reduce(builder, CV_REDUCE_MAX, x, axes);
    cv_value *magnitude = cv_build_unary(builder, CV_FN_ABS, largest);
    cv_value *finite = cv_build_with_scalar(builder, CV_FN_LESS, magnitude, INFINITY);
    cv_value *shift =
        cv_build_where(builder, finite, largest, cv_build_scalar(builder, x->type, 0));
    cv_value *terms =
        cv_build_unary(builder, CV_FN_EXP, cv_build_binary(builder, CV_FN_SUB, x, shift));
    cv_value *logarithm = cv_build_unary(builder, CV_FN_LOG, sum(builder, terms, axes));
    return cv_build_binary(builder, CV_FN_ADD, logarithm, shift);
}

static cv_value *build_form(cv_builder *builder, cv_reduction_form form, cv_value *x,
                            unsigned axes) {
    if (form == CV_SUM_OF_MAGNITUDES)
        return sum(builder, cv_build_unary(builder, CV_FN_ABS, x), axes);
    if (form == CV_SUM_OF_SQUARES)
        return sum_of_squares(builder, cv_type_is_float(x->type) ? cv_build_widened(builder, x) : x,
                              axes);
    x = cv_build_widened(builder, x);
    if (form == CV_ROOT_SUM_OF_SQUARES)
        return cv_build_unary(builder, CV_FN_SQRT, sum_of_squares(builder, x, axes));
    if (form == CV_LOG_OF_SUM)
        return cv_build_unary(builder, CV_FN_LOG, sum(builder, x, axes));
    return log_sum_exp(builder, x, axes);
}

static cv_status lower_reduction(cv_builder *builder, const cv_node *node, cv_value **results) {
    const cv_reduction_attrs *attrs = node->attrs;
    cv_value *x = node->inputs[0], *y = x;
    cv_reduce_attrs reduce = {.kind = attrs->kind, .last_index = attrs->last_index};
    cv_integers axes;
    CV_TRY(cv_read_integers(cv_node_input(node, 1), &axes));
    if (axes.count == 0 && !attrs->empty_means_none)
        axes = cv_first_axes(x->shape.rank);
    CV_TRY(cv_resolve_axes(&axes, x->shape.rank, &reduce.axes));
    if (attrs->form != CV_PLAIN_REDUCTION)
        y = cv_build_cast(builder, build_form(builder, attrs->form, x, reduce.axes), x->type);
    else if (reduce.axes || attrs->kind >= CV_REDUCE_ARGMAX)
        y = CV_BUILD(builder, &cv_reduce_op, &reduce, x);

    cv_shape kept = {0};
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (!(reduce.axes >> axis & 1))
            kept.dims[kept.rank++] = x->shape.dims[axis];
    results[0] = attrs->keep_axes ? y : cv_build_reshape(builder, y, &kept);
    return builder->status;
}

const cv_op cv_reduction_op = {
    .name = "reduce",
    .attrs_size = sizeof(cv_reduction_attrs),
    .required_inputs = 1,
    .deciding_inputs = CV_INPUT_BIT(1),
    .lower = lower_reduction,
};

static cv_status lower_global_pool(cv_builder *builder, const cv_node *node, cv_value **results) {
    const cv_reduce_attrs *attrs = node->attrs;
    cv_value *x = node->inputs[0];
    CV_TRY(cv_require_rank(x, 2, CV_MAX_RANK, "the input"));
    results[0] = cv_build_reduce(builder, attrs->kind, x, cv_axis_range(2, x->shape.rank));
    return builder->status;
}

const cv_op cv_global_pool_op = {
    .name = "global_pool",
    .attrs_size = sizeof(cv_reduce_attrs),
    .required_inputs = 1,
    .lower = lower_global_pool,
};
