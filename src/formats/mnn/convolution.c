/* Convolutions: ordinary, depthwise, transposed, and the int8 kinds. */
#include <string.h>

#include "formats/mnn/importer.h"
#include "ops/checks.h"
#include "ops/concat.h"
#include "ops/conv.h"
#include "ops/elementwise.h"
#include "ops/quantize.h"

enum { CONV_COMMON };
/* Of each pair, the width comes first. */
enum { PADS = 0, KERNELS = 2, STRIDES = 4, DILATIONS = 6, PAD_MODE = 8, GROUPS, FILTERS };
enum { RELU = 12, RELU6, EACH_PAD, OUTPUT_PADS, HAS_OUTPUT_SHAPE };

static cv_status read_attrs(const cv_mnn_op *op, cv_flat_table common, cv_conv_attrs *attrs) {
    cv_integers pads, extra;
    CV_TRY(cv_mnn_read_integers(common, EACH_PAD, &pads));
    CV_TRY(cv_mnn_read_integers(common, OUTPUT_PADS, &extra));
    if (pads.count != 0 && pads.count != 4)
        return cv_fail(CONVOLT_UNSUPPORTED, "a list of %d pads is not supported", pads.count);
    int mode = cv_flat_byte(common, PAD_MODE, CV_MNN_EXPLICIT);
    *attrs = (cv_conv_attrs){.window = cv_window_default()};
    attrs->window.auto_pad = mode == CV_MNN_SAME ? CV_PAD_SAME_UPPER : CV_PAD_EXPLICIT;
    attrs->transposed = op->variant & CV_MNN_TRANSPOSED;
    attrs->groups = cv_flat_int(common, op->variant & CV_MNN_DEPTHWISE ? FILTERS : GROUPS, 1);
    for (int axis = 0, field = 1; axis < 2; axis++, field--) {
        cv_window *window = &attrs->window;
        window->kernel[axis] = cv_flat_int(common, KERNELS + field, 1);
        window->stride[axis] = cv_flat_int(common, STRIDES + field, 1);
        window->dilation[axis] = cv_flat_int(common, DILATIONS + field, 1);
        if (mode == CV_MNN_SAME)
            continue;
        int64_t both = cv_flat_int(common, PADS + field, 0);
        window->pad_begin[axis] = pads.count ? pads.values[axis] : both;
        window->pad_end[axis] = pads.count ? pads.values[2 + axis] : both;
        if (mode == CV_MNN_VALID && !attrs->transposed)
            window->pad_end[axis] = -window->pad_begin[axis];
        attrs->output_padding[axis] = attrs->transposed ? extra.values[axis] : 0;
    }
    return CONVOLT_OK;
}

/* The file gives the count of filters and of weights, from which the count of inputs follows. */
static cv_status shape_weights(const cv_conv_attrs *attrs, int64_t filters, cv_tensor *weights) {
    int64_t count = weights->shape.dims[0], groups = attrs->groups;
    int64_t height = attrs->window.kernel[0], width = attrs->window.kernel[1];
    if (count == 0)
        return cv_fail(CONVOLT_INVALID_MODEL, "it has no weights, as in MNN's benchmark files");
    if (filters < 1 || groups < 1 || height < 1 || width < 1 || filters % groups ||
        count % cv_size_product(filters, height * width))
        return cv_fail(CONVOLT_INVALID_MODEL, "%" PRId64 " weights do not fit its sizes", count);
    int64_t inputs = count / (filters * height * width);
    weights->shape = attrs->transposed ? *CV_SHAPE(inputs * groups, filters / groups, height, width)
                                       : *CV_SHAPE(filters, inputs, height, width);
    return CONVOLT_OK;
}

