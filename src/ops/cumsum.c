#include "ops/cumsum.h"

#include "ops/checks.h"
#include "ops/plain.h"

static cv_status infer(cv_node *node) {
    cv_cumsum_attrs *attrs = node->attrs;
    const cv_value *x = node->inputs[0];
    int axis;
    CV_TRY(cv_require_number(x, "the input"));
    CV_TRY(cv_resolve_axis(attrs->axis, x->shape.rank, &axis));
    attrs->axis = axis;
    return cv_set_output(node, 0, x->type, &x->shape);
}

static cv_status evaluate(const cv_node *node, const cv_tensor *const *inputs,
                          cv_tensor *const *outputs) {
    const cv_cumsum_attrs *attrs = node->attrs;
    const cv_tensor *x = inputs[0];
    int axis = (int)attrs->axis;
    int64_t size = x->shape.dims[axis], stride = cv_shape_span(&x->shape, axis + 1, x->shape.rank);
    cv_cursor lines = cv_cursor_along(&x->shape, ~(1u << axis));
    for (int64_t left = cv_shape_count(&lines.shape); left > 0; left--, cv_cursor_advance(&lines)) {
        double real = 0;
        uint64_t integer = 0;
        for (int64_t i = 0; i < size; i++) {
            int64_t at = lines.offset + (attrs->reverse ? size - 1 - i : i) * stride;
            if (cv_type_is_float(x->type)) {
                double next = real + cv_tensor_real(x, at);
                cv_tensor_set_real(outputs[0], at, attrs->exclusive ? real : next);
                real = next;
            } else {
                uint64_t next = integer + (uint64_t)cv_tensor_integer(x, at);
                cv_tensor_set_integer(outputs[0], at, (int64_t)(attrs->exclusive ? integer : next));
                integer = next;
            }
        }
    }
    return CONVOLT_OK;
}

static int carries_axis(const cv_node *node, cv_axis_path path) {
    const cv_cumsum_attrs *attrs = node->attrs;
    return path.axis == attrs->axis ? CV_MIXED_AXIS : path.axis;
}

const cv_op cv_cumsum_op = {
    .name = "cumsum",
    .attrs_size = sizeof(cv_cumsum_attrs),
    .required_inputs = 1,
    .infer = infer,
    .carries_axis = carries_axis,
    .evaluate = evaluate,
};

static cv_status lower(cv_builder *builder, const cv_node *node, cv_value **results) {
    cv_cumsum_attrs attrs = *(const cv_cumsum_attrs *)node->attrs;
    CV_TRY(cv_read_integer(node->inputs[1], &attrs.axis));
    results[0] = CV_BUILD(builder, &cv_cumsum_op, &attrs, node->inputs[0]);
    return builder->status;
}

const cv_op cv_cumsum_by_op = {
    .name = "cumsum",
    .attrs_size = sizeof(cv_cumsum_attrs),
    .required_inputs = 2,
    .deciding_inputs = CV_INPUT_BIT(1),
    .lower = lower,
};
