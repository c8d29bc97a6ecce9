#include "ops/reshape.h"

#include "ops/checks.h"
#include "ops/view.h"

static cv_status lower_reshape(cv_builder *builder, const cv_node *node, cv_value **results) {
    const cv_reshape_to_attrs *attrs = node->attrs;
    cv_value *x = node->inputs[0];
    cv_shape wanted;
    CV_TRY(cv_read_dims(node->inputs[1], &wanted));
    cv_shape shape = wanted;
    int free_axis = -1;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (shape.dims[axis] == -1 && free_axis < 0) {
            free_axis = axis;
            shape.dims[axis] = 1;
        } else if (shape.dims[axis] == 0 && !attrs->allow_zero) {
            shape.dims[axis] = axis < x->shape.rank ? x->shape.dims[axis] : -1;
        }
    }
    int64_t count = cv_shape_count(&x->shape);
    int64_t fixed = cv_shape_check(&shape) == CONVOLT_OK ? cv_shape_count(&shape) : -1;
    CV_REQUIRE(free_axis < 0 ? fixed == count : fixed > 0 && count % fixed == 0,
               "cannot reshape %s to %s", cv_shape_print(&x->shape).chars,
               cv_shape_print(&wanted).chars);
    if (free_axis >= 0)
        shape.dims[free_axis] = count / fixed;
    results[0] = cv_build_reshape(builder, x, &shape);
    return builder->status;
}

const cv_op cv_reshape_to_op = {
    .name = "reshape",
    .attrs_size = sizeof(cv_reshape_to_attrs),
    .required_inputs = 2,
    .deciding_inputs = CV_INPUT_BIT(1),
    .sizing_inputs = CV_INPUT_BIT(1),
    .lower = lower_reshape,
};

static cv_status lower_flatten(cv_builder *builder, const cv_node *node, cv_value **results) {
    const cv_flatten_attrs *attrs = node->attrs;
    cv_value *x = node->inputs[0];
    int rank = x->shape.rank, axis = rank;
    if (attrs->axis != rank)
        CV_TRY(cv_resolve_axis(attrs->axis, rank, &axis));
    results[0] = cv_build_reshape(
        builder, x,
        CV_SHAPE(cv_shape_span(&x->shape, 0, axis), cv_shape_span(&x->shape, axis, rank)));
    return builder->status;
}

const cv_op cv_flatten_op = {
    .name = "flatten",
    .attrs_size = sizeof(cv_flatten_attrs),
    .required_inputs = 1,
    .lower = lower_flatten,
};

static cv_status lower_squeeze(cv_builder *builder, const cv_node *node, cv_value **results) {
    cv_value *x = node->inputs[0];
    cv_integers axes;
    unsigned listed;
    CV_TRY(cv_read_integers(cv_node_input(node, 1), &axes));
    CV_TRY(cv_resolve_axes(&axes, x->shape.rank, &listed));
    cv_shape shape = {0};
    for (int axis = 0; axis < x->shape.rank; axis++) {
        int64_t size = x->shape.dims[axis];
        bool dropped = cv_node_input(node, 1) ? listed >> axis & 1 : size == 1;
        CV_REQUIRE(!dropped || size == 1, "cannot squeeze axis %d of %s", axis,
                   cv_shape_print(&x->shape).chars);
        if (!dropped)
            shape.dims[shape.rank++] = size;
    }
    results[0] = cv_build_reshape(builder, x, &shape);
    return builder->status;
}

const cv_op cv_squeeze_op = {
    .name = "squeeze",
    .required_inputs = 1,
    .deciding_inputs = CV_INPUT_BIT(1),
    .lower = lower_squeeze,
};

static cv_status lower_unsqueeze(cv_builder *builder, const cv_node *node, cv_value **results) {
    cv_value *x = node->inputs[0];
    cv_integers axes;
    unsigned added;
    CV_TRY(cv_read_integers(node->inputs[1], &axes));
    cv_shape shape = {.rank = x->shape.rank + axes.count};
    CV_TRY(cv_resolve_axes(&axes, shape.rank, &added));
    for (int axis = 0, source = 0; axis < shape.rank; axis++)
        shape.dims[axis] = added >> axis & 1 ? 1 : x->shape.dims[source++];
    results[0] = cv_build_reshape(builder, x, &shape);
    return builder->status;
}

const cv_op cv_unsqueeze_op = {
    .name = "unsqueeze",
    .required_inputs = 2,
    .deciding_inputs = CV_INPUT_BIT(1),
    .lower = lower_unsqueeze,
};

static cv_status lower_align(cv_builder *builder, const cv_node *node, cv_value **results) {
    const cv_align_attrs *attrs = node->attrs;
    cv_shape shape = node->inputs[0]->shape;
    int rank = node->inputs[1]->shape.rank, axis = rank;
    if (cv_shape_count(&shape) != 1)
        CV_TRY(cv_resolve_axis(attrs->axis, rank, &axis));
    bool misfits =
        shape.rank == 1 && axis < rank && shape.dims[0] != node->inputs[1]->shape.dims[axis];
    while (!misfits && shape.rank < rank - axis)
        shape.dims[shape.rank++] = 1;
    results[0] = cv_build_reshape(builder, node->inputs[0], &shape);
    return builder->status;
}

const cv_op cv_align_op = {
    .name = "align",
    .attrs_size = sizeof(cv_align_attrs),
    .required_inputs = 2,
    .shape_only_inputs = CV_INPUT_BIT(1),
    .lower = lower_align,
};
