/* How much an error in each channel matters: its square's gain on the way to the heads, as if
 * errors in different channels were independent. */
#include <math.h>

#include "passes/rewrites.h"
#include "quantize/ranges.h"

static double mean_square(const cv_signal *signal, int64_t c) {
    return signal->seen ? signal->seen[c].squares / signal->seen[c].count : 1;
}

static double activation_gain(const cv_link *link, int64_t c) {
    const double of_sigmoid = 0.03, when_inactive = 0.02, when_unseen = 0.5;
    cv_function function = cv_function_of(link->to->value);
    if (function == CV_FN_SIGMOID || function == CV_FN_HARD_SIGMOID)
        return of_sigmoid;
    return link->to->seen ? when_inactive + cv_channel_positive_share(&link->to->seen[c])
                          : when_unseen;
}

static double gate_gain(const cv_network *network, const cv_link *link, int64_t c) {
    cv_value *const *inputs = link->node->inputs;
    if (!link->carries_factors) {
        const cv_signal *gated = cv_signal_of(network, inputs[inputs[0] == link->from->value]);
        return gated->channels == link->count ? mean_square(gated, c) : 1;
    }
    double before = mean_square(link->from, c);
    return link->from->seen && link->to->seen && before > 0 ? mean_square(link->to, c) / before : 1;
}

static double gain_of(const cv_network *network, const cv_link *link, int64_t c) {
    switch (network->roles[link->node->position]) {
    case CV_ROLE_RECTIFIER:
    case CV_ROLE_ACTIVATION: return activation_gain(link, c);
    case CV_ROLE_GATE: return gate_gain(network, link, c);
    case CV_ROLE_SQUEEZE:
        return (double)cv_shape_count(&link->to->value->shape) /
               (double)cv_shape_count(&link->from->value->shape);
    default: return 1;
    }
}

static void pass_through_layer(const cv_layer *layer) {
    const float *weight = layer->weights;
    for (int64_t row = 0; row < layer->rows; row++) {
        float *importance = layer->input->importance + cv_first_channel(layer, row);
        for (int64_t k = 0; k < layer->depth; k++)
            for (int64_t tap = 0; tap < layer->taps; tap++, weight++)
                importance[k] += layer->result->importance[row] * *weight * *weight;
    }
}

/* Where nothing is known, or the gains have left float's range, all channels count alike. No
 * channel counts for nothing, since the estimate is rough. */
static void settle(cv_signal *signal) {
    const double least_share = 1e-3;
    double mean = 0;
    for (int64_t c = 0; c < signal->channels; c++)
        mean += signal->importance[c] / (double)signal->channels;
    bool is_usable = mean > 1e-25 && mean < 1e25;
    for (int64_t c = 0; c < signal->channels; c++)
        signal->importance[c] = is_usable ? (float)(signal->importance[c] + least_share * mean) : 1;
}

cv_status cv_weigh_channels(cv_network *network) {
    const cv_graph *graph = network->model.graph;
    for (int i = 0; i < network->signal_count; i++)
        CV_TRY_ALLOC(network->signals[i].importance = cv_region_alloc(
                         &network->region, (size_t)network->signals[i].channels, sizeof(float)));
    int links = network->link_count;
    for (const cv_node *node = graph->last; node; node = node->previous) {
        for (int i = 0; i < node->output_count; i++)
            settle(cv_signal_of(network, node->outputs[i]));
        const cv_layer *layer = cv_signal_of(network, node->outputs[0])->layer;
        if (layer)
            pass_through_layer(layer);
        for (; links > 0 && network->links[links - 1].node == node; links--) {
            const cv_link *link = &network->links[links - 1];
            for (int64_t c = 0; c < link->count; c++)
                link->from->importance[link->from_first + c] +=
                    (float)(link->to->importance[link->to_first + c] * gain_of(network, link, c));
        }
    }
    for (int i = 0; i < graph->input_count; i++)
        settle(cv_signal_of(network, graph->inputs[i]));
    return CONVOLT_OK;
}
