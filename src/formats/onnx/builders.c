#include "formats/onnx/builders.h"

#include <string.h>
#include <strings.h>

#include "ops/activation.h"
#include "ops/batch_norm.h"
#include "ops/concat.h"
#include "ops/conv.h"
#include "ops/dropout.h"
#include "ops/einsum.h"
#include "ops/elementwise.h"
#include "ops/fold_blocks.h"
#include "ops/gather.h"
#include "ops/generate.h"
#include "ops/non_zero.h"
#include "ops/pool.h"
#include "ops/quantize.h"
#include "ops/reshape.h"
#include "ops/rnn.h"
#include "ops/scatter.h"
#include "ops/slice.h"
#include "ops/unique.h"
#include "ops/unpool.h"

/* Reads a list of one value for each spatial axis, or of two if there are `ends`. Every such list
 * of a node must agree on `rank`, which is 0 until one is found. */
static cv_status read_spatial(cv_onnx_node *node, const char *name, int *rank, int64_t *values,
                              int64_t *ends) {
    cv_integers list = cv_onnx_ints(node, name);
    int count = ends ? list.count / 2 : list.count;
    const int64_t *first = list.values;
    if (*rank && count == *rank + 2 && strcmp(name, "output_shape") == 0) {
        first += 2; /* some converters list the batch and the channels too */
        count -= 2;
    }
    if (list.count == 0)
        return node->status;
    if (count > CV_MAX_SPATIAL)
        return cv_fail(CONVOLT_UNSUPPORTED, "%d spatial axes", count);
    if ((*rank && *rank != count) || (ends && list.count % 2))
        return cv_fail(CONVOLT_INVALID_MODEL, "attribute %s has the wrong length", name);
    *rank = count;
    memcpy(values, first, (size_t)count * sizeof *values);
    if (ends)
        memcpy(ends, first + count, (size_t)count * sizeof *ends);
    return CONVOLT_OK;
}

static cv_status read_window(cv_onnx_node *node, cv_window *window, bool *states_kernel) {
    *window = cv_window_default();
    int *rank = &window->rank;
    CV_TRY(read_spatial(node, "kernel_shape", rank, window->kernel, NULL));
    *states_kernel = *rank > 0;
    CV_TRY(read_spatial(node, "strides", rank, window->stride, NULL));
    CV_TRY(read_spatial(node, "dilations", rank, window->dilation, NULL));
    CV_TRY(read_spatial(node, "pads", rank, window->pad_begin, window->pad_end));
    enum { VALID = CV_PAD_SAME_LOWER + 1 };
    int padding = cv_onnx_choice(node, "auto_pad", "NOTSET SAME_UPPER SAME_LOWER VALID", 0);
    window->auto_pad = padding == VALID ? CV_PAD_EXPLICIT : (cv_auto_pad)padding;
    for (int axis = 0; axis < *rank; axis++) {
        if (window->pad_begin[axis] < 0 || window->pad_end[axis] < 0)
            return cv_fail(CONVOLT_INVALID_MODEL, "attribute pads is negative");
        if (padding != CV_PAD_EXPLICIT)
            window->pad_begin[axis] = window->pad_end[axis] = 0;
    }
    return node->status;
}

cv_status cv_onnx_build_conv(cv_onnx_node *node) {
    cv_conv_attrs *attrs = node->attrs;
    int *rank = &attrs->window.rank;
    CV_TRY(read_window(node, &attrs->window, &attrs->states_kernel));
    if (attrs->transposed) {
        CV_TRY(read_spatial(node, "output_padding", rank, attrs->output_padding, NULL));
        CV_TRY(read_spatial(node, "output_shape", rank, attrs->output_size, NULL));
    }
    return cv_onnx_build(node);
}

