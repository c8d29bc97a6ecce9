#include "quantize/ranges.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "ops/axes.h"

enum { LEVELS = 255, MANTISSA_BITS = 23, BIN_SHIFT = MANTISSA_BITS - 3, EXPONENT_BIAS = 127 };
/* Later samples may be this many octaves larger than the first. */
enum { HEADROOM = 16 };

static uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static void place_histograms(cv_signal *site, const float *values, int64_t count) {
    float largest = 0;
    for (int64_t i = 0; i < count; i++)
        largest = fabsf(values[i]) > largest ? fabsf(values[i]) : largest;
    int top = (int)(bits_of(largest > 0 ? largest : 1) >> MANTISSA_BITS) + HEADROOM;
    site->least_octave = (int)cv_max(cv_min(top, 2 * EXPONENT_BIAS) - CV_OCTAVES, 1);
}

/* Returns the largest magnitude. */
static float observe_run(cv_channel *channel, int first_bin, const float *values, int64_t count,
                         int64_t stride) {
    double sum = 0, squares = 0;
    float highest = 0, lowest = 0;
    for (int64_t i = 0; i < count; i++) {
        float value = values[i * stride];
        uint32_t bits = bits_of(value);
        int bin = (int)((bits & INT32_MAX) >> BIN_SHIFT) - first_bin;
        channel->bins[bits >> 31][cv_min(cv_max(bin, 0), CV_BINS - 1)]++;
        sum += value;
        squares += (double)value * value;
        highest = value > highest ? value : highest;
        lowest = value < lowest ? value : lowest;
    }
    channel->count += (double)count;
    channel->sum += sum;
    channel->squares += squares;
    channel->largest[0] = fmaxf(channel->largest[0], highest);
    channel->largest[1] = fmaxf(channel->largest[1], -lowest);
    return fmaxf(highest, -lowest);
}

bool cv_observe(cv_signal *site, const convolt_tensor *tensor) {
    cv_shape shape = {.rank = tensor->rank};
    memcpy(shape.dims, tensor->dims, sizeof shape.dims);
    int64_t outer = cv_shape_span(&shape, 0, site->axis);
    int64_t inner = cv_shape_span(&shape, site->axis + 1, shape.rank);
    const float *values = tensor->data;
    if (site->seen[0].samples == 0)
        place_histograms(site, values, cv_shape_count(&shape));
    int first_bin = site->least_octave * CV_BINS_IN_OCTAVE;
    bool finite = true;
    for (int64_t c = 0; c < site->channels; c++) {
        cv_channel *channel = &site->seen[c];
        float peak =
            inner == 1 ? observe_run(channel, first_bin, values + c, outer, site->channels) : 0;
        for (int64_t i = 0; inner > 1 && i < outer; i++)
            peak = fmaxf(peak, observe_run(channel, first_bin,
                                           values + (i * site->channels + c) * inner, inner, 1));
        channel->samples++;
        channel->peaks += peak;
        channel->squared_peaks += (double)peak * peak;
        finite &= isfinite(channel->squares) != 0;
    }
    return finite;
}

static double variance_of(double count, double sum, double squares) {
    return fmax(squares / count - sum / count * sum / count, 0);
}

double cv_channel_variance(const cv_channel *channel) {
    return variance_of(channel->count, channel->sum, channel->squares);
}

double cv_peak_deviation(const cv_channel *channel) {
    return sqrt(variance_of(channel->samples, channel->peaks, channel->squared_peaks));
}

double cv_channel_positive_share(const cv_channel *channel) {
    double positive = 0;
    for (int bin = 1; bin < CV_BINS; bin++)
        positive += channel->bins[0][bin];
    return positive / channel->count;
}

/* The magnitudes in a bin, after the channel's factor. */
typedef struct {
    double low, high;
} span;

static span span_of(const cv_signal *site, int64_t c, int sign, int bin) {
    uint32_t bits = (uint32_t)(site->least_octave * CV_BINS_IN_OCTAVE + bin) << BIN_SHIFT;
    float largest = site->seen[c].largest[sign], high = float_of(bits + (1u << BIN_SHIFT));
    /* The last bin is taken to lie at the largest, as it does after a Clip. */
    if (largest < high || bin == CV_BINS - 1)
        return (span){largest * site->factors[c], largest * site->factors[c]};
    return (span){float_of(bits) * site->factors[c], high * site->factors[c]};
}

/* All the channels of a ring in one finer histogram, which runs down from the largest magnitude. */
enum { POOL_SHIFT = MANTISSA_BITS - 5, POOL_BINS = 32 * 16, CANDIDATES = 32 * 6 };

typedef struct {
    float largest;
    double weights[POOL_BINS], sums[POOL_BINS];
} pool;

static void add_to_pool(pool *side, float magnitude, double weight) {
    int64_t below = ((int64_t)bits_of(side->largest) - bits_of(magnitude)) >> POOL_SHIFT;
    below = cv_min(cv_max(below, 0), POOL_BINS - 1);
    side->weights[below] += weight;
    side->sums[below] += weight * magnitude;
}

/* Among as many new samples, one should pass a channel's largest value, by an amount that falls
 * off exponentially. These stand for it, or ranges would fit the samples and nothing else. */
static const struct { double excess, share; } unseen[] = {{0.5, 0.63}, {1.5, 0.28}, {3.3, 0.09}};

