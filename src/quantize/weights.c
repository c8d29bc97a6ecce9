/* Rounds a layer's weights, and corrects its bias for what all the rounding adds on average. */
#include <math.h>

#include "quantize/ranges.h"

#define LEAST_SCALE 0x1p-40f

static void apply_factors(cv_layer *layer) {
    float *weight = layer->weights;
    for (int64_t row = 0; row < layer->rows; row++) {
        const float *before = layer->input->factors + cv_first_channel(layer, row);
        float after = layer->result->factors[row];
        layer->bias[row] *= after;
        for (int64_t k = 0; k < layer->depth; k++)
            for (int64_t tap = 0; tap < layer->taps; tap++)
                *weight++ *= after / before[k];
    }
}

/* Neighbouring pixels are alike, so the errors of one channel's taps should cancel. Taps are
 * rounded the other way, those nearest to a tie first, until they do. */
static void round_taps(const float *weights, int64_t taps, float inverse_scale, int8_t *rounded) {
    float excess = 0;
    for (int64_t tap = 0; tap < taps; tap++) {
        rounded[tap] = (int8_t)lrintf(weights[tap] * inverse_scale);
        excess += (float)rounded[tap] - weights[tap] * inverse_scale;
    }
    int sign = excess > 0 ? 1 : -1;
    for (long left = lrintf(fabsf(excess)); left > 0; left--) {
        int64_t furthest = -1;
        float largest = 0;
        for (int64_t tap = 0; tap < taps; tap++) {
            float error = (float)sign * ((float)rounded[tap] - weights[tap] * inverse_scale);
            if (error > largest && sign * rounded[tap] > -INT8_MAX) {
                largest = error;
                furthest = tap;
            }
        }
        if (furthest >= 0)
            rounded[furthest] = (int8_t)(rounded[furthest] - sign);
    }
}

typedef struct {
    double mean, mean_error;
} input_channel;

/* Each sets the row's scale, and returns what rounding adds to its sums on average. */

static double round_to_int8(cv_layer *layer, int64_t row, float peak, const input_channel *inputs) {
    const float *weights = layer->weights + row * layer->depth * layer->taps;
    int8_t *rounded = (int8_t *)layer->rounded + row * layer->depth * layer->taps;
    /* The bias is stored in steps of both scales, and must fit int32 with room to spare. */
    float scale = fmaxf(peak / INT8_MAX, fabsf(layer->bias[row]) / layer->input->scale * 0x1p-28f);
    scale = layer->scales[row] = fmaxf(scale, LEAST_SCALE);
    double shift = 0;
    for (int64_t k = 0; k < layer->depth; k++, weights += layer->taps, rounded += layer->taps) {
        round_taps(weights, layer->taps, 1 / scale, rounded);
        for (int64_t tap = 0; tap < layer->taps; tap++) {
            double held = (double)rounded[tap] * scale;
            shift += (held - weights[tap]) * inputs[k].mean + held * inputs[k].mean_error;
        }
    }
    return shift;
}

static double round_to_float8(cv_layer *layer, int64_t row, float peak,
                              const input_channel *inputs) {
    const float *weight = layer->weights + row * layer->depth * layer->taps;
    uint8_t *rounded = (uint8_t *)layer->rounded + row * layer->depth * layer->taps;
    float scale = layer->scales[row] = fmaxf(peak / (float)CV_LARGEST_FLOAT8, LEAST_SCALE);
    double shift = 0;
    for (int64_t k = 0; k < layer->depth; k++) {
        for (int64_t tap = 0; tap < layer->taps; tap++, weight++, rounded++) {
            *rounded = cv_float8_from_double(*weight / scale);
            shift += (cv_float8_to_float(*rounded) * scale - *weight) * inputs[k].mean;
        }
    }
    return shift;
}

static cv_status round_row(cv_layer *layer, cv_type type, int64_t row,
                           const input_channel *inputs) {
    int64_t length = layer->depth * layer->taps;
    const float *weights = layer->weights + row * length;
    float peak = 0, total = layer->bias[row];
    for (int64_t i = 0; i < length; i++) {
        peak = fabsf(weights[i]) > peak ? fabsf(weights[i]) : peak;
        total += weights[i];
    }
    if (!isfinite(total))
        return cv_fail(CONVOLT_INVALID_MODEL, "a weight is NaN or infinite");
    double shift = (type == CV_FLOAT8 ? round_to_float8 : round_to_int8)(layer, row, peak, inputs);
    layer->rounded_bias[row] = (float)(layer->bias[row] - shift * layer->tap_share);
    return CONVOLT_OK;
}

cv_status cv_round_layer(cv_network *network, cv_layer *layer) {
    cv_region *region = &network->region;
    const cv_signal *input = layer->input;
    size_t rows = (size_t)layer->rows;
    input_channel *inputs = cv_region_alloc(region, (size_t)input->channels, sizeof *inputs);
    layer->rounded = cv_region_alloc(region, rows, (size_t)(layer->depth * layer->taps));
    layer->scales = cv_region_alloc(region, rows, sizeof(float));
    layer->rounded_bias = cv_region_alloc(region, rows, sizeof(float));
    CV_TRY_ALLOC(inputs && layer->rounded && layer->scales && layer->rounded_bias);
    for (int64_t c = 0; c < input->channels; c++)
        inputs[c].mean = input->seen[c].sum / input->seen[c].count;
    if (network->type == CV_INT8) {
        for (int64_t c = 0; c < input->channels; c++)
            inputs[c] = (input_channel){inputs[c].mean * input->factors[c],
                                        cv_mean_rounding_error(input, c)};
        apply_factors(layer);
    }
    for (int64_t row = 0; row < layer->rows; row++)
        CV_TRY(cv_node_context(
            round_row(layer, network->type, row, inputs + cv_first_channel(layer, row)),
            layer->node));
    return CONVOLT_OK;
}
