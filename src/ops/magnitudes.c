#include "ops/magnitudes.h"

#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/reduction.h"

static cv_status lower_lp_norm(cv_builder *builder, const cv_node *node, cv_value **results) {
    const cv_lp_norm_attrs *attrs = node->attrs;
    CV_TRY(cv_require_float(node->inputs[0], "the input"));
    CV_REQUIRE(attrs->power == 1 || attrs->power == 2, "the power must be 1 or 2");
    cv_reduction_attrs measure = {
        .form = attrs->power == 1 ? CV_SUM_OF_MAGNITUDES : CV_ROOT_SUM_OF_SQUARES,
        .keep_axes = true,
    };
    cv_value *x = cv_build_widened(builder, node->inputs[0]);
    cv_value *norm = CV_BUILD(builder, &cv_reduction_op, &measure, x,
                              cv_build_integers(builder, &attrs->axis, 1));
    cv_value *vanishes = cv_build_with_scalar(builder, CV_FN_EQUAL, norm, 0);
    norm = cv_build_where(builder, vanishes, cv_build_scalar(builder, x->type, 1), norm);
    results[0] =
        cv_build_cast(builder, cv_build_binary(builder, CV_FN_DIV, x, norm), node->inputs[0]->type);
    return builder->status;
}

const cv_op cv_lp_norm_op = {
    .name = "lp_norm",
    .attrs_size = sizeof(cv_lp_norm_attrs),
    .required_inputs = 1,
    .lower = lower_lp_norm,
};

static cv_status lower_rms_norm(cv_builder *builder, const cv_node *node, cv_value **results) {
    const cv_rms_norm_attrs *attrs = node->attrs;
    cv_value *x = node->inputs[0], *scale = node->inputs[1];
    int rank = x->shape.rank, first;
    CV_TRY(cv_require_float(x, "the input"));
    CV_TRY(cv_resolve_axis(attrs->axis, rank, &first));
    CV_TRY(cv_require_fit(scale, &x->shape, "the scale"));
    x = cv_build_widened(builder, x);
    cv_value *y = cv_build_binary(builder, CV_FN_MUL, x, x);
    y = cv_build_reduce(builder, CV_REDUCE_MEAN, y, cv_axis_range(first, rank));
    y = cv_build_with_scalar(builder, CV_FN_ADD, y, attrs->epsilon);
    y = cv_build_binary(builder, CV_FN_DIV, x, cv_build_unary(builder, CV_FN_SQRT, y));
    results[0] = cv_build_binary(builder, CV_FN_MUL, cv_build_cast(builder, y, scale->type), scale);
    return builder->status;
}

const cv_op cv_rms_norm_op = {
    .name = "rms_norm",
    .attrs_size = sizeof(cv_rms_norm_attrs),
    .required_inputs = 2,
    .lower = lower_rms_norm,
};
