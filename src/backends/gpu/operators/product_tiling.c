#include "backends/gpu/operators/product_tiling.h"

#include <math.h>

#include "backends/gpu/operators/tuning.h"
#include "base/numbers.h"

enum {
    REGISTERS_PER_SM = 65536,
    MOST_REGISTERS = 255,
    MOST_COUNTED_OPERANDS = 8, /* so that the smallest tile always fits */
    BARRIER_BYTES = 1024,
    MOST_STAGES = 48,
    STREAMING_STAGES = 5,
    DEEPEST_STAGING = 4,
    ROOMY_SHARED_BYTES = 128 << 10,
    STAGED_BYTES_IN_FLIGHT = 48 << 10, /* on each multiprocessor, to keep memory busy */
};

static int64_t block_rows(const cv_product_tiling *tiling) {
    return 64 * (int64_t)tiling->warpgroups * tiling->tiles;
}

static int count_whole_operands(const cv_node *node) {
    int count = 0;
    for (int i = 0; i < node->epilogue.count; i++) {
        const cv_step *step = &node->epilogue.steps[i];
        count += step->function == CV_FN_INPUT && !node->inputs[step->input]->constant;
    }
    return (int)cv_min(count, MOST_COUNTED_OPERANDS);
}

static int count_registers(const cv_product *product, const cv_product_tiling *tiling) {
    int line = 8 * product->slabs, sums = tiling->columns / 2;
    int pending = product->node->prologue.count > 0 ? 2 * line : line;
    int per_tile = sums + line + pending * tiling->ahead + (product->pointwise ? 4 : 8);
    if (product->storage == CV_FLOAT32)
        per_tile += sums + 2 * line;
    if (tiling->overlaps)
        per_tile += line + 8;
    if (tiling->fetches_early && product->node->input_count > product->node->own_input_count)
        per_tile += sums / 2;
    if (product->merged_groups > 1)
        per_tile += 8;
    /* One operand of the epilogue fits where the lines were. */
    int operands = count_whole_operands(product->node);
    if (operands > 1)
        per_tile = (int)cv_max(
            per_tile, sums + 24 + operands * sums / (product->storage == CV_FLOAT32 ? 1 : 2));
    return (int)cv_round_up(tiling->tiles * per_tile + 20, 8);
}

static int blocks_that_fit(int registers, const cv_product_tiling *tiling) {
    return registers > MOST_REGISTERS ? 0
                                      : REGISTERS_PER_SM / (registers * 128 * tiling->warpgroups);
}

void cv_fit_product_rows(const cv_product *product, cv_product_tiling *t) {
    t->row_tiles = cv_ceil_div(product->rows, block_rows(t));
    t->row_blocks = t->keeps_weights ? cv_min(t->row_tiles, t->most_row_blocks) : t->row_tiles;
}

/* Pays only for blocks that go on to further tiles. */
static void add_staging(const cv_gpu_info *gpu, const cv_product *product, cv_product_tiling *t) {
    int bytes = cv_staged_bytes(gpu, product) * t->warpgroups;
    if (bytes == 0 || t->tiles > 1 || t->row_tiles <= t->row_blocks)
        return;
    int barriers = 128 * t->warpgroups;
    int room = cv_shared_bytes_each(gpu, t->blocks_per_sm) - t->shared_bytes - barriers;
    int wanted = (int)cv_ceil_div(STAGED_BYTES_IN_FLIGHT, (int64_t)bytes * t->blocks_per_sm) + 1;
    t->staging = (cv_staging_slots){
        (int)cv_max(0, cv_min(cv_min(DEEPEST_STAGING, wanted), room / bytes)), t->shared_bytes};
    if (t->staging.depth > 0) {
        t->shared_bytes += barriers + t->staging.depth * bytes;
        t->ahead = 1;
    }
}

