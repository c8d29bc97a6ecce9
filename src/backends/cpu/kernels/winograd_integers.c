/* Winograd's F(4, 3) in integers, on the points 0, +-1, +-2 and infinity. Transformed bytes fit
 * shorts. The interpolation's divisors are left out, so each result comes out 24 * 24 times too
 * large, modulo 2^32. Since 576 is 9 * 2^6, that gives its low 26 bits exactly. */
#include "backends/cpu/kernels/entries.h"

enum { SIDE = CV_WINOGRAD_SIDE, OUTPUTS = 4, SPARE_BITS = 32 - CV_WINOGRAD_SUM_BITS };

#define INVERSE_OF_NINE 0x38e38e39U

/* Unsigned, so that they wrap. */
typedef uint16_t shorts __attribute__((vector_size(sizeof(vec))));
typedef uint32_t words __attribute__((vector_size(sizeof(vec))));

/* As in winograd.c, each transform writes `step` apart, so that doing it twice covers both axes. */
INLINE void spread_inputs(const shorts *d, shorts *to, int step) {
    shorts even_one = d[4] - (d[2] << 2), odd_one = d[3] - (d[1] << 2);
    shorts even_two = d[4] - d[2], odd_two = (d[3] - d[1]) << 1;
    to[0] = ((d[0] - d[2]) << 2) + even_two;
    to[step] = even_one + odd_one;
    to[2 * step] = even_one - odd_one;
    to[3 * step] = even_two + odd_two;
    to[4 * step] = even_two - odd_two;
    to[5 * step] = d[5] - d[3] - (odd_two << 1);
}

/* With as much of 24 over each divisor as a short has room for: all but a 2 of the last. */
INLINE void spread_weights(const shorts *g, shorts *to, int step) {
    to[0] = g[0] * 6;
    to[step] = -((g[0] + g[2] + g[1]) << 2);
    to[2 * step] = -((g[0] + g[2] - g[1]) << 2);
    to[3 * step] = g[0] + (g[2] << 2) + (g[1] << 1);
    to[4 * step] = g[0] + (g[2] << 2) - (g[1] << 1);
    to[5 * step] = g[2] * 12;
}

INLINE void collect_sums(const words *m, words *to, int step) {
    words even_one = m[1] + m[2], odd_one = m[1] - m[2];
    words even_two = m[3] + m[4], odd_two = m[3] - m[4];
    to[0] = m[0] + even_one + even_two;
    to[step] = odd_one + (odd_two << 1);
    to[2 * step] = even_one + (even_two << 2);
    to[3 * step] = odd_one + (odd_two << 3) + (m[5] << 1);
}

INLINE void transform_channels(const cv_winograd_input *tile, int64_t channel, int64_t count,
                               bool is_inside) {
    shorts half[SIDE * SIDE], line[SIDE], padding = (shorts){0} + tile->zero;
    const uint8_t *row = (const uint8_t *)tile->corner + channel;
    UNROLL
    for (int y = 0; y < SIDE; y++, row += tile->row_stride) {
        unsigned inside = tile->rows >> y & 1 ? tile->columns : 0;
        const uint8_t *from = row;
        UNROLL
        for (int x = 0; x < SIDE; x++) {
            line[x] = is_inside || inside >> x & 1 ? (shorts)load_as_shorts(from, count) : padding;
            ADVANCE(from, tile->pixel_stride);
        }
        spread_inputs(line, half + y, SIDE);
    }
    float *to = tile->result + channel / 2;
    UNROLL
    for (int x = 0; x < SIDE; x++) {
        spread_inputs(half + x * SIDE, line, 1);
        UNROLL
        for (int y = 0; y < SIDE; y++) {
            store(to, (vec)line[y]);
            ADVANCE(to, tile->point_stride);
        }
    }
}

void KERNEL(transform_input_shorts)(const cv_winograd_input *given) {
    const cv_winograd_input tile = *given;
    int64_t channel = 0;
    if ((tile.rows & tile.columns) == (1U << SIDE) - 1)
        for (; channel + 2 * LANES <= tile.channels; channel += 2 * LANES)
            transform_channels(&tile, channel, 2 * LANES, true);
    for (; channel < tile.channels; channel += 2 * LANES)
        transform_channels(&tile, channel, tile.channels - channel, false);
}

void KERNEL(transform_weight_shorts)(const cv_winograd_weights *weights) {
    int64_t count = cv_ceil_div(weights->channels, 2) * weights->width;
    for (int64_t i = 0; i < count; i += LANES) {
        shorts half[SIDE * 3], line[SIDE];
        for (int y = 0; y < 3; y++) {
            for (int x = 0; x < 3; x++)
                line[x] = (shorts)load(weights->taps + (3 * y + x) * count + i);
            spread_weights(line, half + y, 3);
        }
        for (int x = 0; x < SIDE; x++) {
            spread_weights(half + x * 3, line, 1);
            for (int y = 0; y < SIDE; y++)
                store(weights->result + (x * SIDE + y) * count + i, (vec)line[y]);
        }
    }
}

INLINE void collect_tile(const float *from, int64_t point_stride, bits start, float *to,
                         int64_t pitch, int64_t line_stride) {
    words half[OUTPUTS * SIDE], line[SIDE];
    UNROLL
    for (int x = 0; x < SIDE; x++) {
        UNROLL
        for (int y = 0; y < SIDE; y++) {
            line[y] = (words)load(from);
            ADVANCE(from, point_stride);
        }
        collect_sums(line, half + x, SIDE);
    }
    UNROLL
    for (int y = 0; y < OUTPUTS; y++, to += line_stride) {
        collect_sums(half + y * SIDE, line, 1);
        UNROLL
        for (int x = 0; x < OUTPUTS; x++)
            store(to + x * pitch, (vec)(((bits)(line[x] * INVERSE_OF_NINE) >> SPARE_BITS) + start));
    }
}

void KERNEL(transform_output_integers)(const cv_winograd_output *given) {
    const cv_winograd_output tiles = *given;
    const cv_area *to = &tiles.result;
    for (int64_t i = 0; i * OUTPUTS < to->rows; i++)
        for (int64_t column = 0; column < to->columns; column += LANES)
            collect_tile(tiles.sums + i * tiles.tile_stride + column, tiles.point_stride,
                         (bits)load(tiles.finish.bias + column),
                         to->data + i * OUTPUTS * to->pitch + column, to->pitch,
                         tiles.image_width * to->pitch);
}
