#include "ops/view.h"

#include "ops/checks.h"
#include "ops/plain.h"

static cv_status infer_reshape(cv_node *node) {
    const cv_reshape_attrs *attrs = node->attrs;
    const cv_value *x = node->inputs[0];
    CV_TRY(cv_set_output(node, 0, x->type, &attrs->shape));
    CV_REQUIRE(cv_shape_count(&attrs->shape) == cv_shape_count(&x->shape),
               "cannot reshape %s to %s", cv_shape_print(&x->shape).chars,
               cv_shape_print(&attrs->shape).chars);
    return CONVOLT_OK;
}

static cv_status evaluate_reshape(const cv_node *node, const cv_tensor *const *inputs,
                                  cv_tensor *const *outputs) {
    (void)node;
    cv_copy_elements(outputs[0], 0, inputs[0], 0, cv_shape_count(&outputs[0]->shape));
    return CONVOLT_OK;
}

const cv_op cv_reshape_op = {
    .name = "reshape",
    .attrs_size = sizeof(cv_reshape_attrs),
    .required_inputs = 1,
    .only_reshapes = true,
    .infer = infer_reshape,
    .evaluate = evaluate_reshape,
};

/* Whether a view with elements stays within one axis of its input. */
static bool stays_inside(const cv_view_attrs *view, int axis, int64_t size) {
    double least = (double)view->start[axis], most = least;
    for (int i = 0; i < view->shape.rank; i++) {
        if (view->source[i] == axis)
            *(view->step[i] < 0 ? &least : &most) +=
                (double)view->step[i] * (double)(view->shape.dims[i] - 1);
    }
    return least >= 0 && most < (double)size;
}

static cv_status infer_view(cv_node *node) {
    cv_view_attrs *view = node->attrs;
    const cv_value *x = node->inputs[0];
    CV_TRY(cv_set_output(node, 0, x->type, &view->shape));
    for (int i = 0; i < view->shape.rank; i++)
        CV_REQUIRE(!view->step[i] || (view->source[i] >= 0 && view->source[i] < x->shape.rank),
                   "axis %d of the view has no source", i);
    for (int axis = 0; axis < x->shape.rank && cv_shape_count(&view->shape) > 0; axis++)
        CV_REQUIRE(stays_inside(view, axis, x->shape.dims[axis]),
                   "a view of shape %s leaves axis %d of %s", cv_shape_print(&view->shape).chars,
                   axis, cv_shape_print(&x->shape).chars);
    return CONVOLT_OK;
}

static cv_status evaluate_view(const cv_node *node, const cv_tensor *const *inputs,
                               cv_tensor *const *outputs) {
    const cv_view_attrs *view = node->attrs;
    int64_t strides[CV_MAX_RANK];
    cv_shape_strides(&inputs[0]->shape, strides);
    cv_cursor source = {.shape = view->shape};
    for (int axis = 0; axis < inputs[0]->shape.rank; axis++)
        source.offset += view->start[axis] * strides[axis];
    for (int i = 0; i < view->shape.rank; i++)
        source.strides[i] = view->step[i] ? view->step[i] * strides[view->source[i]] : 0;
    for (int64_t i = 0, count = cv_shape_count(&view->shape); i < count; i++) {
        cv_copy_elements(outputs[0], i, inputs[0], source.offset, 1);
        cv_cursor_advance(&source);
    }
    return CONVOLT_OK;
}

static int carries_axis(const cv_node *node, cv_axis_path path) {
    const cv_view_attrs *view = node->attrs;
    int carried = CV_MIXED_AXIS, readers = 0;
    for (int i = 0; i < view->shape.rank; i++) {
        if (view->step[i] && view->source[i] == path.axis) {
            carried = view->step[i] == 1 ? i : CV_MIXED_AXIS;
            readers++;
        }
    }
    return readers == 1 && view->start[path.axis] == 0 ? carried : CV_MIXED_AXIS;
}

const cv_op cv_view_op = {
    .name = "view",
    .attrs_size = sizeof(cv_view_attrs),
    .required_inputs = 1,
    .infer = infer_view,
    .carries_axis = carries_axis,
    .evaluate = evaluate_view,
};

cv_layout cv_view_layout(const cv_node *node, const cv_layout *source) {
    const cv_view_attrs *view = node->attrs;
    const cv_value *input = node->inputs[0];
    cv_layout layout = {source->buffer, source->offset, {0}};
    for (int axis = 0; axis < input->shape.rank; axis++)
        layout.offset += view->start[axis] * source->strides[axis];
    for (int axis = 0; axis < view->shape.rank; axis++) {
        /* Along an axis of one element the step may be of any size. */
        int64_t step = view->shape.dims[axis] > 1 ? view->step[axis] : view->step[axis] != 0;
        layout.strides[axis] = step ? step * source->strides[view->source[axis]] : 0;
    }
    return layout;
}

cv_value *cv_build_reshape(cv_builder *builder, cv_value *x, const cv_shape *shape) {
    if (cv_shape_equal(&x->shape, shape))
        return x;
    return CV_BUILD(builder, &cv_reshape_op, &(cv_reshape_attrs){*shape}, x);
}

cv_view_attrs cv_view_of(const cv_shape *shape) {
    cv_view_attrs view = {.shape = *shape};
    for (int axis = 0; axis < shape->rank; axis++) {
        view.source[axis] = axis;
        view.step[axis] = 1;
    }
    return view;
}

cv_value *cv_build_view(cv_builder *builder, cv_value *x, const cv_view_attrs *view) {
    bool same = cv_shape_equal(&x->shape, &view->shape);
    for (int axis = 0; same && axis < view->shape.rank; axis++)
        same = view->start[axis] == 0 && (view->shape.dims[axis] == 1 ||
                                          (view->source[axis] == axis && view->step[axis] == 1));
    return same ? x : CV_BUILD(builder, &cv_view_op, view, x);
}

cv_value *cv_build_transpose(cv_builder *builder, cv_value *x, const int *permutation) {
    cv_view_attrs view = cv_view_of(&x->shape);
    for (int axis = 0; axis < x->shape.rank; axis++) {
        view.source[axis] = permutation[axis];
        view.shape.dims[axis] = x->shape.dims[permutation[axis]];
    }
    return cv_build_view(builder, x, &view);
}

cv_value *cv_build_slice(cv_builder *builder, cv_value *x, int axis, int64_t start, int64_t size) {
    cv_view_attrs view = cv_view_of(&x->shape);
    view.start[axis] = size ? start : 0;
    view.shape.dims[axis] = size;
    return cv_build_view(builder, x, &view);
}

cv_value *cv_build_broadcast(cv_builder *builder, cv_value *x, const cv_shape *shape) {
    cv_view_attrs view = {.shape = *shape};
    for (int from = 0, to = shape->rank - x->shape.rank; from < x->shape.rank; from++, to++) {
        view.source[to] = from;
        view.step[to] = x->shape.dims[from] == shape->dims[to];
    }
    return cv_build_view(builder, x, &view);
}

cv_value *cv_build_along_axis(cv_builder *builder, cv_value *vector, int axis, int rank) {
    cv_shape shape = {.rank = rank};
    for (int i = 0; i < rank; i++)
        shape.dims[i] = i == axis ? cv_shape_count(&vector->shape) : 1;
    return cv_build_reshape(builder, vector, &shape);
}
