#include "ops/gather.h"

#include <string.h>

#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/plain.h"
#include "ops/reduction.h"
#include "ops/view.h"

static cv_status infer(cv_node *node) {
    cv_gather_attrs *attrs = node->attrs;
    const cv_value *data = node->inputs[0], *indices = node->inputs[1];
    int rank = data->shape.rank;
    CV_TRY(cv_resolve_axis(attrs->axis, rank, &attrs->axis));
    CV_TRY(cv_require_index(indices, "the indices"));
    CV_TRY(cv_require_rank(indices, rank, rank, "the indices"));
    CV_TRY(cv_require_fit(indices, &attrs->shape, "the indices"));
    CV_TRY(cv_set_output(node, 0, data->type, &attrs->shape));
    for (int axis = 0; axis < rank; axis++)
        CV_REQUIRE(axis == attrs->axis || attrs->shape.dims[axis] <= data->shape.dims[axis],
                   "indices of shape %s reach beyond data of shape %s",
                   cv_shape_print(&attrs->shape).chars, cv_shape_print(&data->shape).chars);
    CV_REQUIRE(data->shape.dims[attrs->axis] > 0 || cv_shape_count(&attrs->shape) == 0,
               "cannot gather from an empty axis");
    return cv_check_indices(indices->constant, data->shape.dims[attrs->axis]);
}

static cv_status evaluate(const cv_node *node, const cv_tensor *const *inputs,
                          cv_tensor *const *outputs) {
    const cv_gather_attrs *attrs = node->attrs;
    const cv_tensor *data = inputs[0], *indices = inputs[1];
    cv_cursor in_indices = cv_cursor_broadcast(&indices->shape, &attrs->shape);
    cv_cursor in_data = {.shape = attrs->shape};
    cv_shape_strides(&data->shape, in_data.strides);
    int64_t stride = in_data.strides[attrs->axis];
    in_data.strides[attrs->axis] = 0;
    for (int64_t i = 0, count = cv_shape_count(&attrs->shape); i < count; i++) {
        int64_t index;
        CV_TRY(cv_resolve_index(cv_tensor_integer(indices, in_indices.offset),
                                data->shape.dims[attrs->axis], &index));
        cv_copy_elements(outputs[0], i, data, in_data.offset + index * stride, 1);
        cv_cursor_advance(&in_indices);
        cv_cursor_advance(&in_data);
    }
    return CONVOLT_OK;
}

static int carries_axis(const cv_node *node, cv_axis_path path) {
    const cv_gather_attrs *attrs = node->attrs;
    return path.input == 0 && path.axis == attrs->axis ? CV_MIXED_AXIS : path.axis;
}

const cv_op cv_gather_op = {
    .name = "gather",
    .attrs_size = sizeof(cv_gather_attrs),
    .required_inputs = 2,
    .infer = infer,
    .carries_axis = carries_axis,
    .evaluate = evaluate,
};

static cv_status lower_take(cv_builder *builder, const cv_node *node, cv_value **results) {
    const cv_take_attrs *attrs = node->attrs;
    cv_value *data = node->inputs[0], *indices = node->inputs[1], *taken;
    int rank = data->shape.rank, axis;
    CV_TRY(cv_resolve_axis(attrs->axis, rank, &axis));
    CV_TRY(cv_require_index(indices, "the indices"));
    cv_shape shape = {0};
    CV_TRY(cv_shape_append(&shape, &data->shape, 0, axis));
    CV_TRY(cv_shape_append(&shape, &indices->shape, 0, indices->shape.rank));
    CV_TRY(cv_shape_append(&shape, &data->shape, axis + 1, rank));

    int64_t count = cv_shape_count(&indices->shape), index;
    if (indices->constant && count == 1) {
        CV_TRY(cv_resolve_index(cv_tensor_integer(indices->constant, 0), data->shape.dims[axis],
                                &index));
        taken = cv_build_slice(builder, data, axis, index, 1);
    } else {
        cv_gather_attrs gather = {axis, data->shape};
        gather.shape.dims[axis] = count;
        taken = CV_BUILD(builder, &cv_gather_op, &gather, data,
                         cv_build_along_axis(builder, indices, axis, rank));
    }
    results[0] = cv_build_reshape(builder, taken, &shape);
    return builder->status;
}

const cv_op cv_take_op = {
    .name = "gather",
    .attrs_size = sizeof(cv_take_attrs),
    .required_inputs = 2,
    .lower = lower_take,
};

