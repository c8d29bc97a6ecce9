/* Numbers that rise evenly along each axis are described here as a layout: its offset is the first
 * number, and its strides are the steps. */
#include "ops/box.h"

#include "ops/concat.h"
#include "ops/plain.h"
#include "ops/view.h"

enum { LONGEST_TRACE = 8 };

/* Fits every `pitch`th element of a constant, from `first` on, seen as `shape`. */
static bool fit(const cv_tensor *tensor, const cv_shape *shape, int64_t first, int64_t pitch,
                cv_layout *ramp) {
    int64_t strides[CV_MAX_RANK], count = cv_shape_count(shape);
    for (int64_t i = 0; i < count; i++)
        if ((uint64_t)cv_tensor_integer(tensor, first + i * pitch) > CV_MAX_ELEMENTS)
            return false;
    cv_shape_strides(shape, strides);
    *ramp = (cv_layout){.offset = cv_tensor_integer(tensor, first)};
    cv_cursor expected = {.shape = *shape, .offset = ramp->offset};
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis] > 1)
            expected.strides[axis] = ramp->strides[axis] =
                cv_tensor_integer(tensor, first + strides[axis] * pitch) - ramp->offset;
    for (int64_t i = 0; i < count; i++, cv_cursor_advance(&expected))
        if (cv_tensor_integer(tensor, first + i * pitch) != expected.offset)
            return false;
    return true;
}

/* A large broadcast of a constant is not folded, so this follows views back to one. */
static bool trace(const cv_value *value, int depth, cv_layout *ramp) {
    if (value->constant)
        return fit(value->constant, &value->shape, 0, 1, ramp);
    const cv_node *node = value->producer;
    if (!node || (node->op != &cv_view_op && node->op != &cv_reshape_op) ||
        depth == LONGEST_TRACE || !trace(node->inputs[0], depth + 1, ramp))
        return false;
    if (node->op == &cv_reshape_op)
        return cv_layout_reshape(ramp, &node->inputs[0]->shape, &value->shape, ramp);
    *ramp = cv_view_layout(node, ramp);
    return true;
}

static bool trace_coordinate(const cv_value *coordinates, int index, cv_layout *ramp) {
    cv_shape one = coordinates->shape;
    int last = one.rank - 1;
    int64_t count = one.dims[last];
    one.dims[last] = 1;
    if (coordinates->constant)
        return fit(coordinates->constant, &one, index, count, ramp);
    const cv_node *node = coordinates->producer;
    if (node && node->op == &cv_concat_op && node->input_count == count)
        return cv_shape_equal(&node->inputs[index]->shape, &one) &&
               trace(node->inputs[index], 0, ramp);
    return count == 1 && trace(coordinates, 0, ramp);
}

/* The first axis from `axis` on that has several entries, or else the last. */
static int next_long_axis(const cv_shape *shape, int axis) {
    while (axis < shape->rank - 1 && shape->dims[axis] == 1)
        axis++;
    return axis;
}

bool cv_find_box(const cv_value *coordinates, const cv_shape *whole, cv_box *box) {
    const cv_shape *list = &coordinates->shape;
    int last = list->rank - 1, next = next_long_axis(list, 0);
    if (cv_shape_count(list) == 0)
        return false;
    *box = (cv_box){.shape = *whole};
    for (int index = 0; index < list->dims[last]; index++) {
        cv_layout ramp;
        if (!trace_coordinate(coordinates, index, &ramp))
            return false;
        bool counts = next < last && ramp.strides[next] == 1;
        for (int axis = 0; axis < last; axis++)
            if (list->dims[axis] > 1 && ramp.strides[axis] != (counts && axis == next))
                return false;
        box->start[index] = ramp.offset;
        box->shape.dims[index] = counts ? list->dims[next] : 1;
        if (box->start[index] + box->shape.dims[index] > whole->dims[index])
            return false;
        next = next_long_axis(list, next + counts);
    }
    return next == last;
}

cv_value *cv_build_paste(cv_builder *builder, cv_value *x, const cv_box *box, cv_value *part) {
    part = cv_build_reshape(builder, part, &box->shape);
    cv_view_attrs around = cv_view_of(&box->shape);
    for (int axis = 0; axis < box->shape.rank; axis++)
        around.start[axis] = box->start[axis];
    for (int axis = box->shape.rank - 1; axis >= 0; axis--) {
        int64_t start = box->start[axis], end = start + box->shape.dims[axis];
        int64_t size = around.shape.dims[axis] = x->shape.dims[axis];
        around.start[axis] = 0;
        if (end - start == size)
            continue;
        cv_value *line = cv_build_view(builder, x, &around);
        cv_value *before = cv_build_slice(builder, line, axis, 0, start);
        cv_value *after = cv_build_slice(builder, line, axis, end, size - end);
        part = CV_BUILD(builder, &cv_concat_op, &(cv_concat_attrs){axis}, before, part, after);
    }
    return part;
}
