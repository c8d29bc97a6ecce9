/* Winograd's transforms, on the points 0, +-A, +-B and infinity. Points near 1 in size lose less
 * accuracy than the usual +-1 and +-2, and cost the same with fused multiply-adds. The divisors of
 * the interpolation are applied to the sums, which keeps the weights' transform cheap enough to do
 * during a run. */
#include <float.h>
#include <stdalign.h>

#include "backends/cpu/kernels/winograd_tile.h"

#define A 0.625
#define B 1.5
/* Between the telltale points' squares and a pixel's. White noise has about 500. */
#define MAX_CONTRAST 1e6F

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

INLINE void collect_sums(const vec *m, int side, int outputs, vec *to, int step) {
    if (side == CV_WINOGRAD_SMALL_SIDE) {
        to[0] = m[0] + m[1] + m[2];
        to[step] = m[1] - m[2] + m[3];
        return;
    }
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
    for (int i = 0; i < SIDE; i++) {
        store(to, points[i]);
        ADVANCE(to, stride);
    }
    return to;
}

/* Every input that can spread beyond its windows has a share in two of these points. */
INLINE bool is_telltale(int x, int y) {
    bool x_outer = x == 0 || x == SIDE - 1, y_outer = y == 0 || y == SIDE - 1;
    return (x == 1 || x == 3) ? y == x || y_outer : x_outer && (y == 1 || y == 3);
}

/* Returns the sum of the telltale points' squares. */
INLINE vec transform_input_vector(const cv_winograd_input *tile, int64_t channel, part lanes,
                                  float *to) {
    vec half[SIDE * SIDE], line[SIDE];
    const float *row = (const float *)tile->corner + channel;
    UNROLL
    for (int y = 0; y < SIDE; y++, row += tile->row_stride) {
        load_tile_row(tile, row, y, SIDE, lanes, line);
        spread_inputs(line, half + y, SIDE);
    }
    int64_t stride = tile->point_stride;
    vec energy = splat(0);
    UNROLL
    for (int x = 0; x < SIDE; x++) {
        spread_inputs(half + x * SIDE, line, 1);
        to = store_points(to, stride, line);
        UNROLL
        for (int y = 0; y < SIDE; y++)
            if (is_telltale(x, y))
                energy = multiply_add(line[y], line[y], energy);
    }
    return energy;
}

/* `cell`, or the nearest that has a bit in `inside`. */
INLINE int nearest_inside(unsigned inside, int cell) {
    return (int)cv_min(cv_max(cell, __builtin_ctz(inside)), 31 - __builtin_clz(inside));
}

/* The least sum of squares among the four middle pixels, of which every window holds one. A pixel
 * of zeros says nothing of the data's scale, and counts as one of ones. */
static float faintest_middle(const cv_winograd_input *tile) {
    const float *pixels[4];
    vec energies[4] = {0};
    UNROLL
    for (int i = 0; i < 4; i++)
        pixels[i] = (const float *)tile->corner +
                    nearest_inside(tile->rows, 2 + i / 2) * tile->row_stride +
                    nearest_inside(tile->columns, 2 + i % 2) * tile->pixel_stride;
    for (int64_t channel = 0; channel < tile->channels; channel += LANES) {
        UNROLL
        for (int i = 0; i < 4; i++) {
            vec x = load_part(pixels[i] + channel, part_of(tile->channels - channel));
            energies[i] = multiply_add(x, x, energies[i]);
        }
    }
    float least = FLT_MAX;
    UNROLL
    for (int i = 0; i < 4; i++) {
        float energy = sum_of_lanes(energies[i]);
        energy = energy > 0 ? energy : (float)tile->channels;
        least = energy < least ? energy : least;
    }
    return least;
}

bool KERNEL(transform_input)(const cv_winograd_input *tile) {
    float *chunk = tile->result;
    vec energy = splat(0);
    for (int64_t first = 0; first < tile->channels; first += tile->chunk_channels) {
        int64_t count = cv_min(tile->chunk_channels, tile->channels - first);
        for (int64_t i = 0; i < count; i += LANES)
            energy += transform_input_vector(tile, first + i, part_of(count - i), chunk + i);
        chunk += tile->chunk_stride;
    }
    return tile->rows && tile->columns &&
           sum_of_lanes(energy) * (1 / MAX_CONTRAST) > faintest_middle(tile);
}

INLINE vec evaluate_row(const float *taps, int64_t stride, int kernel, vec point) {
    vec sum = load(taps + (kernel - 1) * stride);
    UNROLL
    for (int x = kernel - 2; x >= 0; x--)
        sum = multiply_add(sum, point, load(taps + x * stride));
    return sum;
}