static cv_status lower_take_along(cv_builder *builder, const cv_node *node, cv_value **results) {
    const cv_take_attrs *attrs = node->attrs;
    cv_gather_attrs gather = {.shape = node->inputs[1]->shape};
    CV_TRY(cv_resolve_axis(attrs->axis, node->inputs[0]->shape.rank, &gather.axis));
    results[0] = CV_BUILD(builder, &cv_gather_op, &gather, node->inputs[0], node->inputs[1]);
    return builder->status;
}

const cv_op cv_take_along_op = {
    .name = "gather_elements",
    .attrs_size = sizeof(cv_take_attrs),
    .required_inputs = 2,
    .lower = lower_take_along,
};

cv_value *cv_build_offsets(cv_builder *builder, cv_value *indices, int64_t size, int64_t stride,
                           int64_t total) {
    cv_value *least = cv_build_scalar(builder, CV_INT64, (double)-size);
    cv_value *above = cv_build_binary(builder, CV_FN_LESS_EQUAL, least, indices);
    cv_value *below = cv_build_with_scalar(builder, CV_FN_LESS, indices, (double)size);
    cv_value *valid = cv_build_binary(builder, CV_FN_AND, above, below);
    cv_value *resolved = cv_build_with_scalar(builder, CV_FN_MOD, indices, (double)size);
    cv_value *offsets = cv_build_with_scalar(builder, CV_FN_MUL, resolved, (double)stride);
    return cv_build_where(builder, valid, offsets,
                          cv_build_scalar(builder, CV_INT64, (double)total));
}

cv_value *cv_build_positions(cv_builder *builder, cv_value *coordinates, const int64_t *dims) {
    int last = coordinates->shape.rank - 1;
    cv_shape addressed = {.rank = (int)coordinates->shape.dims[last]};
    coordinates = cv_build_cast(builder, coordinates, CV_INT64);
    if (addressed.rank == 1 || builder->status != CONVOLT_OK)
        return coordinates;
    if (addressed.rank == 0)
        return cv_build_reduce(builder, CV_REDUCE_SUM, coordinates, 1U << last);
    memcpy(addressed.dims, dims, (size_t)addressed.rank * sizeof *dims);
    int64_t strides[CV_MAX_RANK];
    cv_shape_strides(&addressed, strides);
    cv_value *sum = NULL;
    for (int i = 0; i < addressed.rank; i++) {
        cv_value *term = cv_build_offsets(builder, cv_build_slice(builder, coordinates, last, i, 1),
                                          dims[i], strides[i], cv_shape_count(&addressed));
        sum = sum ? cv_build_binary(builder, CV_FN_ADD, sum, term) : term;
    }
    return sum;
}

static cv_status lower_gather_nd(cv_builder *builder, const cv_node *node, cv_value **results) {
    const cv_gather_nd_attrs *attrs = node->attrs;
    cv_value *data = node->inputs[0], *coordinates = node->inputs[1];
    const cv_shape *from = &data->shape, *at = &coordinates->shape;
    CV_TRY(cv_require_index(coordinates, "the indices"));
    bool fits = attrs->batch_axes >= 0 && attrs->batch_axes < at->rank &&
                attrs->batch_axes + at->dims[at->rank - 1] <= from->rank;
    for (int axis = 0; fits && axis < attrs->batch_axes; axis++)
        fits = from->dims[axis] == at->dims[axis];
    CV_REQUIRE(fits, "indices of shape %s do not address data of shape %s",
               cv_shape_print(at).chars, cv_shape_print(from).chars);
    int first = (int)attrs->batch_axes, end = first + (int)at->dims[at->rank - 1];
    cv_shape shape = {0};
    CV_TRY(cv_shape_append(&shape, at, 0, at->rank - 1));
    CV_TRY(cv_shape_append(&shape, from, end, from->rank));

    int64_t batch = cv_shape_span(from, 0, first), width = cv_shape_span(from, end, from->rank);
    int64_t count = cv_shape_span(at, first, at->rank - 1);
    cv_value *positions = cv_build_positions(builder, coordinates, from->dims + first);
    positions = cv_build_reshape(builder, positions, CV_SHAPE(batch, count, 1));
    data = cv_build_reshape(builder, data, CV_SHAPE(batch, cv_shape_span(from, first, end), width));
    cv_gather_attrs gather = {1, *CV_SHAPE(batch, count, width)};
    results[0] = cv_build_reshape(
        builder, CV_BUILD(builder, &cv_gather_op, &gather, data, positions), &shape);
    return builder->status;
}

const cv_op cv_gather_nd_op = {
    .name = "gather_nd",
    .attrs_size = sizeof(cv_gather_nd_attrs),
    .required_inputs = 2,
    .lower = lower_gather_nd,
};
