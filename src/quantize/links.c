/* What the nodes between layers do, and where each channel goes through them. */
#include "ops/activation.h"
#include "ops/concat.h"
#include "ops/interpolate.h"
#include "ops/pad.h"
#include "ops/pool.h"
#include "ops/rearrange.h"
#include "ops/reduction.h"
#include "ops/reshape.h"
#include "ops/slice.h"
#include "passes/rewrites.h"
#include "quantize/network.h"

static bool is_known(const cv_network *network, const cv_value *value) {
    return value && cv_signal_of(network, value)->known;
}

static cv_role elementwise_role(const cv_network *network, const cv_node *node) {
    cv_function function = cv_function_of(node->outputs[0]);
    int variables = 0;
    for (int i = 0; i < node->input_count; i++) {
        if (node->inputs[i] && !node->inputs[i]->constant && !is_known(network, node->inputs[i]))
            return CV_ROLE_OTHER;
        variables += is_known(network, node->inputs[i]);
    }
    if (variables == 1)
        return function == CV_FN_RELU || function == CV_FN_LEAKY_RELU ||
                       (function == CV_FN_PRELU && node->inputs[1]->constant)
                   ? CV_ROLE_RECTIFIER
                   : CV_ROLE_ACTIVATION;
    if (function == CV_FN_ADD)
        return CV_ROLE_SUM;
    return function == CV_FN_MUL &&
                   !cv_shape_equal(&node->inputs[0]->shape, &node->inputs[1]->shape)
               ? CV_ROLE_GATE
               : CV_ROLE_OTHER;
}

static bool is_mean_of_pixels(const cv_node *node) {
    const cv_reduction_attrs *attrs = node->attrs;
    const cv_value *list = cv_node_input(node, 1);
    int rank = node->inputs[0]->shape.rank;
    cv_integers axes;
    unsigned mask;
    return attrs->kind == CV_REDUCE_MEAN && attrs->form == CV_PLAIN_REDUCTION && list &&
           list->constant && cv_read_integers(list, &axes) == CONVOLT_OK &&
           cv_resolve_axes(&axes, rank, &mask) == CONVOLT_OK && mask == cv_axis_range(2, rank);
}

static bool pads_with_zeros(const cv_node *node) {
    const cv_value *fill = cv_node_input(node, 2);
    return !fill || (fill->constant && cv_shape_count(&fill->shape) == 1 &&
                     cv_tensor_real(fill->constant, 0) == 0);
}

static bool is_reshape(const cv_op *op) {
    return op == &cv_reshape_to_op || op == &cv_flatten_op || op == &cv_squeeze_op ||
           op == &cv_unsqueeze_op;
}

/* Such a node keeps channels apart, if it keeps their number and the batch's. */
static bool works_within_channels(const cv_op *op) {
    return is_reshape(op) || op == &cv_pool_op || op == &cv_global_pool_op ||
           op == &cv_reduction_op || op == &cv_interpolate_op || op == &cv_pad_by_op;
}

static cv_role role_of(const cv_network *network, const cv_node *node) {
    const cv_op *op = node->op;
    for (int i = 0; i < node->output_count; i++)
        if (!is_known(network, node->outputs[i]))
            return CV_ROLE_OTHER;
    if (cv_function_of(node->outputs[0]) != CV_FN_INPUT || op == &cv_clip_op ||
        op == &cv_activation_op)
        return elementwise_role(network, node);
    for (int i = 0; i < (op == &cv_concat_op ? node->input_count : 1); i++)
        if (!is_known(network, cv_node_input(node, i)))
            return CV_ROLE_OTHER;
    if (op == &cv_pool_op)
        return ((const cv_pool_attrs *)node->attrs)->kind == CV_POOL_MAX ? CV_ROLE_MOVE
                                                                         : CV_ROLE_BLEND;
    if (op == &cv_global_pool_op || (op == &cv_reduction_op && is_mean_of_pixels(node)))
        return CV_ROLE_SQUEEZE;
    const cv_interpolate_attrs *resize = op == &cv_interpolate_op ? node->attrs : NULL;
    if (resize && resize->outside_value == 0)
        return resize->sampling == CV_SAMPLE_NEAREST ? CV_ROLE_MOVE : CV_ROLE_BLEND;
    return is_reshape(op) || op == &cv_concat_op || op == &cv_split_op || op == &cv_slice_op ||
                   op == &cv_transpose_op || (op == &cv_pad_by_op && pads_with_zeros(node))
               ? CV_ROLE_MOVE
               : CV_ROLE_OTHER;
}

