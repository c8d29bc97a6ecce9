/* Where values are rounded to 8 bits: before each layer, and wherever else that keeps what passes
 * between two layers in bytes. A layer's activation and residual Add come before its result is
 * rounded, since kernels fuse them. Float8 is too coarse for that, so only layers read it. */
#include "ops/concat.h"
#include "ops/pad.h"
#include "quantize/network.h"

static cv_role role_of_maker(const cv_network *network, const cv_value *value) {
    return value->producer ? network->roles[value->producer->position] : CV_ROLE_OTHER;
}

static bool is_activation(cv_role role) {
    return role == CV_ROLE_RECTIFIER || role == CV_ROLE_ACTIVATION;
}

static cv_value *first_signal_read(const cv_network *network, const cv_node *node) {
    cv_value *const *input = node->inputs;
    while (!*input || !cv_signal_of(network, *input)->known)
        input++;
    return *input;
}

static const cv_value *before_activations(const cv_network *network, const cv_value *value) {
    while (is_activation(role_of_maker(network, value)))
        value = first_signal_read(network, value->producer);
    return value;
}

static cv_layer *nearest_layer(const cv_network *network, const cv_value *value) {
    while (role_of_maker(network, value) != CV_ROLE_LAYER) {
        if (role_of_maker(network, value) == CV_ROLE_OTHER)
            return NULL;
        value = first_signal_read(network, value->producer);
    }
    return cv_signal_of(network, value)->layer;
}

/* How well the layer that makes `value` could add to it as it does so; -1 if none can. A later one
 * is better, but any is better than a shortcut's, whose input has other readers: the main branch
 * can then run as one chain. */
static int rank_for_fusion(const cv_network *network, const cv_value *value) {
    const cv_layer *layer = cv_signal_of(network, before_activations(network, value))->layer;
    if (!layer || !cv_value_only_user(value))
        return -1;
    bool is_shortcut = !cv_value_only_user(layer->input->value);
    return layer->node->position + (is_shortcut ? 0 : network->model.graph->node_count);
}

static void keep_in_bytes(const cv_network *network, const cv_value *value) {
    cv_signal *signal = cv_signal_of(network, value);
    if (signal->is_site)
        return;
    signal->owner = nearest_layer(network, value);
    signal->is_site = signal->owner != NULL;
}

static void keep_operands_in_bytes(const cv_network *network, const cv_node *node) {
    cv_role role = network->roles[node->position];
    /* A residual that ended in float would have to read its other operand as floats too. */
    bool squeezes_sum =
        role == CV_ROLE_SQUEEZE &&
        role_of_maker(network, before_activations(network, node->inputs[0])) == CV_ROLE_SUM;
    if (role == CV_ROLE_BLEND || squeezes_sum)
        keep_in_bytes(network, node->inputs[0]);
    for (int i = 0; role == CV_ROLE_GATE && i < 2; i++)
        if (cv_shape_equal(&node->inputs[i]->shape, &node->outputs[0]->shape))
            keep_in_bytes(network, node->inputs[i]);
    for (int i = 0; role == CV_ROLE_SUM && i < 2; i++)
        if (rank_for_fusion(network, node->inputs[i]) <= rank_for_fusion(network, node->inputs[!i]))
            keep_in_bytes(network, node->inputs[i]);
}

/* Moves work on bytes only where a layer could write them. Others are quicker in float, but for
 * padding, which the next layer takes over. */
static int moved_input_count(const cv_network *network, const cv_node *node) {
    if (network->roles[node->position] != CV_ROLE_MOVE || network->type == CV_FLOAT8)
        return 0;
    int count = node->op == &cv_concat_op ? node->input_count : 1;
    for (int i = 0; i < count; i++)
        if (node->op == &cv_pad_by_op || nearest_layer(network, node->inputs[i]))
            return count;
    return 0;
}

static void share_scale(cv_signal *a, cv_signal *b) {
    for (const cv_signal *member = a->next_alike; member != b; member = member->next_alike) {
        if (member != a)
            continue;
        cv_signal *next = a->next_alike;
        a->next_alike = b->next_alike;
        b->next_alike = next;
        return;
    }
}

void cv_choose_sites(cv_network *network) {
    for (int i = 0; i < network->signal_count; i++)
        network->signals[i].next_alike = &network->signals[i];
    for (int i = 0; i < network->layer_count; i++)
        network->layers[i].input->is_site = true;
    if (network->type == CV_FLOAT8)
        return;
    for (const cv_node *node = network->model.graph->last; node; node = node->previous) {
        for (int o = 0; o < node->output_count; o++) {
            cv_signal *result = cv_signal_of(network, node->outputs[o]);
            if (!result->is_site)
                continue;
            for (int i = 0; i < moved_input_count(network, node); i++) {
                cv_signal_of(network, node->inputs[i])->is_site = true;
                share_scale(cv_signal_of(network, node->inputs[i]), result);
            }
            const cv_node *maker = before_activations(network, result->value)->producer;
            if (maker)
                keep_operands_in_bytes(network, maker);
        }
    }
}

void cv_find_rounded(const cv_network *network, bool *rounded) {
    for (int i = 0; i < network->signal_count; i++)
        rounded[i] = network->signals[i].owner && network->signals[i].owner->quantized;
    for (int i = 0; i < network->layer_count; i++)
        rounded[network->layers[i].input->value->index] |= network->layers[i].quantized;
    for (const cv_node *node = network->model.graph->last; node; node = node->previous)
        for (int o = 0; o < node->output_count; o++)
            for (int i = 0; i < moved_input_count(network, node); i++)
                rounded[node->inputs[i]->index] |= rounded[node->outputs[o]->index];
}
