/* Networks such as RepVGG and MobileOne add several convolutions of one input, and often its
 * BatchNorm too. Where one kernel covers the other, the sum is one convolution. */
#include <math.h>
#include <string.h>

#include "ops/conv.h"
#include "ops/plain.h"
#include "passes/rewrites.h"

/* `host` is a convolution that takes over `guest`, a convolution or a BatchNorm. */
typedef struct {
    cv_node *host;
    const cv_node *guest;
    int64_t channels;
    double sign;       /* of the guest */
    int64_t first_tap; /* the offset in one of the host's kernels at which the guest's starts */
    cv_tensor *weights, *bias; /* the sums */
} branches;

static const cv_conv_attrs *conv_of(const cv_node *node) {
    return node->attrs;
}

static bool has_sound_explicit_window(const cv_node *conv) {
    cv_window checked = conv_of(conv)->window;
    const cv_shape *weights = &conv->inputs[1]->shape;
    for (int axis = 0; axis < CV_MAX_SPATIAL && axis < weights->rank - 2; axis++)
        checked.kernel[axis] = weights->dims[2 + axis];
    return checked.auto_pad == CV_PAD_EXPLICIT && !conv_of(conv)->transposed &&
           cv_window_check(&checked, weights) == CONVOLT_OK;
}

/* Whether each tap of a kernel of shape `inner` reads what one of the host's taps does, for as many
 * outputs. Sets `first_tap`. */
static bool covers(branches *sum, const cv_window *window, const cv_shape *inner) {
    const cv_window *outer = &conv_of(sum->host)->window;
    const int64_t *sizes = sum->host->inputs[1]->shape.dims + 2;
    sum->first_tap = 0;
    for (int axis = 0; axis < inner->rank - 2; axis++) {
        int64_t size = inner->dims[2 + axis], dilation = outer->dilation[axis];
        int64_t before = outer->pad_begin[axis] - window->pad_begin[axis];
        int64_t after = outer->pad_end[axis] - window->pad_end[axis];
        if (window->stride[axis] != outer->stride[axis] ||
            (size > 1 && window->dilation[axis] != dilation) || before < 0 || after < 0 ||
            before % dilation != 0 || before + after != (sizes[axis] - size) * dilation)
            return false;
        sum->first_tap = sum->first_tap * sizes[axis] + before / dilation;
    }
    return true;
}

static bool can_take_conv(branches *sum) {
    const cv_value *outer = sum->host->inputs[1], *inner = sum->guest->inputs[1];
    const cv_conv_attrs *guest = conv_of(sum->guest);
    return has_sound_explicit_window(sum->guest) && guest->groups == conv_of(sum->host)->groups &&
           inner->type == outer->type && inner->shape.rank == outer->shape.rank &&
           inner->shape.dims[1] == outer->shape.dims[1] &&
           covers(sum, &guest->window, &inner->shape);
}

/* A BatchNorm is a kernel of one tap, from each channel to itself. */
static bool can_take_batch_norm(branches *sum) {
    const cv_shape *weights = &sum->host->inputs[1]->shape;
    cv_window window = cv_window_default();
    return weights->dims[1] * conv_of(sum->host)->groups == sum->channels &&
           covers(sum, &window, &(cv_shape){weights->rank, {1, 1, 1, 1, 1}});
}

static bool can_sum(branches *sum) {
    if (!sum->host || !sum->guest || cv_node_input(sum->host, 0) != cv_node_input(sum->guest, 0))
        return false;
    sum->channels = cv_rewritable_channels(sum->host);
    if (sum->channels == 0 || !has_sound_explicit_window(sum->host))
        return false;
    if (cv_rewritable_channels(sum->guest) == sum->channels)
        return can_take_conv(sum);
    return cv_is_constant_batch_norm(sum->guest, sum->channels) && can_take_batch_norm(sum);
}

/* False if the result is too large for some precision. */
static bool add_to(cv_tensor *tensor, int64_t index, double term) {
    double total = cv_tensor_real(tensor, index) + term;
    cv_tensor_set_real(tensor, index, total);
    return fabs(total) <= CV_LARGEST_HALF;
}

