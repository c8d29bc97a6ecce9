/* Operators that change a shape or a layout, or report one. */
#include "base/numbers.h"
#include "formats/mnn/importer.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/generate.h"
#include "ops/rearrange.h"
#include "ops/reshape.h"
#include "ops/view.h"

enum { OP_DEFAULT_LAYOUT = 6 };

cv_status cv_mnn_check_channels_first(const cv_mnn_op *op) {
    if (op->input_tags[0].layout == CV_MNN_NHWC)
        return cv_fail(CONVOLT_UNSUPPORTED, "a channels-last input is not supported");
    return CONVOLT_OK;
}

cv_value *cv_mnn_identity(cv_mnn_op *op) {
    for (int i = 0; i < cv_min(op->input_count, op->output_count); i++) {
        op->outputs[i] = op->inputs[i];
        op->output_tags[i] = op->input_tags[i];
    }
    return op->inputs[0];
}

cv_value *cv_mnn_change_layout(cv_builder *builder, cv_value *x, cv_mnn_layout from,
                               cv_mnn_layout to) {
    if ((from == CV_MNN_NHWC) == (to == CV_MNN_NHWC))
        return x;
    return to == CV_MNN_NHWC ? cv_build_move_axis(builder, x, 1, -1)
                             : cv_build_move_axis(builder, x, -1, 1);
}

cv_value *cv_mnn_reshape_to(cv_builder *builder, cv_value *x, const cv_shape *shape) {
    cv_value *dims = cv_build_integers(builder, shape->dims, shape->rank);
    return CV_BUILD(builder, &cv_reshape_to_op, &(cv_reshape_to_attrs){true}, x, dims);
}

cv_value *cv_mnn_convert(cv_mnn_op *op) {
    cv_mnn_layout *layout = &op->output_tags->layout;
    CV_MNN_TRY(op, cv_mnn_read_layout(cv_flat_byte(op->params, 1, 0), layout));
    return cv_mnn_change_layout(op->builder, op->inputs[0], op->input_tags[0].layout, *layout);
}

cv_value *cv_mnn_reshape(cv_mnn_op *op) {
    enum { DIMS, ORDER };
    cv_builder *builder = op->builder;
    cv_mnn_layout layout = op->input_tags[0].layout, order = layout;
    if (layout == CV_MNN_PACKED && cv_flat_byte(op->params, ORDER, 0) == CV_MNN_NHWC)
        order = CV_MNN_NHWC;
    cv_value *target = op->inputs[1];
    cv_reshape_to_attrs attrs = {.allow_zero = target && op->input_tags[1].layout == CV_MNN_NHWC};
    if (!target) {
        cv_integers dims;
        CV_MNN_TRY(op, cv_mnn_read_integers(op->params, DIMS, &dims));
        for (int axis = 1; order != layout && axis + 1 < dims.count; axis++) {
            int64_t channels = dims.values[axis];
            dims.values[axis] = dims.values[axis + 1];
            dims.values[axis + 1] = channels;
        }
        target = cv_build_integers(builder, dims.values, dims.count);
    }
    cv_value *x = cv_mnn_change_layout(builder, op->inputs[0], layout, order);
    x = CV_BUILD(builder, &cv_reshape_to_op, &attrs, x, target);
    return cv_mnn_change_layout(builder, x, order, layout);
}

typedef struct {
    int64_t first, last;
} merge_attrs;

static cv_status lower_merge(cv_builder *builder, const cv_node *node, cv_value **results) {
    const merge_attrs *attrs = node->attrs;
    const cv_shape *in = &node->inputs[0]->shape;
    int first, last;
    CV_TRY(cv_resolve_axis(attrs->first, in->rank, &first));
    CV_TRY(cv_resolve_axis(attrs->last, in->rank, &last));
    CV_REQUIRE(first <= last, "axis %d comes after axis %d", first, last);
    cv_shape shape = *in;
    shape.rank = first + 1;
    shape.dims[first] = cv_shape_span(in, first, last + 1);
    CV_TRY(cv_shape_append(&shape, in, last + 1, in->rank));
    results[0] = cv_build_reshape(builder, node->inputs[0], &shape);
    return CONVOLT_OK;
}

static const cv_op merge_op = {
    .name = "flatten",
    .attrs_size = sizeof(merge_attrs),
    .required_inputs = 1,
    .lower = lower_merge,
};

cv_value *cv_mnn_flatten(cv_mnn_op *op) {
    merge_attrs attrs = {cv_flat_int(op->params, 0, 0), cv_flat_int(op->params, 1, 0)};
    if (attrs.last != 0)
        return CV_BUILD(op->builder, &merge_op, &attrs, op->inputs[0]);
    return CV_BUILD(op->builder, &cv_flatten_op, &(cv_flatten_attrs){attrs.first}, op->inputs[0]);
}