static double unseen_magnitude(const cv_channel *channel, int sign, int index) {
    double largest = channel->largest[sign], peak = fmaxf(channel->largest[0], channel->largest[1]);
    double spread = peak > 0 ? cv_peak_deviation(channel) / peak : 0;
    return largest * (1 + unseen[index].excess * spread);
}

static float unseen_value(const cv_signal *site, int64_t c, int sign, int index) {
    return (float)(unseen_magnitude(&site->seen[c], sign, index) * site->factors[c]);
}

static void pool_channel(pool *side, const cv_signal *site, int64_t c, int sign) {
    const cv_channel *channel = &site->seen[c];
    double weight = site->importance[c] / (channel->count * site->factors[c] * site->factors[c]);
    for (int bin = 1; bin < CV_BINS; bin++) {
        if (!channel->bins[sign][bin])
            continue;
        span held = span_of(site, c, sign, bin);
        add_to_pool(side, (float)(held.low + held.high) / 2, weight * channel->bins[sign][bin]);
    }
    for (int i = 0; i < CV_COUNT(unseen); i++)
        add_to_pool(side, unseen_value(site, c, sign, i), weight * unseen[i].share);
}

static void fill_pool(pool *side, const cv_signal *site, int sign) {
    const cv_signal *member = site;
    do
        for (int64_t c = 0; c < member->channels; c++)
            side->largest =
                fmaxf(side->largest, unseen_value(member, c, sign, CV_COUNT(unseen) - 1));
    while ((member = member->next_alike) != site);
    do
        for (int64_t c = 0; c < member->channels; c++)
            pool_channel(side, member, c, sign);
    while ((member = member->next_alike) != site);
}

static double error_within(const pool sides[2], const double limits[2]) {
    double step = (limits[0] + limits[1]) / LEVELS, error = 0;
    for (int sign = 0; sign < 2; sign++) {
        for (int bin = 0; bin < POOL_BINS; bin++) {
            double weight = sides[sign].weights[bin];
            if (weight == 0)
                continue;
            double value = sides[sign].sums[bin] / weight, beyond = value - limits[sign];
            double rounding = value < step / 2 ? value * value : step * step / 12;
            error += weight * (beyond > 0 ? beyond * beyond + rounding : rounding);
        }
    }
    return error;
}

/* The two ends hardly affect each other, so each is searched once. */
static double search_limits(const pool sides[2], double limits[2]) {
    limits[0] = sides[0].largest;
    limits[1] = sides[1].largest;
    double least = error_within(sides, limits);
    for (int sign = 0; sign < 2; sign++) {
        double trial[2] = {limits[0], limits[1]};
        for (int i = 1; i < CANDIDATES && limits[sign] > 0; i++) {
            trial[sign] = sides[sign].largest * exp2(-i / 32.0);
            double error = error_within(sides, trial);
            if (error < least) {
                least = error;
                limits[sign] = trial[sign];
            }
        }
    }
    return least;
}

double cv_choose_range(cv_signal *site) {
    pool sides[2] = {0};
    double limits[2];
    for (int sign = 0; sign < 2; sign++)
        fill_pool(&sides[sign], site, sign);
    double error = search_limits(sides, limits), width = limits[0] + limits[1];
    /* The zero point is whole, so the range grows until both ends fit. */
    int zero =
        width > 0 ? (int)fmin(ceil(limits[1] / width * LEVELS), LEVELS - (limits[0] > 0)) : 0;
    double scale =
        fmax(zero < LEVELS ? limits[0] / (LEVELS - zero) : 0, zero ? limits[1] / zero : 0);
    cv_signal *member = site;
    do {
        member->scale = scale >= FLT_MIN ? (float)scale : 1;
        member->zero = zero;
    } while ((member = member->next_alike) != site);
    return error;
}

/* Float8 keeps its digits over 15 octaves, so nothing is clipped. A power of two divides exactly,
 * and so every device rounds alike. */
void cv_choose_float8_scales(cv_network *network) {
    for (cv_signal *site = network->signals; site < network->signals + network->signal_count;
         site++) {
        double largest = 0;
        for (int64_t c = 0; site->is_site && c < site->channels; c++)
            for (int sign = 0; sign < 2; sign++)
                largest =
                    fmax(largest, unseen_magnitude(&site->seen[c], sign, CV_COUNT(unseen) - 1));
        double scale = exp2(ceil(log2(largest / CV_LARGEST_FLOAT8)));
        site->scale = scale >= FLT_MIN ? (float)scale : 1;
    }
}

/* The integral of round(x) - x, from 0. */
static double integrated_error(double x) {
    double rest = x - nearbyint(x);
    return -rest * rest / 2;
}

double cv_mean_rounding_error(const cv_signal *site, int64_t c) {
    const cv_channel *channel = &site->seen[c];
    double total = 0;
    for (int sign = 0; sign < 2; sign++) {
        double limit = sign ? site->zero : LEVELS - site->zero;
        for (int bin = 1; bin < CV_BINS; bin++) {
            if (!channel->bins[sign][bin])
                continue;
            span held = span_of(site, c, sign, bin);
            double low = held.low / site->scale, high = held.high / site->scale;
            double middle = (low + high) / 2, error = nearbyint(middle) - middle;
            if (middle > limit)
                continue; /* clipping harms a few values, and a shift would harm them all */
            if (low < high)
                error = (integrated_error(high) - integrated_error(low)) / (high - low);
            total += (sign ? -error : error) * channel->bins[sign][bin];
        }
    }
    return total * site->scale / channel->count;
}