static bool add_conv(const branches *sum) {
    const cv_tensor *weights = sum->guest->inputs[1]->constant;
    const cv_value *bias = cv_node_input(sum->guest, 2);
    cv_cursor place = {.shape = weights->shape, .offset = sum->first_tap};
    cv_shape_strides(&sum->weights->shape, place.strides);
    bool fits = true;
    for (int64_t i = 0, count = cv_shape_count(&weights->shape); i < count;
         i++, cv_cursor_advance(&place))
        fits &= add_to(sum->weights, place.offset, sum->sign * cv_tensor_real(weights, i));
    for (int64_t c = 0; bias && c < sum->channels; c++)
        fits &= add_to(sum->bias, c, sum->sign * cv_tensor_real(bias->constant, c));
    return fits;
}

static bool add_batch_norm(const branches *sum) {
    int64_t strides[CV_MAX_RANK], group_size = sum->weights->shape.dims[1];
    cv_shape_strides(&sum->weights->shape, strides);
    bool fits = true;
    for (int64_t c = 0; c < sum->channels; c++) {
        cv_affine channel = cv_batch_norm_channel(sum->guest, c);
        int64_t tap = c * strides[0] + c % group_size * strides[1] + sum->first_tap;
        fits &= add_to(sum->weights, tap, sum->sign * channel.scale);
        fits &= add_to(sum->bias, c, sum->sign * channel.shift);
    }
    return fits;
}

/* The host then makes the result of `adder`, and so may take the next branch in its turn. */
static cv_status replace_sum(cv_graph *graph, branches *sum, cv_node *adder) {
    cv_node *host = sum->host;
    const cv_tensor *weights = host->inputs[1]->constant;
    const cv_value *bias = cv_node_input(host, 2);
    CV_TRY(cv_tensor_create(weights->type, &weights->shape, &sum->weights));
    CV_TRY(cv_tensor_create(weights->type, &(cv_shape){1, {sum->channels}}, &sum->bias));
    memcpy(sum->weights->data, weights->data, cv_tensor_bytes(weights));
    for (int64_t c = 0; c < sum->channels; c++)
        cv_tensor_set_real(sum->bias, c, bias ? cv_tensor_real(bias->constant, c) : 0);
    if (!(sum->guest->op == &cv_conv_op ? add_conv : add_batch_norm)(sum))
        return CONVOLT_OK;

    cv_value *inputs[] = {host->inputs[0], host->inputs[1], cv_graph_add_value(graph, NULL)};
    CV_TRY_ALLOC(inputs[2]);
    cv_value_set_constant(inputs[1], sum->weights);
    cv_value_set_constant(inputs[2], sum->bias);
    CV_TRY_ALLOC(host->inputs = cv_region_copy(&graph->region, inputs, sizeof inputs));
    host->input_count = host->own_input_count = CV_COUNT(inputs);
    host->outputs[0] = adder->outputs[0];
    host->outputs[0]->producer = host;
    cv_graph_remove_node(graph, adder);
    return CONVOLT_OK;
}

static cv_node *branch_of(const cv_node *adder, int side) {
    return cv_value_only_user(adder->inputs[side]) ? adder->inputs[side]->producer : NULL;
}

static cv_status sum_at(cv_graph *graph, cv_node *adder) {
    cv_function function = cv_function_of(adder->outputs[0]);
    int hosts = function == CV_FN_ADD ? 2 : function == CV_FN_SUB ? 1 : 0;
    for (int side = 0; side < hosts; side++) {
        branches sum = {branch_of(adder, side), branch_of(adder, !side),
                        .sign = function == CV_FN_SUB ? -1 : 1};
        if (!can_sum(&sum))
            continue;
        cv_status status = replace_sum(graph, &sum, adder);
        cv_tensor_release(sum.weights);
        cv_tensor_release(sum.bias);
        return status;
    }
    return CONVOLT_OK;
}

cv_status cv_sum_branches(cv_graph *graph) {
    for (cv_node *node = graph->first; node; node = node->next)
        CV_TRY(sum_at(graph, node));
    return cv_graph_tidy(graph);
}