cv_status cv_onnx_build_pool(cv_onnx_node *node) {
    cv_pool_attrs *attrs = node->attrs;
    bool states_kernel;
    CV_TRY(read_window(node, &attrs->window, &states_kernel));
    if (!states_kernel)
        return cv_fail(CONVOLT_INVALID_MODEL, "attribute kernel_shape is missing");
    if (node->output_count > 1)
        node->op = &cv_pool_with_positions_op;
    return cv_onnx_build(node);
}

cv_status cv_onnx_build_fold_blocks(cv_onnx_node *node) {
    cv_fold_blocks_attrs *attrs = node->attrs;
    bool states_kernel;
    CV_TRY(read_window(node, &attrs->window, &states_kernel));
    return cv_onnx_build(node);
}

static cv_status check_default_activations(cv_onnx_node *node, cv_cell cell) {
    const cv_bytes *attribute = cv_onnx_attribute_of(node, "activations", KIND_STRINGS);
    if (!attribute)
        return node->status;
    cv_bytes rest = *attribute;
    cv_field name;
    for (size_t i = 0; cv_proto_next(&rest, KIND_STRINGS + 1, &name); i++) {
        const char *usual = i % (cell == CV_LSTM ? 3 : 2) == 0 ? "Sigmoid" : "Tanh";
        if (name.bytes.size != strlen(usual) ||
            strncasecmp((const char *)name.bytes.at, usual, name.bytes.size) != 0)
            return cv_fail(CONVOLT_UNSUPPORTED, "activation %.*s in place of %s",
                           CV_BYTES_TEXT(name.bytes), usual);
    }
    return CONVOLT_OK;
}

/* Two directions become two nodes here, so that their weights are parted once and not per plan. */
static cv_status build_both_directions(cv_onnx_node *node) {
    cv_rnn_attrs *attrs = node->attrs;
    cv_value *inputs[2][CV_RNN_INPUTS], *outputs[2][3];
    for (int i = 0; i < CV_RNN_INPUTS; i++) {
        cv_value *halves[] = {node->inputs[i], node->inputs[i]};
        cv_split_attrs split = {attrs->batch_first && (i == CV_RNN_HIDDEN || i == CV_RNN_CELL)};
        if (node->inputs[i] && i != CV_RNN_X && i != CV_RNN_LENGTHS)
            cv_build_node(node->builder, &cv_split_op, &split, &node->inputs[i], 1, halves, 2);
        inputs[0][i] = halves[0];
        inputs[1][i] = halves[1];
    }
    for (int direction = 0; direction < 2; direction++) {
        attrs->recurrent.reverse = direction;
        cv_build_node(node->builder, &cv_rnn_op, attrs, inputs[direction], CV_RNN_INPUTS,
                      outputs[direction], node->output_count);
    }
    for (int i = 0; i < node->output_count; i++) {
        cv_concat_attrs join = {attrs->batch_first + (i == 0)};
        node->outputs[i] =
            CV_BUILD(node->builder, &cv_concat_op, &join, outputs[0][i], outputs[1][i]);
    }
    return node->builder->status;
}

cv_status cv_onnx_build_rnn(cv_onnx_node *node) {
    cv_rnn_attrs *attrs = node->attrs;
    enum { FORWARD, REVERSE, BOTH };
    int direction = cv_onnx_choice(node, "direction", "forward reverse bidirectional", FORWARD);
    CV_TRY(check_default_activations(node, attrs->recurrent.cell));
    attrs->recurrent.reverse = direction == REVERSE;
    return direction == BOTH ? build_both_directions(node) : cv_onnx_build(node);
}

cv_status cv_onnx_build_split(cv_onnx_node *node) {
    if (cv_onnx_int(node, "num_outputs", node->output_count) != node->output_count)
        return cv_fail(CONVOLT_INVALID_MODEL, "attribute num_outputs does not match its %d outputs",
                       node->output_count);
    return cv_onnx_build(node);
}

