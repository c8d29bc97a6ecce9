#include "ops/topk.h"

#include <stdlib.h>

#include "ops/checks.h"
#include "ops/plain.h"

static cv_status infer(cv_node *node) {
    cv_topk_attrs *attrs = node->attrs;
    const cv_value *x = node->inputs[0];
    cv_shape shape = x->shape;
    int axis;
    CV_TRY(cv_require_number(x, "the input"));
    CV_TRY(cv_resolve_axis(attrs->axis, shape.rank, &axis));
    CV_REQUIRE(attrs->k >= 0 && attrs->k <= shape.dims[axis],
               "cannot take %" PRId64 " of %" PRId64 " elements", attrs->k, shape.dims[axis]);
    attrs->axis = axis;
    shape.dims[axis] = attrs->k;
    CV_TRY(cv_set_output(node, 0, x->type, &shape));
    return cv_set_output(node, 1, CV_INT64, &shape);
}

typedef struct {
    const cv_tensor *x;
    bool largest;
} ordering;

static int compare(const void *left, const void *right, void *context) {
    const ordering *order = context;
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    int rising = cv_element_beats(order->x, a, b, true) - cv_element_beats(order->x, b, a, true);
    if (rising)
        return order->largest ? -rising : rising;
    return (a > b) - (a < b);
}

void cv_rank_elements(const cv_tensor *x, bool largest, int64_t *offsets, int64_t count) {
    qsort_r(offsets, (size_t)count, sizeof *offsets, compare, &(ordering){x, largest});
}

static cv_status evaluate(const cv_node *node, const cv_tensor *const *inputs,
                          cv_tensor *const *outputs) {
    const cv_topk_attrs *attrs = node->attrs;
    const cv_tensor *x = inputs[0];
    int axis = (int)attrs->axis;
    int64_t size = x->shape.dims[axis], stride = cv_shape_span(&x->shape, axis + 1, x->shape.rank);
    int64_t *offsets = cv_alloc((size_t)size, sizeof *offsets);
    CV_TRY_ALLOC(offsets);
    cv_cursor from = cv_cursor_along(&x->shape, ~(1u << axis));
    cv_cursor to = cv_cursor_along(&outputs[0]->shape, ~(1u << axis));
    for (int64_t left = cv_shape_count(&from.shape); left > 0; left--) {
        for (int64_t i = 0; i < size; i++)
            offsets[i] = from.offset + i * stride;
        cv_rank_elements(x, attrs->largest, offsets, size);
        for (int64_t i = 0; i < attrs->k; i++) {
            int64_t target = to.offset + i * stride;
            cv_copy_elements(outputs[0], target, x, offsets[i], 1);
            cv_tensor_set_integer(outputs[1], target, (offsets[i] - from.offset) / stride);
        }
        cv_cursor_advance(&from);
        cv_cursor_advance(&to);
    }
    cv_free(offsets);
    return CONVOLT_OK;
}

static double arithmetic(const cv_node *node) {
    return (double)cv_shape_count(&node->inputs[0]->shape);
}

static int carries_axis(const cv_node *node, cv_axis_path path) {
    const cv_topk_attrs *attrs = node->attrs;
    return path.axis == attrs->axis ? CV_MIXED_AXIS : path.axis;
}

const cv_op cv_topk_op = {
    .name = "topk",
    .attrs_size = sizeof(cv_topk_attrs),
    .required_inputs = 1,
    .infer = infer,
    .carries_axis = carries_axis,
    .evaluate = evaluate,
    .arithmetic = arithmetic,
};

static cv_status lower(cv_builder *builder, const cv_node *node, cv_value **results) {
    cv_topk_attrs attrs = *(const cv_topk_attrs *)node->attrs;
    if (cv_node_input(node, 1))
        CV_TRY(cv_read_integer(node->inputs[1], &attrs.k));
    cv_value *both[2];
    cv_build_node(builder, &cv_topk_op, &attrs, node->inputs, 1, both, 2);
    for (int i = 0; i < 2 && i < node->output_count; i++)
        results[i] = both[i];
    return builder->status;
}

const cv_op cv_topk_by_op = {
    .name = "topk",
    .attrs_size = sizeof(cv_topk_attrs),
    .required_inputs = 1,
    .deciding_inputs = CV_INPUT_BIT(1),
    .lower = lower,
};
