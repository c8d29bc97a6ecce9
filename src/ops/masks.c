#include "ops/masks.h"

#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/generate.h"
#include "ops/view.h"

/* The diagonal that each element of a matrix lies on. */
static cv_value *build_diagonals(cv_builder *builder, const cv_shape *matrices) {
    cv_value *rows = cv_build_counter(builder, matrices->dims[matrices->rank - 2], 0, 2);
    cv_value *columns = cv_build_counter(builder, matrices->dims[matrices->rank - 1], 1, 2);
    return cv_build_binary(builder, CV_FN_SUB, columns, rows);
}

static cv_status lower_triangle(cv_builder *builder, const cv_node *node, cv_value **results) {
    const cv_triangle_attrs *attrs = node->attrs;
    cv_value *x = node->inputs[0], *k = cv_node_input(node, 1);
    CV_TRY(cv_require_rank(x, 2, CV_MAX_RANK, "the input"));
    CV_TRY(cv_require_count(k, 1, "the diagonal"));
    k = k ? cv_build_reshape(builder, k, &(cv_shape){0}) : cv_build_scalar(builder, CV_INT64, 0);
    cv_value *diagonals = build_diagonals(builder, &x->shape);
    cv_value *kept = attrs->upper ? cv_build_binary(builder, CV_FN_LESS_EQUAL, k, diagonals)
                                  : cv_build_binary(builder, CV_FN_LESS_EQUAL, diagonals, k);
    results[0] = cv_build_where(builder, kept, x, cv_build_scalar(builder, x->type, 0));
    return builder->status;
}

const cv_op cv_triangle_op = {
    .name = "triangle",
    .attrs_size = sizeof(cv_triangle_attrs),
    .required_inputs = 1,
    .lower = lower_triangle,
};

static cv_status lower_eye(cv_builder *builder, const cv_node *node, cv_value **results) {
    const cv_eye_attrs *attrs = node->attrs;
    const cv_value *x = node->inputs[0];
    CV_TRY(cv_require_rank(x, 2, 2, "the input"));
    cv_value *diagonals = build_diagonals(builder, &x->shape);
    cv_value *ones = cv_build_with_scalar(builder, CV_FN_EQUAL, diagonals, (double)attrs->diagonal);
    results[0] = cv_build_cast(builder, ones,
                               attrs->type == CV_DEFAULT_TYPE ? x->type : (cv_type)attrs->type);
    return builder->status;
}

const cv_op cv_eye_op = {
    .name = "eye",
    .attrs_size = sizeof(cv_eye_attrs),
    .required_inputs = 1,
    .shape_only_inputs = CV_INPUT_BIT(0),
    .lower = lower_eye,
};

static cv_status lower_one_hot(cv_builder *builder, const cv_node *node, cv_value **results) {
    const cv_one_hot_attrs *attrs = node->attrs;
    cv_value *indices = node->inputs[0], *values = node->inputs[2];
    int rank = indices->shape.rank + 1, axis;
    CV_TRY(cv_resolve_axis(attrs->axis, rank, &axis));
    CV_TRY(cv_require_count(node->inputs[1], 1, "the depth"));
    CV_TRY(cv_require_shape(values, CV_SHAPE(2), "the values"));
    int64_t depth = cv_tensor_integer(node->inputs[1]->constant, 0);
    CV_REQUIRE(depth > 0, "the depth must be positive");
    cv_shape shape = {0};
    CV_TRY(cv_shape_append(&shape, &indices->shape, 0, axis));
    CV_TRY(cv_shape_append(&shape, CV_SHAPE(1), 0, 1));
    CV_TRY(cv_shape_append(&shape, &indices->shape, axis, rank - 1));

    indices = cv_build_reshape(builder, cv_build_cast(builder, indices, CV_INT64), &shape);
    cv_value *negative = cv_build_with_scalar(builder, CV_FN_LESS, indices, 0);
    indices =
        cv_build_where(builder, negative,
                       cv_build_with_scalar(builder, CV_FN_ADD, indices, (double)depth), indices);
    cv_value *hot = cv_build_binary(builder, CV_FN_EQUAL, indices,
                                    cv_build_counter(builder, depth, axis, rank));
    cv_value *off = cv_build_slice(builder, values, 0, 0, 1);
    results[0] = cv_build_where(builder, hot, cv_build_slice(builder, values, 0, 1, 1), off);
    return builder->status;
}

const cv_op cv_one_hot_op = {
    .name = "one_hot",
    .attrs_size = sizeof(cv_one_hot_attrs),
    .required_inputs = 3,
    .deciding_inputs = CV_INPUT_BIT(1),
    .lower = lower_one_hot,
};