cv_status cv_onnx_build_constant(cv_onnx_node *node) {
    static const struct {
        const char *name;
        cv_onnx_kind kind;
    } forms[] = {
        {"value", KIND_TENSOR},  {"value_float", KIND_FLOAT}, {"value_floats", KIND_FLOATS},
        {"value_int", KIND_INT}, {"value_ints", KIND_INTS},
    };
    if (node->attribute_count == 0)
        return cv_fail(CONVOLT_INVALID_MODEL, "it has no value");
    for (int i = 0; i < CV_COUNT(forms) && !node->outputs[0]; i++)
        node->outputs[0] = cv_onnx_attribute_value(node, forms[i].name, forms[i].kind);
    return node->status;
}

cv_status cv_onnx_build_fill(cv_onnx_node *node) {
    if (!node->inputs[1])
        cv_onnx_set_input(node, 1, cv_build_scalar(node->builder, CV_FLOAT32, 0));
    return cv_onnx_build(node);
}

cv_status cv_onnx_build_identity(cv_onnx_node *node) {
    node->outputs[0] = node->inputs[0];
    return cv_onnx_require_inputs(node, 0, 1);
}

cv_status cv_onnx_build_dropout(cv_onnx_node *node) {
    cv_builder *builder = node->builder;
    cv_value *x = node->inputs[0], *ratio = node->inputs[1], *training = node->inputs[2];
    CV_TRY(cv_onnx_require_inputs(node, 0, 1));
    if (!cv_dropout_is_off(ratio, training)) {
        if (training->constant && (!ratio || ratio->constant))
            return cv_fail(CONVOLT_UNSUPPORTED, "training_mode");
        x = CV_BUILD(builder, &cv_dropout_op, NULL, x, ratio, training);
    }
    node->outputs[0] = x;
    if (node->output_count == 1)
        return builder->status;
    cv_value *shape =
        CV_BUILD(builder, &cv_shape_of_op, &(cv_shape_of_attrs){.end = CV_MAX_RANK}, x);
    cv_value *kept = cv_build_scalar(builder, CV_BOOL, 1);
    if (node->scope->opset < 10)
        kept = CV_BUILD(builder, &cv_cast_like_op, NULL, kept, x);
    node->outputs[1] = CV_BUILD(builder, &cv_fill_op, NULL, shape, kept);
    return builder->status;
}

cv_status cv_onnx_build_batch_norm(cv_onnx_node *node) {
    if (cv_onnx_int(node, "training_mode", 0))
        node->op = &cv_training_batch_norm_op;
    else if (node->output_count > 1)
        return cv_fail(CONVOLT_UNSUPPORTED, "outputs for training but no training_mode");
    return cv_onnx_build(node);
}

cv_status cv_onnx_build_upsample(cv_onnx_node *node) {
    if (node->scope->opset < 7 && !node->inputs[1]) {
        double scales[] = {1, 1, cv_onnx_float(node, "height_scale", 1),
                           cv_onnx_float(node, "width_scale", 1)};
        cv_onnx_set_input(node, 1, cv_build_blank(node->builder, CV_FLOAT32, CV_SHAPE(4)));
        CV_TRY(node->builder->status);
        cv_tensor_set_reals(node->inputs[1]->constant, 4, scales);
    }
    CV_TRY(cv_onnx_require_inputs(node, 0, 2));
    cv_onnx_set_input(node, 2, node->inputs[1]);
    node->inputs[1] = NULL;
    return cv_onnx_build(node);
}

cv_status cv_onnx_build_arg_extreme(cv_onnx_node *node) {
    int64_t axis = cv_onnx_int(node, "axis", 0);
    cv_onnx_set_input(node, 1, cv_build_integers(node->builder, &axis, 1));
    return cv_onnx_build(node);
}

cv_status cv_onnx_build_scatter(cv_onnx_node *node) {
    enum { MEAN = CV_SCATTER_MAX + 1 };
    int reduction = cv_onnx_choice(node, "reduction", "none add mul min max mean", 0);
    cv_scatter_attrs *attrs = node->attrs;
    attrs->mean = reduction == MEAN;
    attrs->kind = attrs->mean ? CV_SCATTER_ADD : (cv_scatter_kind)reduction;
    return cv_onnx_build(node);
}

