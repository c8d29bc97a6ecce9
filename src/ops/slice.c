#include "ops/slice.h"

#include "base/numbers.h"
#include "ops/checks.h"
#include "ops/view.h"

static int64_t clamp_position(int64_t position, int64_t size, int64_t least, int64_t most) {
    return cv_min(cv_max(position < 0 ? position + size : position, least), most);
}

static void slice_axis(cv_view_attrs *view, int axis, int64_t start, int64_t end, int64_t step) {
    int64_t size = view->shape.dims[axis], backward = step < 0;
    step = cv_min(cv_max(step, -size - 1), size + 1);
    start = clamp_position(start, size, 0, size - backward);
    end = clamp_position(end, size, -backward, size - backward);
    int64_t count = backward ? cv_ceil_div(cv_max(start - end, 0), -step)
                             : cv_ceil_div(cv_max(end - start, 0), step);
    view->shape.dims[axis] = count;
    view->start[axis] = count > 0 ? start : 0;
    view->step[axis] = count > 1 ? step : 1;
}

static cv_status lower_slice(cv_builder *builder, const cv_node *node, cv_value **results) {
    cv_value *x = node->inputs[0];
    cv_integers starts, ends, axes, steps;
    CV_TRY(cv_read_integers(node->inputs[1], &starts));
    CV_TRY(cv_read_integers(node->inputs[2], &ends));
    CV_TRY(cv_read_integers(cv_node_input(node, 3), &axes));
    CV_TRY(cv_read_integers(cv_node_input(node, 4), &steps));
    if (axes.count == 0)
        axes = cv_first_axes(starts.count);
    CV_REQUIRE(ends.count == starts.count && axes.count == starts.count &&
                   (steps.count == 0 || steps.count == starts.count),
               "starts, ends, axes and steps differ in length");
    CV_TRY(cv_resolve_axes(&axes, x->shape.rank, NULL));
    cv_view_attrs view = cv_view_of(&x->shape);
    for (int i = 0; i < axes.count; i++) {
        int64_t step = steps.count ? steps.values[i] : 1;
        CV_REQUIRE(step != 0, "a step is 0");
        slice_axis(&view, (int)axes.values[i], starts.values[i], ends.values[i], step);
    }
    results[0] = cv_build_view(builder, x, &view);
    return builder->status;
}

const cv_op cv_slice_op = {
    .name = "slice",
    .required_inputs = 3,
    .deciding_inputs = CV_INPUT_BIT(1) | CV_INPUT_BIT(2) | CV_INPUT_BIT(3) | CV_INPUT_BIT(4),
    .sizing_inputs = CV_INPUT_BIT(2),
    .lower = lower_slice,
};

static cv_status lower_split(cv_builder *builder, const cv_node *node, cv_value **results) {
    const cv_split_attrs *attrs = node->attrs;
    cv_value *x = node->inputs[0];
    const cv_value *sizes = cv_node_input(node, 1);
    if (sizes && cv_shape_count(&sizes->shape) == 0)
        sizes = NULL;
    int axis;
    CV_TRY(cv_resolve_axis(attrs->axis, x->shape.rank, &axis));
    CV_TRY(cv_require_index(sizes, "the sizes"));
    CV_TRY(cv_require_count(sizes, node->output_count, "the sizes"));
    int64_t total = x->shape.dims[axis], left = total;
    for (int i = 0; i < node->output_count; i++) {
        int64_t size = sizes ? cv_tensor_integer(sizes->constant, i)
                             : cv_min(cv_ceil_div(total, node->output_count), left);
        CV_REQUIRE(size >= 0 && (i == node->output_count - 1 ? size == left : size <= left),
                   "the sizes do not add up to %" PRId64 ", that of axis %d", total, axis);
        results[i] = cv_build_slice(builder, x, axis, total - left, size);
        left -= size;
    }
    return builder->status;
}

const cv_op cv_split_op = {
    .name = "split",
    .attrs_size = sizeof(cv_split_attrs),
    .required_inputs = 1,
    .deciding_inputs = CV_INPUT_BIT(1),
    .sizing_inputs = CV_INPUT_BIT(1),
    .lower = lower_split,
};
