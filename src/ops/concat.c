#include "ops/concat.h"

#include "ops/checks.h"
#include "ops/plain.h"

static cv_status infer(cv_node *node) {
    cv_concat_attrs *attrs = node->attrs;
    const cv_value *first = node->inputs[0];
    CV_TRY(cv_resolve_axis(attrs->axis, first->shape.rank, &attrs->axis));
    cv_shape shape = first->shape;
    for (int i = 1; i < node->own_input_count; i++) {
        const cv_value *part = node->inputs[i];
        CV_REQUIRE(part, "input %d is missing", i);
        CV_TRY(cv_require_type(part, first->type, "each input"));
        cv_shape expected = first->shape;
        expected.dims[attrs->axis] = part->shape.dims[attrs->axis];
        CV_REQUIRE(cv_shape_equal(&part->shape, &expected), "cannot join %s and %s along axis %d",
                   cv_shape_print(&first->shape).chars, cv_shape_print(&part->shape).chars,
                   attrs->axis);
        shape.dims[attrs->axis] += part->shape.dims[attrs->axis];
        CV_TRY(cv_shape_check(&shape));
    }
    return cv_set_output(node, 0, first->type, &shape);
}

static cv_status evaluate(const cv_node *node, const cv_tensor *const *inputs,
                          cv_tensor *const *outputs) {
    const cv_concat_attrs *attrs = node->attrs;
    int64_t rows = cv_shape_span(&outputs[0]->shape, 0, attrs->axis), written = 0;
    for (int64_t row = 0; row < rows; row++) {
        for (int i = 0; i < node->own_input_count; i++) {
            int64_t width = cv_shape_span(&inputs[i]->shape, attrs->axis, inputs[i]->shape.rank);
            cv_copy_elements(outputs[0], written, inputs[i], row * width, width);
            written += width;
        }
    }
    return CONVOLT_OK;
}

static int carries_axis(const cv_node *node, cv_axis_path path) {
    const cv_concat_attrs *attrs = node->attrs;
    return path.axis == attrs->axis ? CV_MIXED_AXIS : path.axis;
}

const cv_op cv_concat_op = {
    .name = "concat",
    .attrs_size = sizeof(cv_concat_attrs),
    .required_inputs = 1,
    .infer = infer,
    .carries_axis = carries_axis,
    .evaluate = evaluate,
};