static cv_status build_weights(cv_mnn_op *op, const cv_conv_attrs *attrs, int64_t filters,
                               cv_value **inputs) {
    bool rounds =
        op->input_rounding.scale > 0 && op->output_rounding.scale > 0 && !attrs->transposed;
    cv_mnn_filters read = {0};
    cv_status status = op->variant & CV_MNN_INT8 ? cv_mnn_read_int8_weights(op, &read)
                                                 : cv_mnn_read_weights(op, rounds, &read);
    if (status == CONVOLT_OK)
        status = shape_weights(attrs, filters, read.weights);
    if (status == CONVOLT_OK) {
        inputs[1] = cv_build_constant(op->builder, read.weights);
        inputs[2] = read.bias->shape.dims[0] ? cv_build_constant(op->builder, read.bias) : NULL;
    }
    if (status == CONVOLT_OK && read.scales) {
        cv_quantize_attrs by_filter = {.axis = 0, .output_type = CV_FLOAT32};
        inputs[1] = CV_BUILD(op->builder, &cv_dequantize_op, &by_filter, inputs[1],
                             cv_build_constant(op->builder, read.scales));
        inputs[0] = op->rounded_input = cv_mnn_round(op->builder, inputs[0], op->input_rounding);
    }
    cv_tensor_release(read.weights);
    cv_tensor_release(read.scales);
    cv_tensor_release(read.bias);
    return status;
}

typedef struct {
    cv_conv_attrs conv;
    bool depthwise;
} late_attrs;

/* Inputs: x, weights, an optional bias, and an optional output shape as (N, H, W, C). */
static cv_status lower_late(cv_builder *builder, const cv_node *node, cv_value **results) {
    const late_attrs *late = node->attrs;
    cv_conv_attrs attrs = late->conv;
    cv_value *x = node->inputs[0], *weights = node->inputs[1];
    CV_TRY(cv_require_rank(x, 4, 4, "the input"));
    CV_TRY(cv_require_rank(weights, 4, 4, "the weights"));
    if (late->depthwise) {
        attrs.groups = x->shape.dims[1];
        const int64_t *dims = weights->shape.dims;
        weights = cv_mnn_reshape_to(builder, weights, CV_SHAPE(attrs.groups, 1, dims[2], dims[3]));
    }
    cv_integers wanted;
    CV_TRY(cv_read_integers(node->inputs[3], &wanted));
    for (int axis = 0; axis < 2 && wanted.values[1] > 0 && wanted.values[2] > 0; axis++) {
        if (attrs.window.pad_begin[axis] || attrs.window.pad_end[axis])
            return cv_fail(CONVOLT_UNSUPPORTED, "an output shape beside pads is not supported");
        attrs.window.auto_pad = CV_PAD_SAME_UPPER;
        attrs.output_size[axis] = wanted.values[1 + axis];
    }
    results[0] = CV_BUILD(builder, &cv_conv_op, &attrs, x, weights, node->inputs[2]);
    return CONVOLT_OK;
}

static const cv_op late_conv_op = {
    .name = "conv",
    .attrs_size = sizeof(late_attrs),
    .required_inputs = 2,
    .deciding_inputs = CV_INPUT_BIT(3),
    .lower = lower_late,
};

static cv_value *activate(cv_mnn_op *op, cv_flat_table common, cv_value *x) {
    bool relu = cv_flat_byte(common, RELU, 0), relu6 = cv_flat_byte(common, RELU6, 0);
    if (op->variant & CV_MNN_INT8) /* its scales make 6 the top of the range */
        relu |= relu6, relu6 = false;
    if (relu6)
        return cv_build_with_parameters(op->builder, CV_FN_CLAMP, x, 0, 6);
    return relu ? cv_build_unary(op->builder, CV_FN_RELU, x) : x;
}

cv_value *cv_mnn_convolution(cv_mnn_op *op) {
    cv_flat_table common = cv_flat_child(op->params, CONV_COMMON);
    late_attrs attrs = {.depthwise = op->variant & CV_MNN_DEPTHWISE};
    CV_MNN_TRY(op, cv_mnn_check_channels_first(op));
    CV_MNN_TRY(op, read_attrs(op, common, &attrs.conv));

    if (op->variant & CV_MNN_INT8)
        op->input_rounding = op->output_rounding = CV_MNN_WHOLE_BYTES;
    cv_value *inputs[4] = {0};
    int count = op->input_count;
    if (attrs.conv.transposed && count > 1 && cv_flat_byte(common, HAS_OUTPUT_SHAPE, 0))
        inputs[3] = op->inputs[--count];
    for (int i = 0; i < count && i < 3; i++)
        inputs[i] = op->inputs[i];
    if (count == 1)
        CV_MNN_TRY(op, build_weights(op, &attrs.conv, cv_flat_int(common, FILTERS, 0), inputs));
    cv_value *sums = op->input_count == 1
                         ? cv_build_list(op->builder, &cv_conv_op, &attrs.conv, inputs, 3)
                         : cv_build_list(op->builder, &late_conv_op, &attrs, inputs, 4);
    sums = activate(op, common, sums);
    return op->rounded_input ? cv_mnn_round(op->builder, sums, op->output_rounding) : sums;
}

