#include "ops/pad.h"

#include <math.h>

#include "base/numbers.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/plain.h"
#include "ops/view.h"

static int64_t wrap(int64_t position, int64_t period) {
    return (position % period + period) % period;
}

int64_t cv_pad_source(cv_pad_mode mode, int64_t position, int64_t size) {
    if (position >= 0 && position < size)
        return position;
    switch (mode) {
    case CV_PAD_EDGE: return position < 0 ? 0 : size - 1;
    case CV_PAD_WRAP: return wrap(position, size);
    case CV_PAD_REFLECT:
        position = wrap(position, cv_max(2 * size - 2, 1));
        return position < size ? position : 2 * size - 2 - position;
    case CV_PAD_SYMMETRIC:
        position = wrap(position, 2 * size);
        return position < size ? position : 2 * size - 1 - position;
    default: return -1;
    }
}

static cv_status infer(cv_node *node) {
    const cv_pad_attrs *attrs = node->attrs;
    const cv_value *x = node->inputs[0];
    CV_TRY(cv_require_type(cv_node_input(node, 1), x->type, "the fill value"));
    CV_TRY(cv_require_count(cv_node_input(node, 1), 1, "the fill value"));
    cv_shape shape = x->shape;
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t begin = attrs->begin[axis], end = attrs->end[axis];
        CV_REQUIRE(cv_min(begin, end) >= 0 && cv_max(begin, end) <= CV_MAX_ELEMENTS,
                   "the padding of axis %d is out of range", axis);
        CV_REQUIRE(attrs->mode == CV_PAD_CONSTANT || shape.dims[axis] > 0 || begin + end == 0,
                   "axis %d is empty, and has nothing to repeat", axis);
        shape.dims[axis] += begin + end;
    }
    return cv_set_output(node, 0, x->type, &shape);
}

/* The input element that an output position reads, or -1. */
static int64_t source_index(const cv_pad_attrs *attrs, const cv_shape *input,
                            const int64_t *position) {
    int64_t index = 0;
    for (int axis = 0; axis < input->rank; axis++) {
        int64_t size = input->dims[axis];
        int64_t cell = cv_pad_source(attrs->mode, position[axis] - attrs->begin[axis], size);
        if (cell < 0)
            return -1;
        index = index * size + cell;
    }
    return index;
}

static cv_status evaluate(const cv_node *node, const cv_tensor *const *inputs,
                          cv_tensor *const *outputs) {
    const cv_pad_attrs *attrs = node->attrs;
    cv_tensor *y = outputs[0];
    cv_cursor cursor = {.shape = y->shape};
    for (int64_t i = 0, count = cv_shape_count(&y->shape); i < count; i++) {
        int64_t source = source_index(attrs, &inputs[0]->shape, cursor.position);
        if (source >= 0)
            cv_copy_elements(y, i, inputs[0], source, 1);
        else if (cv_node_input(node, 1))
            cv_copy_elements(y, i, inputs[1], 0, 1);
        else
            cv_tensor_set_real(y, i, attrs->value);
        cv_cursor_advance(&cursor);
    }
    return CONVOLT_OK;
}

static int carries_axis(const cv_node *node, cv_axis_path path) {
    const cv_pad_attrs *attrs = node->attrs;
    return path.input > 0 || attrs->begin[path.axis] || attrs->end[path.axis] ? CV_MIXED_AXIS
                                                                              : path.axis;
}

const cv_op cv_pad_op = {
    .name = "pad",
    .attrs_size = sizeof(cv_pad_attrs),
    .required_inputs = 1,
    .infer = infer,
    .carries_axis = carries_axis,
    .evaluate = evaluate,
};

/* Spreads the amounts over every axis. They may be negative. */
static cv_status read_amounts(const cv_node *node, cv_pad_attrs *pad) {
    int rank = node->inputs[0]->shape.rank;
    cv_integers amounts, axes = cv_first_axes(rank);
    CV_TRY(cv_read_integers(node->inputs[1], &amounts));
    if (cv_node_input(node, 3))
        CV_TRY(cv_read_integers(node->inputs[3], &axes));
    CV_TRY(cv_resolve_axes(&axes, rank, NULL));
    CV_REQUIRE(amounts.count == 2 * axes.count, "%d amounts do not pad both ends of %d axes",
               amounts.count, axes.count);
    for (int i = 0; i < amounts.count; i++) {
        int64_t amount = amounts.values[i];
        CV_REQUIRE(amount >= -CV_MAX_ELEMENTS && amount <= CV_MAX_ELEMENTS,
                   "padding %" PRId64 " is out of range", amount);
        (i < axes.count ? pad->begin : pad->end)[axes.values[i % axes.count]] = amount;
    }
    return CONVOLT_OK;
}

