#include "ops/generate.h"

#include <math.h>

#include "base/numbers.h"
#include "ops/checks.h"
#include "ops/view.h"

static int64_t clamp_axis(int64_t axis, int rank) {
    return cv_min(cv_max(axis < 0 ? axis + rank : axis, 0), rank);
}

static cv_status lower_shape(cv_builder *builder, const cv_node *node, cv_value **results) {
    const cv_shape_of_attrs *attrs = node->attrs;
    const cv_shape *shape = &node->inputs[0]->shape;
    int64_t start = clamp_axis(attrs->start, shape->rank),
            end = clamp_axis(attrs->end, shape->rank);
    results[0] = cv_build_integers(builder, shape->dims + start, (int)cv_max(end - start, 0));
    return builder->status;
}

const cv_op cv_shape_of_op = {
    .name = "shape",
    .attrs_size = sizeof(cv_shape_of_attrs),
    .required_inputs = 1,
    .shape_only_inputs = CV_INPUT_BIT(0),
    .lower = lower_shape,
};

static cv_status lower_size(cv_builder *builder, const cv_node *node, cv_value **results) {
    results[0] =
        cv_build_scalar(builder, CV_INT64, (double)cv_shape_count(&node->inputs[0]->shape));
    return builder->status;
}

const cv_op cv_size_of_op = {
    .name = "size",
    .required_inputs = 1,
    .shape_only_inputs = CV_INPUT_BIT(0),
    .lower = lower_size,
};

static cv_status lower_fill(cv_builder *builder, const cv_node *node, cv_value **results) {
    cv_shape shape;
    CV_TRY(cv_read_dims(node->inputs[0], &shape));
    CV_TRY(cv_require_count(node->inputs[1], 1, "the value"));
    cv_value *scalar = cv_build_reshape(builder, node->inputs[1], &(cv_shape){0});
    results[0] = cv_build_broadcast(builder, scalar, &shape);
    return builder->status;
}

const cv_op cv_fill_op = {
    .name = "fill",
    .required_inputs = 2,
    .deciding_inputs = CV_INPUT_BIT(0),
    .sizing_inputs = CV_INPUT_BIT(0),
    .lower = lower_fill,
};

static double range_length(const cv_tensor *start, const cv_tensor *limit, const cv_tensor *step) {
    if (cv_type_is_float(start->type))
        return ceil((cv_tensor_real(limit, 0) - cv_tensor_real(start, 0)) /
                    cv_tensor_real(step, 0));
    int64_t from = cv_tensor_integer(start, 0), to = cv_tensor_integer(limit, 0);
    int64_t stride = cv_tensor_integer(step, 0);
    if (stride > 0 ? to <= from : to >= from)
        return 0;
    uint64_t distance = (uint64_t)cv_max(from, to) - (uint64_t)cv_min(from, to);
    uint64_t later = (distance - 1) / (stride > 0 ? (uint64_t)stride : -(uint64_t)stride);
    return (double)later + 1;
}

static void count_out(const cv_tensor *start, const cv_tensor *step, cv_tensor *range) {
    for (int64_t i = 0; i < range->shape.dims[0]; i++) {
        if (cv_type_is_float(range->type))
            cv_tensor_set_real(range, i,
                               cv_tensor_real(start, 0) + (double)i * cv_tensor_real(step, 0));
        else
            cv_tensor_set_integer(range, i,
                                  (int64_t)((uint64_t)cv_tensor_integer(start, 0) +
                                            (uint64_t)i * (uint64_t)cv_tensor_integer(step, 0)));
    }
}

static cv_status lower_range(cv_builder *builder, const cv_node *node, cv_value **results) {
    for (int i = 0; i < 3; i++) {
        CV_TRY(cv_require_type(node->inputs[i], node->inputs[0]->type, "each input"));
        CV_TRY(cv_require_count(node->inputs[i], 1, "each input"));
    }
    const cv_tensor *start = node->inputs[0]->constant, *step = node->inputs[2]->constant;
    CV_REQUIRE(cv_tensor_real(step, 0) != 0, "the step is 0");
    double length = range_length(start, node->inputs[1]->constant, step);
    CV_REQUIRE(length <= (double)CV_MAX_ELEMENTS, "the range would have %g elements", length);
    CV_TRY(cv_builder_spend(builder, (int64_t)fmax(length, 0)));
    results[0] = cv_build_blank(builder, start->type, CV_SHAPE((int64_t)fmax(length, 0)));
    CV_TRY(builder->status);
    count_out(start, step, results[0]->constant);
    return CONVOLT_OK;
}

const cv_op cv_range_op = {
    .name = "range",
    .required_inputs = 3,
    .deciding_inputs = CV_INPUT_BIT(0) | CV_INPUT_BIT(1) | CV_INPUT_BIT(2),
    .lower = lower_range,
};

cv_value *cv_build_multiples(cv_builder *builder, int64_t count, int64_t step) {
    cv_value *zero = cv_build_scalar(builder, CV_INT64, 0);
    cv_value *limit = cv_build_scalar(builder, CV_INT64, (double)count * (double)step);
    return CV_BUILD(builder, &cv_range_op, NULL, zero, limit,
                    cv_build_scalar(builder, CV_INT64, (double)step));
}

cv_value *cv_build_counter(cv_builder *builder, int64_t count, int axis, int rank) {
    return cv_build_along_axis(builder, cv_build_multiples(builder, count, 1), axis, rank);
}