/* The convolution that makes `value`, directly or through one function. */
static const cv_node *find_conv(const cv_value *value) {
    const cv_node *node = value->producer;
    if (node && node->op == &cv_elementwise_op && node->input_count == 1)
        node = node->inputs[0]->producer;
    return node && node->op == &cv_conv_op && node->inputs[2] ? node : NULL;
}

static bool same_step(const cv_node *a, const cv_node *b) {
    if (a->op != b->op || a->op != &cv_elementwise_op)
        return a->op == b->op;
    const cv_elementwise_attrs *first = a->attrs, *second = b->attrs;
    return first->function == second->function && first->function != CV_FN_CAST &&
           first->alpha == second->alpha && first->beta == second->beta;
}

static bool same_conv(const cv_node *a, const cv_node *b) {
    const cv_conv_attrs *first = a->attrs, *second = b->attrs;
    return first->groups == 1 && second->groups == 1 && first->transposed == second->transposed &&
           first->window.auto_pad == second->window.auto_pad &&
           memcmp(&first->window, &second->window, offsetof(cv_window, auto_pad)) == 0 &&
           memcmp(first->output_padding, second->output_padding, sizeof first->output_padding) ==
               0 &&
           cv_shape_equal(&a->inputs[1]->shape, &b->inputs[1]->shape);
}

/* The split whose pieces, in order, go through like convolutions to the operator's inputs. */
static const cv_node *find_split(const cv_mnn_op *op) {
    const cv_node *first = find_conv(op->inputs[0]);
    const cv_node *split = first ? first->inputs[0]->producer : NULL;
    if (!split || split->op != &cv_mnn_split_op || split->output_count != op->input_count ||
        ((const cv_mnn_split_attrs *)split->attrs)->axis != 1)
        return NULL;
    for (int i = 0; i < op->input_count; i++) {
        const cv_node *conv = find_conv(op->inputs[i]);
        if (!conv || conv->inputs[0] != split->outputs[i] || !same_conv(conv, first) ||
            !same_step(op->inputs[i]->producer, op->inputs[0]->producer))
            return NULL;
    }
    return split;
}

static cv_value *stack_operands(cv_mnn_op *op, int input) {
    size_t count = (size_t)op->input_count;
    cv_value **parts = cv_region_alloc(&op->builder->graph->region, count, sizeof(cv_value *));
    if (!parts)
        return cv_build_failure(op->builder, CONVOLT_OUT_OF_MEMORY);
    for (size_t i = 0; i < count; i++)
        parts[i] = find_conv(op->inputs[i])->inputs[input];
    return cv_build_list(op->builder, &cv_concat_op, &(cv_concat_attrs){0}, parts, op->input_count);
}

cv_value *cv_mnn_rejoin_groups(cv_mnn_op *op) {
    const cv_node *split = find_split(op), *last = op->inputs[0]->producer;
    if (!split)
        return NULL;
    cv_conv_attrs attrs = *(const cv_conv_attrs *)find_conv(op->inputs[0])->attrs;
    attrs.groups = op->input_count;
    cv_value *weights = stack_operands(op, 1), *bias = stack_operands(op, 2);
    cv_value *sums = CV_BUILD(op->builder, &cv_conv_op, &attrs, split->inputs[0], weights, bias);
    return last->op == &cv_conv_op ? sums : CV_BUILD(op->builder, last->op, last->attrs, sums);
}
