/* Winograd's transforms, on the points 0, +-A, +-B and infinity. Points near 1 in size lose less
 * accuracy than the usual +-1 and +-2, and cost the same with fused multiply-adds. The divisors of
 * the interpolation are applied to the sums, which keeps the weights' transform cheap enough to do
 * during a run. */
#include "backends/cpu/kernels/entries.h"

#define A 0.625
#define B 1.5

enum { SIDE = CV_WINOGRAD_SIDE };

INLINE vec scaled_add(double scale, vec x, vec sum) {
    return multiply_add(splat((float)scale), x, sum);
}

/* Each of the three transforms is one-dimensional: it reads adjacent vectors, and writes them
 * `step` apart, so that doing it twice covers both axes. */
INLINE void spread_inputs(const vec *d, vec *to, int step) {
    vec even_a = scaled_add(-B * B, d[2], d[4]), odd_a = scaled_add(-B * B, d[1], d[3]);
    vec even_b = scaled_add(-A * A, d[2], d[4]), odd_b = scaled_add(-A * A, d[1], d[3]);
    to[0] = scaled_add(-A * A, scaled_add(-B * B, d[0], d[2]), even_a);
    to[step] = scaled_add(A, odd_a, even_a);
    to[2 * step] = scaled_add(-A, odd_a, even_a);
    to[3 * step] = scaled_add(B, odd_b, even_b);
    to[4 * step] = scaled_add(-B, odd_b, even_b);
    to[5 * step] = scaled_add(-A * A, odd_a, scaled_add(-B * B, d[3], d[5]));
}

/* The kernel as a polynomial, at `point` and at its negative. */
INLINE void evaluate_at(double point, const vec *g, int kernel, vec *to, int step) {
    vec parts[2] = {g[kernel - 1], g[kernel - 2]}; /* kernels are odd: even powers, odd powers */
    UNROLL
    for (int i = kernel - 3; i >= 0; i--)
        parts[i % 2] = scaled_add(point * point, parts[i % 2], g[i]);
    to[0] = scaled_add(point, parts[1], parts[0]);
    to[step] = scaled_add(-point, parts[1], parts[0]);
}

INLINE void spread_weights(const vec *g, int kernel, vec *to, int step) {
    to[0] = g[0];
    evaluate_at(A, g, kernel, to + step, step);
    evaluate_at(B, g, kernel, to + 3 * step, step);
    to[5 * step] = g[kernel - 1];
}

INLINE void collect_sums(const vec *m, int outputs, vec *to, int step) {
    vec at_a[2] = {m[1] + m[2], m[1] - m[2]}, at_b[2] = {m[3] + m[4], m[3] - m[4]};
    double scale_a = 1 / (2 * A * A * (A * A - B * B)), scale_b = 1 / (2 * B * B * (B * B - A * A));
    UNROLL
    for (int i = 0; i < outputs; i++, scale_a *= A, scale_b *= B) {
        vec sum = i == outputs - 1 ? scaled_add(scale_a, at_a[i % 2], m[5])
                                   : (float)scale_a * at_a[i % 2];
        sum = scaled_add(scale_b, at_b[i % 2], sum);
        to[i * step] = i == 0 ? scaled_add(1 / (A * A * B * B), m[0], sum) : sum;
    }
}

INLINE float *store_points(float *to, int64_t stride, const vec *points) {
    UNROLL
    for (int i = 0; i < SIDE; i++, to += stride)
        store(to, points[i]);
    return to;
}

INLINE void transform_input_vector(const cv_winograd_input *tile, int64_t channel, part lanes,
                                   float *to) {
    vec half[SIDE * SIDE], line[SIDE];
    UNROLL
    for (int y = 0; y < SIDE; y++) {
        UNROLL
        for (int x = 0; x < SIDE; x++)
            line[x] = load_part(tile->pixels[y * SIDE + x] + channel, lanes);
        spread_inputs(line, half + y, SIDE);
    }
    int64_t stride = tile->point_stride;
    UNROLL
    for (int x = 0; x < SIDE; x++) {
        spread_inputs(half + x * SIDE, line, 1);
        to = store_points(to, stride, line);
    }
}