/* Writes the six points that make line `x` of the transformed weights. */
INLINE void transform_weight_line(int kernel, int x, const float *taps, int64_t tap_stride,
                                  int64_t count, float *to, int64_t point_stride,
                                  const float *upcoming) {
    static const float points[SIDE] = {0, A, -A, B, -B, 0};
    bool outer = x == 0 || x == SIDE - 1; /* at 0 and infinity a polynomial is one of its terms */
    taps += x == SIDE - 1 ? (kernel - 1) * tap_stride : 0;
    for (int64_t i = 0; i < count; i += LANES) {
        vec column[SIDE], line[SIDE];
        const float *row = taps + i;
        UNROLL
        for (int y = 0; y < kernel; y++, row += kernel * tap_stride)
            column[y] = outer ? load(row) : evaluate_row(row, tap_stride, kernel, splat(points[x]));
        spread_weights(column, kernel, line, 1);
        store_points(to + i, point_stride, line);
        __builtin_prefetch(upcoming + i / 2, 0, 2);
    }
}

void KERNEL(transform_weights)(const cv_winograd_weights *weights) {
    int64_t count = weights->channels * weights->width;
    for (int x = 0; x < SIDE; x++) {
        float *to = weights->result + x * SIDE * count;
        if (weights->kernel == 3)
            transform_weight_line(3, x, weights->taps, count, count, to, count, weights->taps);
        else
            transform_weight_line(5, x, weights->taps, count, count, to, count, weights->taps);
    }
}

enum {
    CHUNK_CHANNELS = 16, /* whose weights are transformed at once, into the L1 cache */
    MADE_STRIDE = (CHUNK_CHANNELS * CV_LEAN_VECTORS + 1) * LANES,
    POINTS_AT_ONCE = 3,
};

/* Three points, for one set of tiles and one chunk of channels. */
typedef struct {
    const float *weights, *inputs;
    float *sums;
    int64_t channels;
    bool continues; /* from an earlier chunk */
    uintptr_t prefetch, prefetch_step;
} point_product;

INLINE void add_channel(const float *weights, const float *inputs, int tiles, int vectors,
                        vec *sums) {
    UNROLL
    for (int point = 0; point < POINTS_AT_ONCE; point++) {
        vec line[CV_LEAN_VECTORS];
        UNROLL
        for (int j = 0; j < vectors; j++)
            line[j] = load_once(weights + point * MADE_STRIDE + j * LANES);
        UNROLL
        for (int i = 0; i < tiles; i++) {
            vec input = splat(inputs[(point * WINOGRAD_TILES + i) * LANES]);
            UNROLL
            for (int j = 0; j < vectors; j++, sums++)
                *sums = multiply_add(input, line[j], *sums);
        }
    }
}

INLINE float *sum_address(float *sums, int index, int tiles, int vectors) {
    int point = index / vectors / tiles, tile = index / vectors % tiles;
    return sums + ((tile * CV_WINOGRAD_POINTS + point) * vectors + index % vectors) * LANES;
}

INLINE void multiply_points(point_product *at, int tiles, int vectors) {
    vec sums[POINTS_AT_ONCE * WINOGRAD_TILES * CV_LEAN_VECTORS];
    point_product work = *at;
    int count = POINTS_AT_ONCE * tiles * vectors;
    UNROLL
    for (int i = 0; i < count; i++)
        sums[i] = splat(0);
    if (work.continues) {
        UNROLL
        for (int i = 0; i < count; i++)
            sums[i] = load(sum_address(work.sums, i, tiles, vectors));
    }
    for (int64_t left = work.channels; left > 0; left -= LANES) {
        for (int64_t k = 0; k < cv_min(left, LANES); k++, work.weights += vectors * LANES) {
            add_channel(work.weights, work.inputs + k, tiles, vectors, sums);
            __builtin_prefetch((const void *)work.prefetch, 0, 2);
            work.prefetch += work.prefetch_step;
        }
        work.inputs += CV_WINOGRAD_POINTS * WINOGRAD_TILES * LANES;
    }
    at->prefetch = work.prefetch;
    UNROLL
    for (int i = 0; i < count; i++)
        store(sum_address(work.sums, i, tiles, vectors), sums[i]);
}

static __attribute__((noinline)) void multiply_any_points(point_product *at, int64_t tiles,
                                                          int64_t vectors) {
    UNROLL
    for (int count = WINOGRAD_TILES; count > 0; count--) {
        if (tiles == count && vectors == CV_LEAN_VECTORS)
            multiply_points(at, count, CV_LEAN_VECTORS);
        else if (tiles == count)
            multiply_points(at, count, 1);
    }
}

/* Meanwhile the next chunk's nine taps are fetched: half of one during each line's transform, and a
 * whole one during its products. */
