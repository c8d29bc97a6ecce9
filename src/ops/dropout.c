#include "ops/dropout.h"

static bool is_constant_zero(const cv_value *value) {
    return value && value->constant && cv_shape_count(&value->shape) == 1 &&
           cv_tensor_real(value->constant, 0) == 0;
}

bool cv_dropout_is_off(const cv_value *ratio, const cv_value *training) {
    return !training || is_constant_zero(training) || is_constant_zero(ratio);
}

static cv_status lower(cv_builder *builder, const cv_node *node, cv_value **results) {
    (void)builder;
    if (!cv_dropout_is_off(cv_node_input(node, 1), cv_node_input(node, 2)))
        return cv_fail(CONVOLT_UNSUPPORTED, "dropout in training mode is not supported");
    results[0] = node->inputs[0];
    return CONVOLT_OK;
}

const cv_op cv_dropout_op = {
    .name = "dropout",
    .required_inputs = 1,
    .deciding_inputs = CV_INPUT_BIT(1) | CV_INPUT_BIT(2),
    .lower = lower,
};
