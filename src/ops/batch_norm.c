#include "ops/batch_norm.h"

#include <math.h>

#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/reduction.h"
#include "ops/view.h"

enum { X, SCALE, BIAS, MEAN, VARIANCE, INPUT_COUNT };

/* Gives every input one wide type, and a shape that broadcasts along the channels. */
static cv_status align_inputs(cv_builder *builder, const cv_node *node, cv_value **inputs) {
    const cv_shape *shape = &node->inputs[X]->shape;
    CV_TRY(cv_require_float(node->inputs[X], "the input"));
    inputs[X] = cv_build_widened(builder, node->inputs[X]);
    for (int i = SCALE; i < INPUT_COUNT; i++) {
        CV_TRY(cv_require_count(node->inputs[i], shape->rank > 1 ? shape->dims[1] : 1,
                                "each parameter"));
        cv_value *wide = cv_build_cast(builder, node->inputs[i], inputs[X]->type);
        inputs[i] = cv_build_along_axis(builder, wide, 1, shape->rank);
    }
    return builder->status;
}

/* Whether x * factor - offset cancels too little to lose accuracy. */
static bool is_small_constant(const cv_value *offset) {
    enum { LARGEST_OFFSET = 32 };
    for (int64_t i = 0; offset->constant && i < cv_shape_count(&offset->shape); i++)
        if (!(fabs(cv_tensor_real(offset->constant, i)) <= LARGEST_OFFSET))
            return false;
    return offset->constant != NULL;
}

static cv_value *normalise(cv_builder *builder, const cv_node *node, cv_value *const *inputs) {
    const cv_batch_norm_attrs *attrs = node->attrs;
    cv_value *variance = cv_build_with_scalar(builder, CV_FN_ADD, inputs[VARIANCE], attrs->epsilon);
    cv_value *deviation = cv_build_unary(builder, CV_FN_SQRT, variance);
    cv_value *factor = cv_build_binary(builder, CV_FN_DIV, inputs[SCALE], deviation);
    cv_value *offset = cv_build_binary(builder, CV_FN_MUL, inputs[MEAN], factor);
    cv_value *y = inputs[X], *bias = inputs[BIAS];
    if (is_small_constant(offset))
        bias = cv_build_binary(builder, CV_FN_SUB, bias, offset);
    else
        y = cv_build_binary(builder, CV_FN_SUB, y, inputs[MEAN]);
    y = cv_build_binary(builder, CV_FN_MUL, y, factor);
    y = cv_build_binary(builder, CV_FN_ADD, y, bias);
    return cv_build_cast(builder, y, node->inputs[X]->type);
}

static cv_status lower(cv_builder *builder, const cv_node *node, cv_value **results) {
    cv_value *inputs[INPUT_COUNT];
    CV_TRY(align_inputs(builder, node, inputs));
    results[0] = normalise(builder, node, inputs);
    return builder->status;
}

const cv_op cv_batch_norm_op = {
    .name = "batch_norm",
    .attrs_size = sizeof(cv_batch_norm_attrs),
    .required_inputs = INPUT_COUNT,
    .lower = lower,
};

static cv_status lower_training(cv_builder *builder, const cv_node *node, cv_value **results) {
    const cv_batch_norm_attrs *attrs = node->attrs;
    cv_value *inputs[INPUT_COUNT];
    CV_TRY(align_inputs(builder, node, inputs));
    cv_value *running[] = {inputs[MEAN], inputs[VARIANCE]};
    unsigned axes = cv_axis_range(0, inputs[X]->shape.rank) & ~(1u << 1);
    inputs[MEAN] = cv_build_reduce(builder, CV_REDUCE_MEAN, inputs[X], axes);
    inputs[VARIANCE] = cv_build_variance(builder, inputs[X], inputs[MEAN], axes);
    results[0] = normalise(builder, node, inputs);
    for (int i = 0; i < 2 && i + 1 < node->output_count; i++) {
        const cv_value *like = node->inputs[MEAN + i];
        cv_value *old = cv_build_with_scalar(builder, CV_FN_MUL, running[i], attrs->momentum);
        cv_value *new =
            cv_build_with_scalar(builder, CV_FN_MUL, inputs[MEAN + i], 1 - attrs->momentum);
        cv_value *blend =
            cv_build_cast(builder, cv_build_binary(builder, CV_FN_ADD, old, new), like->type);
        results[i + 1] = cv_build_reshape(builder, blend, &like->shape);
    }
    return builder->status;
}

const cv_op cv_training_batch_norm_op = {
    .name = "batch_norm",
    .attrs_size = sizeof(cv_batch_norm_attrs),
    .required_inputs = INPUT_COUNT,
    .lower = lower_training,
};