/* Fills in the rest of a tiling from its shape. False if it does not fit the GPU. */
static bool complete(const cv_gpu_info *gpu, const cv_product *product, cv_product_tiling *t) {
    t->steps = (int)cv_ceil_div(product->lines, t->split);
    t->column_tiles = cv_ceil_div(product->packed_columns, t->columns);
    t->row_tiles = cv_ceil_div(product->rows, block_rows(t));
    if (t->split > 1 &&
        (!cv_gpu_has(gpu, CV_CLUSTERS) || t->tiles > 1 || t->split > product->lines ||
         product->merged_groups > 1 || product->matrices > 1))
        return false;
    int64_t others = t->column_tiles * product->groups * t->split;
    int64_t wanted = cv_ceil_div(t->row_tiles * others, gpu->multiprocessors);

    /* With room to spare, the next kernel's blocks can start beside these. */
    bool is_light = wanted * t->warpgroups <= 2;
    t->fetches_early = is_light && t->columns * t->tiles <= 64;
    int most_ahead = t->ahead                              ? t->ahead
                     : is_light                            ? (t->steps <= 9 ? 9 : 3)
                     : t->steps <= 4 && product->pointwise ? 4
                                                           : 1;
    int most_blocks =
        (int)cv_min(t->blocks_per_sm ? t->blocks_per_sm : 8 / t->warpgroups, wanted + is_light);
    t->ahead = 1;
    t->blocks_per_sm = (int)cv_min(most_blocks, blocks_that_fit(count_registers(product, t), t));
    if (t->blocks_per_sm < 1)
        return false;
    t->overlaps = product->storage == CV_FLOAT16 && t->steps > 1;
    t->overlaps &= blocks_that_fit(count_registers(product, t), t) >= t->blocks_per_sm;
    /* Other depths would unroll the loop over taps several times. */
    if (product->taps > 1 && t->steps > 2 * product->taps)
        most_ahead = (int)cv_min(most_ahead, 3);
    for (t->ahead = (int)cv_min(most_ahead, t->steps); t->ahead > 1; t->ahead--)
        if (blocks_that_fit(count_registers(product, t), t) >= t->blocks_per_sm)
            break;

    int slot = t->columns * cv_product_line_bytes(product);
    int fixed =
        BARRIER_BYTES + cv_prologue_bytes(product) + cv_constant_bytes(product->node, t->columns) +
        (t->split > 1 ? (int)block_rows(t) * t->columns * 4 / t->split * (t->split - 1) : 0);
    for (;; t->blocks_per_sm--) {
        if (t->blocks_per_sm == 0)
            return false;
        int room = cv_shared_bytes_each(gpu, t->blocks_per_sm) - fixed;
        t->stages = (int)cv_min(cv_min(t->steps, MOST_STAGES), room / slot);
        if (t->stages >= cv_min(t->steps, 3))
            break;
    }
    /* What shared memory leaves is L1 cache, which holds the taps' common pixels. */
    bool crowds_l1 =
        t->streams && (fixed + t->stages * slot) * t->blocks_per_sm > ROOMY_SHARED_BYTES;
    if (t->streams && (t->stages < t->steps || !crowds_l1 || t->steps <= STREAMING_STAGES))
        return false;
    if ((t->stages < t->steps && !is_light) || t->streams)
        t->stages = (int)cv_min(
            t->stages,
            cv_max(3, cv_min(STREAMING_STAGES, ROOMY_SHARED_BYTES / t->blocks_per_sm / slot)));
    t->shared_bytes = fixed + t->stages * slot;
    t->prologue_at = t->shared_bytes - cv_prologue_bytes(product);
    t->keeps_weights = t->stages == t->steps && t->split == 1;
    t->most_row_blocks = cv_max(1, (int64_t)gpu->multiprocessors * t->blocks_per_sm / others);
    cv_fit_product_rows(product, t);
    add_staging(gpu, product, t);
    return true;
}

/* The costs below are in clock cycles. They were fitted to 800 measured tilings on an H100,
 * whose times they give within about 20%. */

static double tensor_cycles(const cv_product *product, const cv_product_tiling *t) {
    int passes = product->storage == CV_FLOAT32 ? 3 : 1;
    return t->tiles * fmax(t->columns, 48) * passes * product->slabs;
}

/* Of the instructions that apply a prologue to a line, or split its floats. */
static double preparing_cycles(const cv_product *product, const cv_product_tiling *t) {
    int steps = product->node->prologue.count;
    return t->tiles * product->slabs *
           ((steps > 0 ? 24 * (steps + 2) : 0) + (product->storage == CV_FLOAT32 ? 50 : 0));
}

/* What one block takes of a busy multiprocessor, whose limit may be its tensor cores, its L1 and
 * shared memory, L2, or its instructions. */
static double busy_cycles(const cv_product *product, const cv_product_tiling *t) {
    double slabs = t->tiles * product->slabs, passes = product->storage == CV_FLOAT32 ? 3 : 1;
    double weights = (double)t->columns * cv_product_line_bytes(product);
    double l1 = slabs * ((t->staging.depth ? 43 : 71) + t->columns * passes / 2);
    double l2 = (slabs * 4096 / fmin((double)product->taps, 2.5) +
                 (t->keeps_weights ? 0 : weights / t->warpgroups)) /
                42;
    double line = fmax(fmax(tensor_cycles(product, t), preparing_cycles(product, t)), fmax(l1, l2));
    double column =
        3.4 + 0.6 * product->node->epilogue.count + (t->split > 1 ? 12 - 10.0 / t->split : 0);
    return t->warpgroups * (t->steps * line + t->tiles * t->columns * column + 30);
}

