#include "backends/gpu/operators/portable/tiling.h"

#include <math.h>

#include "base/numbers.h"

enum {
    SHARED_BYTES = 28 << 10,
    ROW_PADDING = 4,
    SHALLOWEST_STEP = 8,
    DEEPEST_STEP = 32,
    MOST_SPLITS = 64,
    MOST_PARTIAL_SUMS = 1 << 23,
};

/* Each has 128 or 256 threads. */
static const cv_tiling tiles[] = {
    {.rows = 128, 128, 8, 8}, {.rows = 128, 64, 8, 8}, {.rows = 128, 32, 8, 4},
    {.rows = 64, 64, 8, 4},   {.rows = 128, 16, 4, 4}, {.rows = 64, 32, 4, 4},
    {.rows = 32, 64, 4, 4},
};

int cv_tiling_threads(const cv_tiling *tiling) {
    return tiling->rows / tiling->thread_rows * tiling->columns / tiling->thread_columns;
}

/* The vectors of 4 that each thread fetches in a step, for a side of the tile. */
static int vectors_each(const cv_tiling *tiling, int side) {
    return (int)cv_ceil_div(side * tiling->depth / 4, cv_tiling_threads(tiling));
}

int cv_tiling_blocks_per_sm(const cv_tiling *tiling, const cv_tiled_shape *shape) {
    int values = tiling->thread_rows * tiling->thread_columns +
                 2 * (tiling->thread_rows + tiling->thread_columns) +
                 4 * (vectors_each(tiling, tiling->rows) + vectors_each(tiling, tiling->columns));
    int registers = values * shape->element_bytes / 4 + 4 * vectors_each(tiling, tiling->rows) + 20;
    return (int)cv_max(1, 65536 / (registers * cv_tiling_threads(tiling)));
}

int64_t cv_tiling_steps(const cv_tiling *tiling, const cv_tiled_shape *shape) {
    return cv_ceil_div(shape->depth, tiling->depth * tiling->splits);
}

int64_t cv_tiling_blocks(const cv_tiling *tiling, const cv_tiled_shape *shape) {
    return cv_ceil_div(shape->rows, tiling->rows) * cv_ceil_div(shape->columns, tiling->columns) *
           shape->groups * tiling->splits;
}

static int64_t partial_sums(const cv_tiling *tiling, const cv_tiled_shape *shape) {
    return tiling->splits == 1 ? 0 : tiling->splits * shape->groups * shape->rows * shape->columns;
}

static bool fits(const cv_tiling *tiling, const cv_tiled_shape *shape) {
    int stage = tiling->depth * (tiling->rows + ROW_PADDING + tiling->columns);
    return 2 * stage * shape->element_bytes <= SHARED_BYTES &&
           partial_sums(tiling, shape) <= MOST_PARTIAL_SUMS;
}

/* In clock cycles, on a multiprocessor that issues 128 threads' instructions in each, and reads 128
 * bytes of shared memory. A block that has it alone waits for memory at every step. */
static double estimate(const cv_gpu_traits *traits, const cv_tiling *t,
                       const cv_tiled_shape *shape) {
    const cv_gpu_info *gpu = traits->gpu;
    const cv_gpu_coefficients *costs = &traits->costs;
    double warps = cv_tiling_threads(t) / 32.0, outputs = t->thread_rows * t->thread_columns;
    double reads = t->depth * (t->thread_rows + t->thread_columns) / 4.0;
    double inputs = vectors_each(t, t->rows), weights = vectors_each(t, t->columns);
    double issue =
        warps / 4 *
        (t->depth * outputs * 128 * shape->product_cycles + reads + 14 * inputs + 5 * weights + 30);
    double shared = warps * (2 * reads + 16 * inputs + 8 * weights);
    double l2 = 4.0 * t->depth * (t->rows + t->columns) / costs->tiled_l2_bytes;
    double step = fmax(fmax(costs->tiled_issue * issue, costs->tiled_shared * shared), l2),
           ends = warps / 4 * (5 * outputs + 120);

    double steps = (double)cv_tiling_steps(t, shape);
    int64_t blocks = cv_ceil_div(cv_tiling_blocks(t, shape), gpu->multiprocessors);
    double throughput = (double)blocks * (steps * step + ends);
    double latency = (double)cv_ceil_div(blocks, cv_tiling_blocks_per_sm(t, shape)) *
                     (steps * fmax(costs->tiled_fetch, 0.6 * step) + costs->tiled_block);
    double summing =
        8.0 * (double)partial_sums(t, shape) / costs->tiled_l2_bytes / gpu->multiprocessors;
    return hypot(throughput, latency) +
           (t->splits > 1 ? costs->launch + costs->plain_kernel + summing : 0);
}

/* Few sizes of image then need kernels of their own. */
static int64_t coarsen(int64_t size) {
    int64_t coarse = 1;
    while (coarse * 4 < size)
        coarse *= 16;
    return coarse;
}

void cv_list_tilings(cv_gpu_search *search) {
    for (int tile = 0; tile < CV_COUNT(tiles); tile++)
        for (int depth = SHALLOWEST_STEP; depth <= DEEPEST_STEP; depth *= 2)
            for (int splits = 1; splits <= MOST_SPLITS; splits += 1 + splits / 4)
                cv_try_tiling(search, CV_NUMBERS(tile, depth, splits));
}

double cv_fit_tiling(const cv_gpu_traits *traits, cv_tiled_shape shape, const int *numbers,
                     cv_tiling *tiling) {
    int tile = numbers[0], depth = numbers[1], splits = (int)cv_max(numbers[2], 1);
    if (tile < 0 || tile >= CV_COUNT(tiles) || (depth != 8 && depth != 16 && depth != 32) ||
        splits > MOST_SPLITS)
        return INFINITY;
    *tiling = tiles[tile];
    tiling->depth = depth;
    tiling->splits = splits;
    if (traits->shapes_vary)
        shape.rows = coarsen(shape.rows);
    return fits(tiling, &shape) ? estimate(traits, tiling, &shape) : INFINITY;
}