void KERNEL(transform_input)(const cv_winograd_input *tile) {
    float *chunk = tile->result;
    for (int64_t first = 0; first < tile->channels; first += tile->chunk_channels) {
        int64_t count = cv_min(tile->chunk_channels, tile->channels - first);
        for (int64_t i = 0; i < count; i += LANES)
            transform_input_vector(tile, first + i, part_of(count - i), chunk + i);
        chunk += tile->chunk_stride;
    }
}

INLINE void transform_weights(cv_winograd_weights weights, int kernel) {
    for (int64_t i = 0; i < weights.count; i += LANES) {
        vec half[SIDE * SIDE], line[SIDE];
        const float *from = weights.taps + i;
        UNROLL
        for (int y = 0; y < kernel; y++) {
            UNROLL
            for (int x = 0; x < kernel; x++, from += weights.tap_stride)
                line[x] = load(from);
            spread_weights(line, kernel, half + y, SIDE);
        }
        float *to = weights.result + i;
        UNROLL
        for (int x = 0; x < SIDE; x++) {
            spread_weights(half + x * SIDE, kernel, line, 1);
            to = store_points(to, weights.point_stride, line);
        }
    }
}

void KERNEL(transform_weights)(const cv_winograd_weights *weights) {
    if (weights->kernel == 3)
        transform_weights(*weights, 3);
    else
        transform_weights(*weights, 5);
}

INLINE void finish_line(const cv_winograd_output *tile, int outputs, int64_t y, int64_t column,
                        part lanes, vec *line) {
    const cv_finish *finish = &tile->finish;
    int64_t row = y * tile->image_width;
    if (finish->residual) {
        const float *from = finish->residual + row * finish->residual_pitch + column;
        UNROLL
        for (int x = 0; x < outputs; x++)
            if (x < tile->result.rows)
                line[x] += load_part(from + x * finish->residual_pitch, lanes);
    }
    activate(finish, line, outputs);
    float *to = tile->result.data + row * tile->result.pitch + column;
    UNROLL
    for (int x = 0; x < outputs; x++)
        if (x < tile->result.rows)
            store_part(to + x * tile->result.pitch, line[x], lanes);
}

INLINE bool transform_output(const cv_winograd_output *tile, int outputs) {
    vec poison = splat(0);
    for (int64_t column = 0; column < tile->result.columns; column += LANES) {
        part lanes = part_of(tile->result.columns - column);
        vec half[SIDE * SIDE], line[SIDE], bias = load_bias(&tile->finish, column, lanes);
        const float *from = tile->sums + column;
        UNROLL
        for (int x = 0; x < SIDE; x++) {
            UNROLL
            for (int y = 0; y < SIDE; y++, from += tile->point_stride)
                line[y] = load(from);
            collect_sums(line, outputs, half + x, SIDE);
        }
        UNROLL
        for (int y = 0; y < outputs; y++) {
            collect_sums(half + y * SIDE, outputs, line, 1);
            if (y == 0 || y == outputs - 1) /* between them, the corners depend on every sum */
                poison = multiply_add(line[0] + line[outputs - 1], splat(0), poison);
            UNROLL
            for (int x = 0; x < outputs; x++)
                line[x] += bias;
            if (y < tile->lines)
                finish_line(tile, outputs, y, column, lanes, line);
        }
    }
    return sum_of_lanes(poison) == 0;
}

bool KERNEL(transform_output)(const cv_winograd_output *tile) {
    cv_winograd_output copy = *tile; /* which no store can alias */
    return tile->kernel == 3 ? transform_output(&copy, 4) : transform_output(&copy, 2);
}
