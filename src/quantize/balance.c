/* A tensor has one scale, so its narrow channels get few levels. Multiplying them by factors, which
 * the next layers' weights divide out again, trades that error for error in the weights.
 *
 * Signals whose factors must agree form a family. Each channel's factor is a power of how much
 * narrower it is than the family's widest, and the power is the one with the least error in all. */
#include <math.h>

#include "quantize/ranges.h"

typedef struct {
    cv_network *network;
    cv_region region;
    int64_t *first_channel;       /* of each signal, among all channels */
    int64_t *families, *channels; /* disjoint sets: of signals, and of all channels */
    bool *pinned;                 /* by signal: its factors must be 1 */
    bool *ranged;                 /* by signal: it has its scale */
    double *widths;               /* by set of channels */
    cv_signal **members;          /* of the family in hand */
    int member_count;
} balancer;

static int64_t root_of(int64_t *sets, int64_t item) {
    while (sets[item] != item)
        item = sets[item] = sets[sets[item]];
    return item;
}

static void unite(int64_t *sets, int64_t a, int64_t b) {
    int64_t root = root_of(sets, a);
    sets[root] = root_of(sets, b);
}

static int64_t *separate_sets(cv_region *region, int64_t count) {
    int64_t *sets = cv_region_alloc(region, (size_t)count, sizeof *sets);
    for (int64_t i = 0; sets && i < count; i++)
        sets[i] = i;
    return sets;
}

static double *width_of(const balancer *balance, const cv_signal *signal, int64_t c) {
    return &balance->widths[root_of(balance->channels,
                                    balance->first_channel[signal->value->index] + c)];
}

/* How many times each signal is read by a node that allows for its factors. */
static void count_willing_readers(const cv_network *network, int *readers) {
    for (int i = 0; i < network->layer_count; i++)
        readers[network->layers[i].input->value->index]++;
    for (int i = 0; i < network->link_count; i++) {
        const cv_link *link = &network->links[i];
        readers[link->from->value->index] += link->carries_factors && link->from_first == 0;
    }
    for (const cv_node *node = network->model.graph->first; node; node = node->next)
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i] && cv_has_input_bit(node->op->shape_only_inputs, i))
                readers[node->inputs[i]->index]++;
}

static cv_status form_families(balancer *balance) {
    cv_network *network = balance->network;
    int *readers = cv_region_alloc(&balance->region, (size_t)network->signal_count, sizeof(int));
    CV_TRY_ALLOC(readers);
    count_willing_readers(network, readers);
    for (int i = 0; i < network->signal_count; i++)
        network->signals[i].is_multiplied = !network->signals[i].layer;
    for (const cv_link *link = network->links; link < network->links + network->link_count;
         link++) {
        int from = link->from->value->index, to = link->to->value->index;
        if (!link->carries_factors)
            continue;
        link->to->is_multiplied = false;
        unite(balance->families, from, to);
        for (int64_t c = 0; c < link->count; c++)
            unite(balance->channels, balance->first_channel[from] + link->from_first + c,
                  balance->first_channel[to] + link->to_first + c);
    }
    for (int i = 0; i < network->signal_count; i++) {
        const cv_signal *signal = &network->signals[i];
        const cv_value *value = signal->value;
        /* A product after a move would take it out of bytes. */
        bool is_moved = signal->known && value->producer &&
                        network->roles[value->producer->position] == CV_ROLE_MOVE;
        balance->pinned[i] = value->is_output || signal->is_head ||
                             readers[i] < value->user_count || (signal->is_multiplied && is_moved);
    }
    return CONVOLT_OK;
}

static double usual_width(const cv_channel *channel) {
    const double deviations = 3;
    return channel->peaks / channel->samples + deviations * cv_peak_deviation(channel);
}

/* A channel whose peak differs much between samples, or is always zero, may be far louder on other
 * inputs. So its width is moved towards the family's widest, by a share that grows with that. */
static double cautious_width(const cv_channel *channel, double widest) {
    const double steepness = 5, least_share = 1e-3;
    double width = usual_width(channel),
           usual_peak = sqrt(channel->squared_peaks / channel->samples);
    double doubt = usual_peak > 0 ? cv_peak_deviation(channel) / usual_peak : 1;
    return width + (widest - width) * fmax(pow(doubt, steepness), least_share);
}

/* Returns the widest. */
static double measure_widths(const balancer *balance) {
    double widest = 0;
    for (int i = 0; i < balance->member_count; i++) {
        const cv_signal *site = balance->members[i];
        for (int64_t c = 0; site->seen && c < site->channels; c++)
            widest = fmax(widest, usual_width(&site->seen[c]));
    }
    for (int i = 0; i < balance->member_count; i++) {
        const cv_signal *site = balance->members[i];
        for (int64_t c = 0; site->seen && c < site->channels; c++) {
            double *width = width_of(balance, site, c);
            *width = fmax(*width, cautious_width(&site->seen[c], widest));
        }
    }
    return widest;
}

