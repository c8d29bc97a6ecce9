/* Operators that join, pad, generate, or read and write by index. */
#include "formats/mnn/importer.h"
#include "ops/concat.h"
#include "ops/gather.h"
#include "ops/generate.h"
#include "ops/pad.h"
#include "ops/rearrange.h"
#include "ops/reshape.h"
#include "ops/scatter.h"

enum { AXIS_TABLE = 4, BINARY_TABLE = 6 };

cv_value *cv_mnn_concat(cv_mnn_op *op) {
    cv_concat_attrs attrs = {cv_flat_int(op->params, 0, 0)};
    cv_value *grouped = attrs.axis == 1 ? cv_mnn_rejoin_groups(op) : NULL;
    if (grouped)
        return grouped;
    return cv_build_list(op->builder, &cv_concat_op, &attrs, op->inputs, op->input_count);
}

cv_value *cv_mnn_pack(cv_mnn_op *op) {
    enum { AXIS = 1 };
    cv_value *axis = cv_mnn_axis(op, AXIS);
    for (int i = 0; i < op->input_count; i++)
        op->inputs[i] = CV_BUILD(op->builder, &cv_unsqueeze_op, NULL, op->inputs[i], axis);
    cv_concat_attrs attrs = {cv_flat_int(op->params, AXIS, 0)};
    return cv_build_list(op->builder, &cv_concat_op, &attrs, op->inputs, op->input_count);
}

cv_value *cv_mnn_pad(cv_mnn_op *op) {
    static const cv_pad_mode modes[] = {CV_PAD_CONSTANT, CV_PAD_REFLECT, CV_PAD_SYMMETRIC,
                                        CV_PAD_EDGE};
    int mode = cv_flat_byte(op->params, 0, 0);
    if (mode >= CV_COUNT(modes))
        return cv_mnn_refuse(op, "mode %d is not supported", mode);
    cv_builder *builder = op->builder;
    cv_value *pairs = cv_mnn_reshape_to(builder, op->inputs[1], CV_SHAPE(-1, 2));
    cv_value *sides = CV_BUILD(builder, &cv_transpose_op, &(cv_transpose_attrs){{0}}, pairs);
    cv_value *amounts = cv_mnn_reshape_to(builder, sides, CV_SHAPE(-1));
    cv_pad_by_attrs attrs = {modes[mode]};
    return CV_BUILD(builder, &cv_pad_by_op, &attrs, op->inputs[0], amounts, op->inputs[2]);
}

typedef struct {
    const cv_op *kind;
} gather_attrs;

/* Inputs: data, indices and the axis. */
static cv_status lower_gather(cv_builder *builder, const cv_node *node, cv_value **results) {
    const gather_attrs *attrs = node->attrs;
    cv_take_attrs take = {0};
    CV_TRY(cv_read_integer(node->inputs[2], &take.axis));
    results[0] = cv_build_list(builder, attrs->kind, &take, node->inputs, 2);
    return CONVOLT_OK;
}

static const cv_op gather_op = {
    .name = "gather",
    .attrs_size = sizeof(gather_attrs),
    .required_inputs = 3,
    .deciding_inputs = CV_INPUT_BIT(2),
    .lower = lower_gather,
};

/* The variant is true for GatherElements. */
cv_value *cv_mnn_gather(cv_mnn_op *op) {
    if (op->params_kind == AXIS_TABLE)
        op->inputs[2] = cv_mnn_axis(op, 0);
    else if (!op->inputs[2])
        op->inputs[2] = cv_build_scalar(op->builder, CV_INT32, 0);
    gather_attrs attrs = {op->variant ? &cv_take_along_op : &cv_take_op};
    return cv_build_list(op->builder, &gather_op, &attrs, op->inputs, 3);
}

cv_value *cv_mnn_gather_nd(cv_mnn_op *op) {
    cv_gather_nd_attrs attrs = {op->params_kind == AXIS_TABLE ? cv_flat_int(op->params, 0, 0) : 0};
    return cv_build_list(op->builder, &cv_gather_nd_op, &attrs, op->inputs, 2);
}

cv_value *cv_mnn_scatter_nd(cv_mnn_op *op) {
    enum { REPLACE = -1, ADD, MUL = 2, MIN = 8, MAX };
    cv_scatter_attrs attrs = {0};
    int code = op->params_kind == BINARY_TABLE ? cv_flat_int(op->params, 0, 0) : REPLACE;
    switch (code) {
    case REPLACE: attrs.kind = CV_SCATTER_REPLACE; break;
    case ADD: attrs.kind = CV_SCATTER_ADD; break;
    case MUL: attrs.kind = CV_SCATTER_MUL; break;
    case MIN: attrs.kind = CV_SCATTER_MIN; break;
    case MAX: attrs.kind = CV_SCATTER_MAX; break;
    default: return cv_mnn_refuse(op, "operation %d is not supported", code);
    }
    op->output_tags[0] = op->input_tags[1];
    cv_value *data = op->inputs[3];
    if (!data) {
        cv_value *zero = cv_build_scalar(op->builder, op->output_tags->type, 0);
        data = CV_BUILD(op->builder, &cv_fill_op, NULL, op->inputs[2], zero);
    }
    return CV_BUILD(op->builder, &cv_scatter_nd_op, &attrs, data, op->inputs[0], op->inputs[1]);
}

cv_value *cv_mnn_fill(cv_mnn_op *op) {
    op->output_tags[0] = op->input_tags[1];
    return cv_build_list(op->builder, &cv_fill_op, NULL, op->inputs, 2);
}

cv_value *cv_mnn_range(cv_mnn_op *op) {
    return cv_build_list(op->builder, &cv_range_op, NULL, op->inputs, 3);
}

cv_value *cv_mnn_tile(cv_mnn_op *op) {
    return cv_build_list(op->builder, &cv_tile_op, NULL, op->inputs, 2);
}

cv_value *cv_mnn_broadcast(cv_mnn_op *op) {
    return cv_build_list(op->builder, &cv_expand_op, NULL, op->inputs, 2);
}
