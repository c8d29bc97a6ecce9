/* Winograd's F(2, 3), on the points 0, +-1 and infinity, with its factors rounded to bf16 after
 * their transforms. Its output transform is in winograd.c. */
#include "backends/cpu/kernels/winograd_tile.h"

#ifdef HAS_BF16
enum { SIDE = CV_WINOGRAD_SMALL_SIDE, POINTS = SIDE * SIDE };

INLINE void spread_inputs(const vec *d, vec *to, int step) {
    to[0] = d[0] - d[2];
    to[step] = d[1] + d[2];
    to[2 * step] = d[2] - d[1];
    to[3 * step] = d[3] - d[1];
}

INLINE void spread_weights(const vec *g, vec *to) {
    to[0] = g[0];
    to[SIDE] = (g[0] + g[2] + g[1]) * 0.5F;
    to[2 * SIDE] = (g[0] + g[2] - g[1]) * 0.5F;
    to[3 * SIDE] = g[2];
}

/* Points are numbered along the height first, as the larger tiles' are. */
INLINE void transform_inputs(const cv_winograd_input *tile, int64_t channel, vec *points) {
    vec half[POINTS], line[SIDE];
    part lanes = part_of(cv_max(0, tile->channels - channel));
    const float *row = (const float *)tile->corner + channel;
    UNROLL
    for (int y = 0; y < SIDE; y++, row += tile->row_stride) {
        load_tile_row(tile, row, y, SIDE, lanes, line);
        spread_inputs(line, half + y, SIDE);
    }
    UNROLL
    for (int x = 0; x < SIDE; x++)
        spread_inputs(half + x * SIDE, points + x * SIDE, 1);
}

void KERNEL(transform_input_pairs)(const cv_winograd_input *tile) {
    for (int64_t channel = 0; channel < tile->channels; channel += 2 * LANES) {
        vec first[POINTS], second[POINTS];
        transform_inputs(tile, channel, first);
        transform_inputs(tile, channel + LANES, second);
        float *to = tile->result + channel / 2;
        int64_t stride = tile->point_stride;
        UNROLL
        for (int i = 0; i < POINTS; i++) {
            store(to, narrow_to_pairs(first[i], second[i]));
            ADVANCE(to, stride);
        }
    }
}

static void transform_taps(const cv_winograd_weights *weights, int64_t channel, int64_t column,
                           vec *points) {
    vec half[POINTS], line[3];
    const float *taps = weights->taps + channel * weights->width + column;
    for (int x = 0; x < 3; x++) {
        for (int y = 0; y < 3; y++)
            line[y] = channel < weights->channels
                          ? load(taps + (3 * y + x) * weights->channels * weights->width)
                          : splat(0);
        spread_weights(line, half + x);
    }
    for (int y = 0; y < SIDE; y++)
        spread_weights(half + y * SIDE, points + y);
}

void KERNEL(transform_weight_pairs)(const cv_winograd_weights *weights) {
    int64_t words = cv_ceil_div(weights->channels, 2);
    for (int64_t word = 0; word < words; word++) {
        for (int64_t column = 0; column < weights->width; column += LANES) {
            vec even[POINTS], odd[POINTS], zipped[2];
            transform_taps(weights, 2 * word, column, even);
            transform_taps(weights, 2 * word + 1, column, odd);
            for (int i = 0; i < POINTS; i++) {
                zip(even[i], odd[i], zipped);
                store(weights->result + (i * words + word) * weights->width + column,
                      narrow_to_pairs(zipped[0], zipped[1]));
            }
        }
    }
}
#endif