/* What one block takes on an idle multiprocessor, where nothing hides its latencies. */
static double alone_cycles(const cv_product *product, const cv_product_tiling *t) {
    bool is_staged = t->staging.depth > 0;
    bool crowds_l1 = t->shared_bytes * t->blocks_per_sm > 160000;
    double load = t->ahead >= t->steps || is_staged ? 0 : (crowds_l1 ? 780.0 : 440.0) / t->ahead;
    double line = hypot(tensor_cycles(product, t) + preparing_cycles(product, t),
                        t->stages < t->steps ? 710 : 610) +
                  (t->overlaps ? 0 : 225);
    double exchange = t->split > 1 ? 950 + 10.0 * t->warpgroups * t->columns : 0;
    return t->steps * fmax(line, load) + (is_staged ? 0 : 100) + 15.0 * t->tiles * t->columns +
           exchange;
}

static double estimate(const cv_gpu_info *gpu, const cv_product *product,
                       const cv_product_tiling *t) {
    /* A cluster stays within one group of multiprocessors, so large ones leave some idle. */
    int64_t usable =
        t->split > 2 ? cv_max(1, gpu->multiprocessors * 10 / 11) : gpu->multiprocessors;
    int64_t blocks =
        cv_ceil_div(t->row_blocks * t->column_tiles * product->groups * t->split, usable);
    double rounds = (double)cv_ceil_div(t->row_tiles, t->row_blocks);
    double waves = (double)cv_ceil_div(blocks, t->blocks_per_sm);
    double throughput = rounds * (double)blocks * busy_cycles(product, t);
    double latency = rounds * waves * alone_cycles(product, t) + 100 * (waves - 1);
    /* Where no block can start early, the first weights are waited for. */
    double weights = blocks < t->blocks_per_sm ? 0
                                               : (double)blocks * t->stages * t->columns *
                                                     cv_product_line_bytes(product) / 400;
    return cbrt(pow(throughput, 3) + pow(latency, 3)) + weights;
}

cv_product_tiling cv_choose_product_tiling(const cv_gpu_info *gpu, const cv_product *product) {
    cv_product_tiling best = {1, 1, CV_GROUP_COLUMNS, .split = 1};
    if (cv_tuning_override("product",
                           (int *[]){&best.warpgroups, &best.tiles, &best.columns, &best.split,
                                     &best.ahead, &best.blocks_per_sm},
                           6)) {
        best.columns = (int)cv_min(best.columns, product->packed_columns);
        if (complete(gpu, product, &best)) {
            best.cycles = estimate(gpu, product, &best);
            return best;
        }
    }
    double least = INFINITY;
    for (int columns = CV_GROUP_COLUMNS; columns <= cv_min(256, product->packed_columns);
         columns += CV_GROUP_COLUMNS) {
        for (int shape = 0; shape < 4 * 2 * 4 * 2; shape++) {
            cv_product_tiling tiling = {1 + shape % 4, 1 + shape / 4 % 2, columns,
                                        .split = 1 << shape / 8 % 4, .streams = shape / 32};
            /* Warp-level products need two tiles to reuse their weights; warpgroup ones do not. */
            if (tiling.tiles > 1 && cv_gpu_has(gpu, CV_WARPGROUP_MMA))
                continue;
            double cycles =
                complete(gpu, product, &tiling) ? estimate(gpu, product, &tiling) : least;
            if (cycles < least) {
                least = cycles;
                best = tiling;
                best.cycles = cycles;
            }
        }
    }
    return best;
}

double cv_value_bytes(const cv_value *value) {
    return (double)cv_shape_count(&value->shape) *
           (double)cv_type_size(value->layout.buffer->storage);
}

double cv_operand_bytes(const cv_node *node) {
    double bytes = 0;
    for (int i = node->own_input_count; i < node->input_count; i++)
        bytes += cv_value_bytes(node->inputs[i]);
    return bytes;
}

double cv_kernel_cycles(const cv_gpu_info *gpu, double cycles, double bytes) {
    const double launch = 1200, bytes_per_sm_cycle = bytes < (double)gpu->l2_bytes / 2 ? 24 : 12;
    return launch + fmax(cycles, bytes / bytes_per_sm_cycle / gpu->multiprocessors);
}

double cv_separate_product_cycles(const cv_gpu_info *gpu, const cv_product *product) {
    const cv_node *node = product->node;
    return cv_kernel_cycles(gpu, cv_choose_product_tiling(gpu, product).cycles,
                            cv_value_bytes(node->inputs[0]) + cv_value_bytes(node->outputs[0]) +
                                cv_operand_bytes(node));
}