cv_status cv_onnx_build_einsum(cv_onnx_node *node) {
    const cv_bytes *attribute = cv_onnx_attribute_of(node, "equation", KIND_STRING);
    CV_TRY(node->status);
    if (!attribute)
        return cv_fail(CONVOLT_INVALID_MODEL, "attribute equation is missing");
    cv_bytes text = cv_proto_find(*attribute, KIND_STRING + 1).bytes;
    CV_TRY(cv_onnx_require_inputs(node, 0, node->input_count));
    CV_TRY(cv_einsum_parse((const char *)text.at, text.size, node->input_count, node->attrs));
    return cv_onnx_build(node);
}

cv_status cv_onnx_build_gelu(cv_onnx_node *node) {
    cv_elementwise_attrs *attrs = node->attrs;
    attrs->function =
        cv_onnx_choice(node, "approximate", "none tanh", 0) ? CV_FN_GELU_TANH : CV_FN_GELU;
    return cv_onnx_build(node);
}

cv_status cv_onnx_build_mod(cv_onnx_node *node) {
    cv_elementwise_attrs *attrs = node->attrs;
    attrs->function = cv_onnx_int(node, "fmod", 0) ? CV_FN_FMOD : CV_FN_MOD;
    return cv_onnx_build_elementwise(node);
}

static cv_value *aligned(cv_builder *builder, cv_value *x, cv_value *other, int64_t axis) {
    return CV_BUILD(builder, &cv_align_op, &(cv_align_attrs){axis}, x, other);
}

/* Before opset 7, an attribute says where the second operand's axes stand among the first's. */
static cv_status take_operands(cv_onnx_node *node) {
    cv_function function = ((const cv_elementwise_attrs *)node->attrs)->function;
    CV_TRY(cv_onnx_require_inputs(node, 0, cv_function_arity(function)));
    if (node->scope->opset < 7 && cv_function_arity(function) == 2 &&
        (function == CV_FN_PRELU || cv_onnx_has(node, "axis")))
        node->inputs[1] =
            aligned(node->builder, node->inputs[1], node->inputs[0], cv_onnx_int(node, "axis", 1));
    return CONVOLT_OK;
}

cv_status cv_onnx_build_elementwise(cv_onnx_node *node) {
    CV_TRY(take_operands(node));
    return cv_onnx_build(node);
}

cv_status cv_onnx_build_swapped(cv_onnx_node *node) {
    CV_TRY(take_operands(node));
    node->outputs[0] =
        CV_BUILD(node->builder, node->op, node->attrs, node->inputs[1], node->inputs[0]);
    return node->builder->status;
}

cv_status cv_onnx_build_chain(cv_onnx_node *node) {
    CV_TRY(cv_onnx_require_inputs(node, 0, node->input_count));
    CV_TRY(cv_onnx_build_identity(node));
    for (int i = 1; i < node->input_count; i++)
        node->outputs[0] =
            CV_BUILD(node->builder, node->op, node->attrs, node->outputs[0], node->inputs[i]);
    return node->builder->status;
}

cv_status cv_onnx_build_variadic(cv_onnx_node *node) {
    CV_TRY(cv_onnx_require_inputs(node, 0, node->input_count));
    return cv_onnx_build(node);
}

static cv_status cast_to_float8(cv_onnx_node *node, bool saturates) {
    cv_quantize_attrs attrs = {
        .output_type = CV_FLOAT8, .division_type = CV_FLOAT32, .saturates = saturates};
    node->outputs[0] = CV_BUILD(node->builder, &cv_quantize_op, &attrs, node->inputs[0],
                                cv_build_scalar(node->builder, CV_FLOAT32, 1));
    return node->builder->status;
}

cv_status cv_onnx_build_cast_like(cv_onnx_node *node) {
    bool saturates = cv_onnx_int(node, "saturate", 1);
    CV_TRY(cv_onnx_require_inputs(node, 0, 2));
    return node->inputs[1]->type == CV_FLOAT8 ? cast_to_float8(node, saturates)
                                              : cv_onnx_build(node);
}