/* Whether the node joins or parts its signals' channels, and not some other axis. */
static bool lines_up_channels(const cv_network *network, const cv_signal *whole, int64_t axis,
                              cv_value *const *parts, int count) {
    for (int i = 0; i < count; i++)
        if (cv_signal_of(network, parts[i])->axis != whole->axis)
            return false;
    return (axis < 0 ? axis + whole->value->shape.rank : axis) == whole->axis;
}

static void link_parts(cv_network *network, const cv_node *node) {
    bool joins = node->op == &cv_concat_op;
    cv_value *const *parts = joins ? node->inputs : node->outputs;
    int count = joins ? node->input_count : node->output_count;
    cv_signal *whole = cv_signal_of(network, joins ? node->outputs[0] : node->inputs[0]);
    int64_t first = 0, axis = joins ? ((const cv_concat_attrs *)node->attrs)->axis
                                    : ((const cv_split_attrs *)node->attrs)->axis;
    if (!lines_up_channels(network, whole, axis, parts, count))
        return;
    for (int i = 0; i < count; i++) {
        cv_signal *part = cv_signal_of(network, parts[i]);
        network->links[network->link_count++] =
            joins ? (cv_link){node, part, whole, 0, first, part->channels, true}
                  : (cv_link){node, whole, part, first, 0, part->channels, true};
        first += part->channels;
    }
}

static bool have_same_channels(const cv_node *node, const cv_signal *from, const cv_signal *to) {
    const cv_shape *before = &from->value->shape, *after = &to->value->shape;
    if (from->axis != to->axis || from->channels != to->channels)
        return false;
    return works_within_channels(node->op) ? from->axis == 1 && before->dims[0] == after->dims[0]
                                           : before->rank == after->rank;
}

static void link_inputs(cv_network *network, const cv_node *node, cv_role role) {
    cv_signal *to = cv_signal_of(network, node->outputs[0]);
    int first = network->link_count, wanted = 0;
    for (int i = 0; i < (works_within_channels(node->op) ? 1 : node->input_count); i++) {
        if (!is_known(network, node->inputs[i]))
            continue;
        cv_signal *from = cv_signal_of(network, node->inputs[i]);
        bool is_gate =
            role == CV_ROLE_GATE && !cv_shape_equal(&from->value->shape, &to->value->shape);
        wanted++;
        if (have_same_channels(node, from, to))
            network->links[network->link_count++] =
                (cv_link){node, from, to, .count = to->channels,
                          .carries_factors = role != CV_ROLE_ACTIVATION && !is_gate};
    }
    if (role == CV_ROLE_SUM && network->link_count - first < wanted)
        network->link_count = first;
}

cv_status cv_link_channels(cv_network *network) {
    const cv_graph *graph = network->model.graph;
    size_t most_links = 0;
    for (const cv_node *node = graph->first; node; node = node->next)
        most_links += (size_t)(node->input_count + node->output_count);
    network->links = cv_region_alloc(&network->region, most_links, sizeof(cv_link));
    network->roles = cv_region_alloc(&network->region, (size_t)graph->node_count, sizeof(cv_role));
    CV_TRY_ALLOC(network->links && network->roles);
    for (int i = 0; i < network->layer_count; i++) {
        const cv_layer *layer = &network->layers[i];
        network->roles[layer->node->position] = CV_ROLE_LAYER;
        network->roles[layer->result->value->producer->position] = CV_ROLE_LAYER;
    }
    for (const cv_node *node = graph->first; node; node = node->next) {
        if (network->roles[node->position] == CV_ROLE_LAYER)
            continue;
        cv_role role = network->roles[node->position] = role_of(network, node);
        if (role == CV_ROLE_MOVE && (node->op == &cv_concat_op || node->op == &cv_split_op))
            link_parts(network, node);
        else if (role != CV_ROLE_OTHER && (role != CV_ROLE_MOVE || works_within_channels(node->op)))
            link_inputs(network, node, role);
    }
    return CONVOLT_OK;
}
