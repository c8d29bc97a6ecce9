#include "ops/reduce.h"

#include "ops/checks.h"
#include "ops/plain.h"

static bool finds_position(cv_reduce_kind kind) {
    return kind == CV_REDUCE_ARGMAX || kind == CV_REDUCE_ARGMIN;
}

static bool accumulates(cv_reduce_kind kind) {
    return kind == CV_REDUCE_SUM || kind == CV_REDUCE_MEAN || kind == CV_REDUCE_PRODUCT;
}

static cv_status infer(cv_node *node) {
    const cv_reduce_attrs *attrs = node->attrs;
    const cv_value *x = node->inputs[0];
    cv_shape shape = x->shape;
    CV_REQUIRE(attrs->axes >> shape.rank == 0, "an axis is out of range for rank %d", shape.rank);
    if (accumulates(attrs->kind))
        CV_TRY(cv_require_number(x, "the input"));
    if (finds_position(attrs->kind))
        CV_REQUIRE(__builtin_popcount(attrs->axes) == 1 && shape.dims[__builtin_ctz(attrs->axes)],
                   "the position of an extreme needs one axis that is not empty");
    for (int axis = 0; axis < shape.rank; axis++)
        if (attrs->axes >> axis & 1)
            shape.dims[axis] = 1;
    return cv_set_output(node, 0, finds_position(attrs->kind) ? CV_INT64 : x->type, &shape);
}

/* The elements that give one result. */
typedef struct {
    const cv_tensor *x;
    int64_t start, count;
    cv_cursor cursor;
} slice;

static double accumulate_reals(cv_reduce_kind kind, slice *part) {
    double total = kind == CV_REDUCE_PRODUCT;
    for (int64_t i = 0; i < part->count; i++, cv_cursor_advance(&part->cursor)) {
        double value = cv_tensor_real(part->x, part->start + part->cursor.offset);
        total = kind == CV_REDUCE_PRODUCT ? total * value : total + value;
    }
    return kind == CV_REDUCE_MEAN ? total / (double)part->count : total;
}

static int64_t accumulate_integers(cv_reduce_kind kind, slice *part) {
    uint64_t total = kind == CV_REDUCE_PRODUCT;
    for (int64_t i = 0; i < part->count; i++, cv_cursor_advance(&part->cursor)) {
        uint64_t value = (uint64_t)cv_tensor_integer(part->x, part->start + part->cursor.offset);
        total = kind == CV_REDUCE_PRODUCT ? total * value : total + value;
    }
    return kind == CV_REDUCE_MEAN && part->count ? (int64_t)total / part->count : (int64_t)total;
}

static void store_extreme(const cv_reduce_attrs *attrs, slice *part, cv_tensor *y, int64_t index) {
    bool larger = attrs->kind == CV_REDUCE_MAX || attrs->kind == CV_REDUCE_ARGMAX;
    int64_t best = part->start, position = 0;
    for (int64_t i = 0; i < part->count; i++, cv_cursor_advance(&part->cursor)) {
        int64_t next = part->start + part->cursor.offset;
        if (attrs->last_index ? !cv_element_beats(part->x, best, next, larger)
                              : cv_element_beats(part->x, next, best, larger)) {
            best = next;
            position = i;
        }
    }
    if (finds_position(attrs->kind))
        cv_tensor_set_integer(y, index, position);
    else if (part->count)
        cv_copy_elements(y, index, part->x, best, 1);
    else
        cv_set_extreme(y, index, !larger);
}

static cv_status evaluate(const cv_node *node, const cv_tensor *const *inputs,
                          cv_tensor *const *outputs) {
    const cv_reduce_attrs *attrs = node->attrs;
    cv_tensor *y = outputs[0];
    cv_cursor kept = cv_cursor_along(&inputs[0]->shape, ~attrs->axes);
    slice part = {.x = inputs[0], .cursor = cv_cursor_along(&inputs[0]->shape, attrs->axes)};
    part.count = cv_shape_count(&part.cursor.shape);
    for (int64_t i = 0, count = cv_shape_count(&y->shape); i < count; i++) {
        part.start = kept.offset;
        if (!accumulates(attrs->kind))
            store_extreme(attrs, &part, y, i);
        else if (cv_type_is_float(y->type))
            cv_tensor_set_real(y, i, accumulate_reals(attrs->kind, &part));
        else
            cv_tensor_set_integer(y, i, accumulate_integers(attrs->kind, &part));
        cv_cursor_advance(&kept);
    }
    return CONVOLT_OK;
}

static double arithmetic(const cv_node *node) {
    return (double)cv_shape_count(&node->inputs[0]->shape);
}

static int carries_axis(const cv_node *node, cv_axis_path path) {
    const cv_reduce_attrs *attrs = node->attrs;
    return attrs->axes >> path.axis & 1 ? CV_MIXED_AXIS : path.axis;
}

const cv_op cv_reduce_op = {
    .name = "reduce",
    .attrs_size = sizeof(cv_reduce_attrs),
    .required_inputs = 1,
    .infer = infer,
    .carries_axis = carries_axis,
    .evaluate = evaluate,
    .arithmetic = arithmetic,
};