/* What rounding its weights would cost, in the unit of cv_choose_range. */
static double weight_error(const cv_layer *layer) {
    const float *factors = layer->input->factors, *weight = layer->weights;
    double total = 0, energy = 0;
    for (int64_t row = 0; row < layer->rows; row++) {
        int64_t first = cv_first_channel(layer, row);
        if (row % (layer->rows / layer->groups) == 0) {
            energy = 0;
            for (int64_t c = first; c < first + layer->depth; c++)
                energy += cv_channel_variance(&layer->input->seen[c]) * factors[c] * factors[c];
        }
        float peak = 0;
        for (int64_t k = 0; k < layer->depth; k++)
            for (int64_t tap = 0; tap < layer->taps; tap++, weight++)
                if (fabsf(*weight) > peak * factors[first + k])
                    peak = fabsf(*weight) / factors[first + k];
        double step = (double)peak / INT8_MAX;
        total += layer->result->importance[row] * step * step / 12 * energy * (double)layer->taps;
    }
    return total;
}

static double range_error(const balancer *balance, cv_signal *site) {
    if (!site->is_site || balance->ranged[site->value->index])
        return 0;
    const cv_signal *member = site;
    do
        balance->ranged[member->value->index] = true;
    while ((member = member->next_alike) != site);
    return cv_choose_range(site);
}

static double try_power(balancer *balance, double power, double widest) {
    const cv_network *network = balance->network;
    int64_t family = root_of(balance->families, balance->members[0]->value->index);
    for (int i = 0; i < balance->member_count; i++) {
        cv_signal *signal = balance->members[i];
        balance->ranged[signal->value->index] = false;
        for (int64_t c = 0; c < signal->channels; c++) {
            double width = *width_of(balance, signal, c);
            signal->factors[c] = width > 0 ? (float)pow(widest / width, power) : 1;
        }
    }
    double error = 0;
    for (int i = 0; i < balance->member_count; i++)
        error += range_error(balance, balance->members[i]);
    for (int i = 0; i < network->layer_count; i++)
        if (root_of(balance->families, network->layers[i].input->value->index) == family)
            error += weight_error(&network->layers[i]);
    return error;
}

static cv_status balance_family(balancer *balance) {
    /* A node of its own takes a little time, and so must earn its place. */
    const double power_step = 0.25, gain_for_a_node = 1.25;
    bool pinned = false, adds_nodes = false;
    for (int i = 0; i < balance->member_count; i++) {
        pinned |= balance->pinned[balance->members[i]->value->index];
        adds_nodes |= balance->members[i]->is_multiplied;
    }
    double widest = pinned ? 0 : measure_widths(balance), best = 0;
    if (widest > 0) {
        double least = try_power(balance, 0, widest) / (adds_nodes ? gain_for_a_node : 1);
        for (int i = 1; i * power_step <= 1; i++) {
            double error = try_power(balance, i * power_step, widest);
            best = error < least ? i * power_step : best;
            least = fmin(least, error);
        }
        try_power(balance, best, widest);
    }
    for (int i = 0; i < balance->member_count; i++)
        balance->members[i]->is_multiplied &= best > 0;
    return CONVOLT_OK;
}

static cv_status allocate(balancer *balance) {
    cv_network *network = balance->network;
    cv_region *region = &balance->region;
    size_t count = (size_t)network->signal_count;
    CV_TRY_ALLOC(balance->first_channel = cv_region_alloc(region, count, sizeof(int64_t)));
    int64_t channels = 0;
    for (size_t i = 0; i < count; i++) {
        cv_signal *signal = &network->signals[i];
        balance->first_channel[i] = channels;
        channels += signal->channels;
        CV_TRY_ALLOC(signal->factors = cv_region_alloc(&network->region, (size_t)signal->channels,
                                                       sizeof(float)));
        for (int64_t c = 0; c < signal->channels; c++)
            signal->factors[c] = 1;
    }
    balance->families = separate_sets(region, network->signal_count);
    balance->channels = separate_sets(region, channels);
    balance->widths = cv_region_alloc(region, (size_t)channels, sizeof(double));
    balance->pinned = cv_region_alloc(region, count, sizeof(bool));
    balance->ranged = cv_region_alloc(region, count, sizeof(bool));
    balance->members = (cv_signal **)cv_region_alloc(region, count, sizeof(cv_signal *));
    CV_TRY_ALLOC(balance->families && balance->channels && balance->widths && balance->pinned &&
                 balance->ranged && balance->members);
    return CONVOLT_OK;
}

static cv_status balance_all(balancer *balance) {
    cv_network *network = balance->network;
    CV_TRY(allocate(balance));
    CV_TRY(form_families(balance));
    for (int family = 0; family < network->signal_count; family++) {
        if (balance->families[family] != family)
            continue;
        balance->member_count = 0;
        for (int i = 0; i < network->signal_count; i++)
            if (root_of(balance->families, i) == family)
                balance->members[balance->member_count++] = &network->signals[i];
        CV_TRY(balance_family(balance));
    }
    for (int i = 0; i < network->signal_count; i++)
        range_error(balance, &network->signals[i]);
    return CONVOLT_OK;
}

cv_status cv_balance_channels(cv_network *network) {
    balancer balance = {.network = network};
    cv_status status = balance_all(&balance);
    cv_region_free(&balance.region);
    return status;
}