/* The variant is true for Unsqueeze. */
cv_value *cv_mnn_squeeze(cv_mnn_op *op) {
    cv_value *axes = cv_mnn_integers(op, 0);
    const cv_op *kind = op->variant ? &cv_unsqueeze_op : &cv_squeeze_op;
    axes = axes ? axes : op->inputs[1];
    if (!op->variant && axes && axes->constant && cv_shape_count(&axes->shape) == 0)
        axes = NULL; /* to MNN an empty list is no list */
    return CV_BUILD(op->builder, kind, NULL, op->inputs[0], axes);
}

cv_value *cv_mnn_expand_dims(cv_mnn_op *op) {
    enum { AXIS = 2 };
    cv_value *axis = op->inputs[1] ? op->inputs[1] : cv_mnn_axis(op, AXIS);
    return CV_BUILD(op->builder, &cv_unsqueeze_op, NULL, op->inputs[0], axis);
}

cv_value *cv_mnn_permute(cv_mnn_op *op) {
    cv_transpose_attrs attrs = {0};
    CV_MNN_TRY(op, cv_mnn_read_integers(op->params, 0, &attrs.permutation));
    return CV_BUILD(op->builder, &cv_transpose_op, &attrs, op->inputs[0]);
}

static cv_status lower_transpose(cv_builder *builder, const cv_node *node, cv_value **results) {
    cv_transpose_attrs attrs = {0};
    CV_TRY(cv_read_integers(node->inputs[1], &attrs.permutation));
    results[0] = CV_BUILD(builder, &cv_transpose_op, &attrs, node->inputs[0]);
    return CONVOLT_OK;
}

static const cv_op transpose_op = {
    .name = "transpose",
    .required_inputs = 2,
    .deciding_inputs = CV_INPUT_BIT(1),
    .lower = lower_transpose,
};

cv_value *cv_mnn_transpose(cv_mnn_op *op) {
    return cv_build_list(op->builder, &transpose_op, NULL, op->inputs, 2);
}

/* The variant is true for DepthToSpace. */
cv_value *cv_mnn_blocks(cv_mnn_op *op) {
    cv_block_attrs attrs = {cv_flat_int(op->params, 0, 0), cv_flat_byte(op->params, 1, 0)};
    cv_mnn_layout layout = op->input_tags[0].layout;
    cv_value *x = cv_mnn_change_layout(op->builder, op->inputs[0], layout, CV_MNN_NCHW);
    x = CV_BUILD(op->builder, op->variant ? &cv_depth_to_space_op : &cv_space_to_depth_op, &attrs,
                 x);
    return cv_mnn_change_layout(op->builder, x, CV_MNN_NCHW, layout);
}

static cv_value *report(cv_mnn_op *op, cv_value *integers) {
    op->output_tags->type = CV_INT32;
    int layout = cv_flat_byte(op->table, OP_DEFAULT_LAYOUT, CV_MNN_NHWC);
    CV_MNN_TRY(op, cv_mnn_read_layout(layout, &op->output_tags->layout));
    return cv_build_cast(op->builder, integers, CV_INT32);
}

cv_value *cv_mnn_shape(cv_mnn_op *op) {
    enum { HAS_START, START, HAS_END, END };
    cv_shape_of_attrs attrs = {
        cv_flat_byte(op->params, HAS_START, 0) ? cv_flat_int(op->params, START, 0) : 0,
        cv_flat_byte(op->params, HAS_END, 0) ? cv_flat_int(op->params, END, 0) : CV_MAX_RANK,
    };
    cv_value *x = op->inputs[0];
    if (op->input_tags[0].layout == CV_MNN_PACKED &&
        cv_flat_byte(op->table, OP_DEFAULT_LAYOUT, CV_MNN_NHWC) == CV_MNN_NHWC)
        x = cv_build_move_axis(op->builder, x, 1, -1);
    return report(op, CV_BUILD(op->builder, &cv_shape_of_op, &attrs, x));
}

cv_value *cv_mnn_size(cv_mnn_op *op) {
    return report(op, CV_BUILD(op->builder, &cv_size_of_op, NULL, op->inputs[0]));
}

cv_value *cv_mnn_rank(cv_mnn_op *op) {
    cv_shape_of_attrs attrs = {0, CV_MAX_RANK};
    cv_value *dims = CV_BUILD(op->builder, &cv_shape_of_op, &attrs, op->inputs[0]);
    return report(op, CV_BUILD(op->builder, &cv_size_of_op, NULL, dims));
}