static void multiply_chunk(const cv_winograd_product *product, int x, int64_t first,
                           point_product *at) {
    alignas(vec) float made[SIDE * MADE_STRIDE];
    int64_t width = product->vectors * LANES, tap_stride = product->channels * width;
    at->channels = cv_min(CHUNK_CHANNELS, product->channels - first);
    at->continues = first > 0;
    const float *taps = product->taps + first * width;
    const float *next = first + CHUNK_CHANNELS < product->channels ? taps + CHUNK_CHANNELS * width
                                                                   : product->taps + 9 * tap_stride;
    transform_weight_line(3, x, taps, tap_stride, at->channels * width, made, MADE_STRIDE,
                          next + (SIDE + x / 2) * tap_stride + x % 2 * CHUNK_CHANNELS * width / 2);
    at->prefetch = (uintptr_t)(next + x * tap_stride);
    const float *set = product->inputs + first * CV_WINOGRAD_POINTS * WINOGRAD_TILES;
    for (int64_t tile = 0; tile < product->tiles;
         tile += WINOGRAD_TILES, set += product->set_stride) {
        for (int y = 0; y < SIDE; y += POINTS_AT_ONCE) {
            at->weights = made + y * MADE_STRIDE;
            at->inputs = set + (x * SIDE + y) * WINOGRAD_TILES * LANES;
            at->sums = product->sums + (tile * CV_WINOGRAD_POINTS + x * SIDE + y) * width;
            multiply_any_points(at, cv_min(WINOGRAD_TILES, product->tiles - tile),
                                product->vectors);
        }
    }
}

void KERNEL(multiply_tiles)(const cv_winograd_product *product) {
    int64_t passes = cv_ceil_div(product->tiles, WINOGRAD_TILES) * SIDE / POINTS_AT_ONCE;
    point_product at = {
        .prefetch_step = (uintptr_t)cv_ceil_div(product->vectors * (int64_t)sizeof(vec), passes)};
    for (int64_t first = 0; first < product->channels; first += CHUNK_CHANNELS)
        for (int x = 0; x < SIDE; x++)
            multiply_chunk(product, x, first, &at);
}

/* Of one tile, at one vector of columns. */
typedef struct {
    const float *sums, *residual;
    float *result;
    int64_t pixels;
    part lanes;
    vec bias;
} output_tile;

INLINE void finish_line(const cv_winograd_output *all, const output_tile *tile, int outputs,
                        int64_t row, vec *line) {
    if (tile->residual) {
        const float *from = tile->residual + row * all->finish.residual_pitch;
        UNROLL
        for (int x = 0; x < outputs; x++) {
            if (x < tile->pixels)
                line[x] += load_part(from, tile->lanes);
            __builtin_prefetch(from + 8 * all->finish.residual_pitch);
            ADVANCE(from, all->finish.residual_pitch);
        }
    }
    activate(&all->finish, line, outputs);
    float *to = tile->result + row * all->result.pitch;
    UNROLL
    for (int x = 0; x < outputs; x++) {
        if (__builtin_expect(x >= tile->pixels, 0))
            break;
        store_part(to, line[x], tile->lanes);
        __builtin_prefetch(to + 8 * all->result.pitch, 1);
        ADVANCE(to, all->result.pitch);
    }
}

/* Returns zeros if every result is finite. */
INLINE vec transform_tile(const cv_winograd_output *all, const output_tile *tile, int side,
                          int outputs) {
    vec half[SIDE * SIDE], line[SIDE], corners = splat(0);
    const float *from = tile->sums;
    UNROLL
    for (int x = 0; x < side; x++) {
        UNROLL
        for (int y = 0; y < side; y++) {
            line[y] = load(from);
            ADVANCE(from, all->point_stride);
        }
        collect_sums(line, side, outputs, half + x, SIDE);
    }
    UNROLL
    for (int y = 0; y < outputs; y++) {
        collect_sums(half + y * SIDE, side, outputs, line, 1);
        if (y == 0 || y == outputs - 1) /* between them, the corners depend on every sum */
            corners += line[0] + line[outputs - 1];
        UNROLL
        for (int x = 0; x < outputs; x++)
            line[x] += tile->bias;
        if (__builtin_expect(y < all->lines, 1))
            finish_line(all, tile, outputs, y * all->image_width, line);
    }
    return corners * 0;
}

INLINE uint64_t transform_output(const cv_winograd_output *all, int side, int outputs) {
    const cv_finish *finish = &all->finish;
    uint64_t spoilt = 0;
    for (int64_t i = 0, x = 0; x < all->result.rows; i++, x += outputs) {
        vec poison = splat(0);
        for (int64_t column = 0; column < all->result.columns; column += LANES) {
            part lanes = part_of(all->result.columns - column);
            output_tile tile = {
                all->sums + i * all->tile_stride + column,
                finish->residual ? finish->residual + x * finish->residual_pitch + column : NULL,
                all->result.data + x * all->result.pitch + column,
                all->result.rows - x,
                lanes,
                load_bias(finish, column, lanes)};
            poison += transform_tile(all, &tile, side, outputs);
        }
        spoilt |= (uint64_t)(sum_of_lanes(poison) != 0) << i;
    }
    return spoilt;
}

uint64_t KERNEL(transform_output)(const cv_winograd_output *tiles) {
    if (tiles->side == CV_WINOGRAD_SMALL_SIDE)
        return transform_output(tiles, CV_WINOGRAD_SMALL_SIDE, 2);
    return tiles->outputs == 4 ? transform_output(tiles, SIDE, 4)
                               : transform_output(tiles, SIDE, 2);
}