cv_status cv_onnx_build_cast(cv_onnx_node *node) {
    cv_type type;
    CV_TRY(cv_onnx_require_inputs(node, 0, 1));
    if (!cv_onnx_attribute_of(node, "to", KIND_INT))
        return node->status ? node->status
                            : cv_fail(CONVOLT_INVALID_MODEL, "attribute to is missing");
    CV_TRY(cv_onnx_type(cv_onnx_int(node, "to", 0), &type));
    bool saturates = cv_onnx_int(node, "saturate", 1);
    if (type == CV_FLOAT8)
        return cast_to_float8(node, saturates);
    node->outputs[0] = cv_build_cast(node->builder, node->inputs[0], type);
    if (cv_onnx_held_type(type) != type)
        node->outputs[0] = cv_build_cast(node->builder, node->outputs[0], cv_onnx_held_type(type));
    return node->builder->status;
}

cv_value *cv_onnx_with_number(cv_builder *builder, cv_function function, cv_value *x,
                              double number) {
    cv_value *scalar = cv_build_scalar(builder, CV_FLOAT64, number);
    return cv_build_binary(builder, function, x,
                           CV_BUILD(builder, &cv_cast_like_op, NULL, scalar, x));
}

cv_value *cv_onnx_pick(cv_builder *builder, cv_value *x, int64_t axis, int64_t position) {
    return CV_BUILD(builder, &cv_take_op, &(cv_take_attrs){axis}, x,
                    cv_build_scalar(builder, CV_INT64, (double)position));
}

cv_status cv_onnx_build_image_scaler(cv_onnx_node *node) {
    cv_builder *builder = node->builder;
    CV_TRY(cv_onnx_require_inputs(node, 0, 1));
    cv_value *y =
        cv_onnx_with_number(builder, CV_FN_MUL, node->inputs[0], cv_onnx_float(node, "scale", 1));
    cv_value *bias = cv_onnx_attribute_value(node, "bias", KIND_FLOATS);
    if (bias && cv_shape_count(&bias->shape) > 0) {
        bias = aligned(builder, CV_BUILD(builder, &cv_cast_like_op, NULL, bias, node->inputs[0]),
                       node->inputs[0], 1);
        y = cv_build_binary(builder, CV_FN_ADD, y, bias);
    }
    node->outputs[0] = y;
    return builder->status;
}

cv_status cv_onnx_build_fourier(cv_onnx_node *node) {
    int64_t axis = cv_onnx_int(node, "axis", 1);
    cv_onnx_set_input(node, 2, cv_build_integers(node->builder, &axis, 1));
    return cv_onnx_build(node);
}

cv_status cv_onnx_build_compress(cv_onnx_node *node) {
    cv_builder *builder = node->builder;
    CV_TRY(cv_onnx_require_inputs(node, 0, 2));
    cv_value *x = node->inputs[0], *vector = cv_build_integers(builder, (int64_t[]){-1}, 1);
    cv_value *condition = CV_BUILD(builder, &cv_reshape_to_op, NULL, node->inputs[1], vector);
    cv_value *kept =
        cv_onnx_pick(builder, CV_BUILD(builder, &cv_non_zero_op, NULL, condition), 0, 0);
    if (!cv_onnx_has(node, "axis"))
        x = CV_BUILD(builder, &cv_reshape_to_op, NULL, x, vector);
    node->outputs[0] =
        CV_BUILD(builder, &cv_take_op, &(cv_take_attrs){cv_onnx_int(node, "axis", 0)}, x, kept);
    return builder->status;
}

cv_status cv_onnx_build_unique(cv_onnx_node *node) {
    cv_unique_attrs *attrs = node->attrs;
    attrs->flattens = !cv_onnx_has(node, "axis");
    attrs->axis = cv_onnx_int(node, "axis", 0);
    return cv_onnx_build(node);
}