/* Moves the negative amounts of an axis into `crop`. Cropping past the input eats the padding. */
static cv_status take_crop(cv_pad_attrs *pad, cv_view_attrs *crop, int axis) {
    int64_t size = crop->shape.dims[axis], begin = pad->begin[axis], end = pad->end[axis];
    int64_t total = begin + size + end;
    CV_REQUIRE(total >= 0, "the padding crops more than the %" PRId64 " cells of axis %d", size,
               axis);
    int64_t kept = cv_max(size + cv_min(begin, 0) + cv_min(end, 0), 0);
    crop->start[axis] = kept ? cv_max(-begin, 0) : 0;
    crop->shape.dims[axis] = kept;
    pad->begin[axis] = cv_min(cv_max(begin, 0), total);
    pad->end[axis] = total - kept - pad->begin[axis];
    return CONVOLT_OK;
}

static bool is_exact_double(const cv_value *fill) {
    return fill->constant &&
           (cv_type_is_float(fill->type) || fabs(cv_tensor_real(fill->constant, 0)) < 0x1p53);
}

static cv_status lower(cv_builder *builder, const cv_node *node, cv_value **results) {
    const cv_pad_by_attrs *attrs = node->attrs;
    cv_value *x = node->inputs[0];
    cv_pad_attrs pad = {.mode = attrs->mode};
    CV_TRY(read_amounts(node, &pad));
    cv_view_attrs crop = cv_view_of(&x->shape);
    bool grows = false;
    for (int axis = 0; axis < x->shape.rank; axis++) {
        CV_TRY(take_crop(&pad, &crop, axis));
        grows |= pad.begin[axis] + pad.end[axis] > 0;
    }
    results[0] = cv_build_view(builder, x, &crop);
    if (!grows)
        return builder->status;

    cv_value *fill = pad.mode == CV_PAD_CONSTANT ? cv_node_input(node, 2) : NULL;
    if (fill && cv_shape_count(&fill->shape) == 0)
        fill = NULL;
    CV_TRY(cv_require_count(fill, 1, "the fill value"));
    if (fill)
        fill = cv_build_cast(builder, fill, x->type);
    if (fill && is_exact_double(fill)) {
        pad.value = cv_tensor_real(fill->constant, 0);
        fill = NULL;
    }
    results[0] =
        cv_build_list(builder, &cv_pad_op, &pad, (cv_value *[]){results[0], fill}, fill ? 2 : 1);
    return builder->status;
}

const cv_op cv_pad_by_op = {
    .name = "pad",
    .attrs_size = sizeof(cv_pad_by_attrs),
    .required_inputs = 2,
    .deciding_inputs = CV_INPUT_BIT(1) | CV_INPUT_BIT(3),
    .lower = lower,
};

static cv_status lower_centre(cv_builder *builder, const cv_node *node, cv_value **results) {
    const cv_shape *shape = &node->inputs[0]->shape;
    cv_integers axes = ((const cv_centre_attrs *)node->attrs)->axes, sizes;
    if (axes.count == 0)
        axes = cv_first_axes(shape->rank);
    CV_TRY(cv_resolve_axes(&axes, shape->rank, NULL));
    CV_TRY(cv_require_count(node->inputs[1], axes.count, "the sizes"));
    CV_TRY(cv_read_integers(node->inputs[1], &sizes));
    int64_t amounts[2 * CV_MAX_RANK] = {0};
    for (int i = 0; i < axes.count; i++) {
        CV_TRY(cv_shape_check(CV_SHAPE(sizes.values[i])));
        int64_t axis = axes.values[i], growth = sizes.values[i] - shape->dims[axis];
        amounts[axis] = growth / 2;
        amounts[shape->rank + axis] = growth - growth / 2;
    }
    results[0] = CV_BUILD(builder, &cv_pad_by_op, NULL, node->inputs[0],
                          cv_build_integers(builder, amounts, 2 * shape->rank));
    return builder->status;
}

const cv_op cv_centre_op = {
    .name = "centre",
    .attrs_size = sizeof(cv_centre_attrs),
    .required_inputs = 2,
    .deciding_inputs = CV_INPUT_BIT(1),
    .sizing_inputs = CV_INPUT_BIT(1),
    .lower = lower_centre,
};

cv_value *cv_build_lengthened(cv_builder *builder, cv_value *x, int axis, int64_t size,
                              double fill) {
    cv_pad_attrs pad = {.value = fill};
    pad.end[axis] = size - x->shape.dims[axis];
    return pad.end[axis] > 0 ? CV_BUILD(builder, &cv_pad_op, &pad, x) : x;
}
