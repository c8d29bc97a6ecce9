#include "backends/gpu/operators/deep_tiling.h"

#include "backends/gpu/operators/residency.h"

enum {
    MOST_SHARERS = 3,
    MOST_M_TILES = 4,
    MOST_COLUMNS = 256,
    OTHER_REGISTERS = 28, /* of a consumer, beside its sums and the epilogue's operands */
    PRODUCER_REGISTERS = 24,
    UNROLLED_REGISTERS = 120, /* of a producer whose copies are unrolled, beside FEW_SUMS */
    FEW_SUMS = 64,
    NORMING_REGISTERS = 80, /* of a producer that applies a norm */
    MOST_STRIP_TAPS = 9,    /* they are unrolled */
    FEWEST_SLOTS = 3,
    MOST_SLOTS = 16,
    MOST_KEPT_K_TILES = 32,
    BARRIER_BYTES = 1024,
    NARROW_K_TILES = 8, /* that FP8's sums may go through */
};

static int64_t window_span(const cv_gemm *gemm, int axis) {
    const cv_window *window = &gemm->geometry.window;
    return (window->kernel[axis] - 1) * window->dilation[axis];
}

/* The padding before a line or a plane serves as that after the one before. */
static int64_t strip_extent(const cv_gemm *gemm, int axis) {
    return gemm->geometry.in[axis] + gemm->geometry.window.pad_begin[axis];
}

static bool suits_strips(const cv_gemm *gemm, int axis) {
    const cv_window *window = &gemm->geometry.window;
    int64_t extent = strip_extent(gemm, axis), out = gemm->geometry.out[axis];
    return window->kernel[axis] > 1 && window->stride[axis] == 1 &&
           out + window_span(gemm, axis) <= extent + window->pad_begin[axis] && out <= extent &&
           extent <= 2 * out;
}

int cv_deep_strip_axes(const cv_gemm *gemm) {
    return !suits_strips(gemm, CV_WIDTH)                                                    ? 0
           : suits_strips(gemm, CV_HEIGHT) && gemm->geometry.in[CV_WIDTH] < CV_MOST_WINDOWS ? 2
                                                                                            : 1;
}

static int tile_rows(const cv_deep_config *c) {
    return 64 * c->m_tiles * cv_deep_sharers(c);
}

cv_deep_grid cv_deep_grid_of(const cv_gpu_info *gpu, const cv_gemm *gemm, const cv_deep_config *c) {
    cv_deep_grid grid = {.rows = gemm->geometry.batch};
    for (int axis = 0; axis < CV_MAX_SPATIAL; axis++)
        grid.rows *= grid.windows[axis] =
            axis > CV_WIDTH - c->strip_axes ? strip_extent(gemm, axis) : gemm->geometry.out[axis];
    int64_t multiple = c->keeps_weights ? c->column_tiles : 1;
    grid.tiles = cv_ceil_div(grid.rows, (int64_t)tile_rows(c) * c->cluster) * c->column_tiles;
    grid.clusters =
        c->has_one_tile
            ? grid.tiles
            : cv_min(grid.tiles,
                     cv_max(1, gpu->multiprocessors / c->cluster / multiple) * multiple);
    return grid;
}

/* The consumers have what the producers do not need. What their sums leave goes to the epilogue's
 * operands. */
static bool fit_registers(const cv_deep_layer *layer, cv_deep_config *c) {
    const cv_gemm *gemm = &layer->gemm;
    int warpgroups = c->consumers + 1, lanes = cv_best_result_lanes(gemm, c->columns);
    int at_launch = 512 / warpgroups / 8 * 8;
    int sums = c->m_tiles * c->columns / 2;
    int least = layer->image_norm ? NORMING_REGISTERS : PRODUCER_REGISTERS;
    if (c->has_one_tile && c->consumers == 2 && sums <= FEW_SUMS)
        least = UNROLLED_REGISTERS;
    int each = c->consumer_registers = (at_launch * warpgroups - least) / c->consumers / 8 * 8;
    c->producer_registers = at_launch * warpgroups - c->consumers * each;
    /* The assembler holds each instruction to the registers that the kernel starts with. */
    if (c->columns / 2 + OTHER_REGISTERS > at_launch)
        return false;
    int constants = cv_constant_bytes(gemm->node, 64) / 64 * lanes / 4;
    int spare = each - OTHER_REGISTERS - sums - (constants > 8 ? constants - 8 : 0);
    int group = c->m_tiles * lanes * layer->operand_bytes / 2;
    c->operand_columns =
        (int)cv_min(c->columns, 4L * lanes * (group > 0 ? spare / group : c->columns));
    return spare >= group && (c->narrow_steps == 0 || each - OTHER_REGISTERS >= 2 * sums);
}

/* The rings hold as many K-tiles as each other, unless the weights are kept. */
static bool fit_rings(const cv_gpu_info *gpu, const cv_gemm *gemm, cv_deep_config *c) {
    cv_deep_ring *weights = &c->weights, *inputs = &c->inputs;
    int64_t rows = cv_round_up(tile_rows(c) + (c->strip_axes > 0) * window_span(gemm, CV_WIDTH) +
                                   window_span(gemm, CV_HEIGHT) * c->strip_pitch,
                               8);
    if (rows > (c->spatial_axes > 0 ? CV_MOST_WINDOWS : CV_MOST_BOX))
        return false;
    inputs->slot_bytes = (int)rows * CV_K_TILE_BYTES;
    weights->slot_bytes = c->columns * CV_K_TILE_BYTES;
    int constant_bytes = cv_constant_bytes(gemm->node, (int64_t)c->column_tiles * c->columns);
    int room = gpu->shared_bytes - BARRIER_BYTES - (int)cv_round_up(constant_bytes, 128);
    int depth = MOST_SLOTS;
    for (; depth >= FEWEST_SLOTS; depth--) {
        weights->slots = c->keeps_weights ? (int)gemm->k_tiles : depth;
        inputs->slots = (int)cv_ceil_div(depth + c->strip_taps - 1, c->strip_taps);
        if (weights->slots * weights->slot_bytes + inputs->slots * inputs->slot_bytes <= room)
            break;
    }
    if (c->has_one_tile) {
        weights->slots = (int)cv_min(weights->slots, gemm->k_tiles);
        inputs->slots = (int)cv_min(inputs->slots, gemm->k_tiles / c->strip_taps);
    }
    weights->slots_at =
        cv_take_shared(&c->shared_bytes, (int64_t)weights->slots * weights->slot_bytes);
    inputs->slots_at =
        cv_take_shared(&c->shared_bytes, (int64_t)inputs->slots * inputs->slot_bytes);
    c->barriers_at = cv_take_shared(&c->shared_bytes, BARRIER_BYTES);
    c->constants_at = cv_take_shared(&c->shared_bytes, constant_bytes);
    return depth >= FEWEST_SLOTS;
}

static bool is_well_formed(const cv_gpu_info *gpu, const cv_gemm *gemm, const cv_deep_config *c) {
    return c->consumers >= 2 && c->consumers <= MOST_SHARERS && c->m_tiles >= 1 &&
           c->m_tiles <= MOST_M_TILES && c->columns > 0 && c->columns <= MOST_COLUMNS &&
           c->columns % CV_GROUP_COLUMNS == 0 && c->cluster >= 1 &&
           c->cluster <= cv_min(2, gpu->multiprocessors) && cv_suits_followers(gemm, c->columns) &&
           (!c->keeps_weights || (c->cluster == 1 && gemm->k_tiles <= MOST_KEPT_K_TILES));
}

bool cv_complete_deep_tiling(const cv_gpu_info *gpu, const cv_deep_layer *layer, const int *numbers,
                             cv_deep_config *c) {
    const cv_gemm *gemm = &layer->gemm;
    int64_t channel_bytes = gemm->group_channels * (int64_t)cv_type_size(gemm->storage);
    *c = (cv_deep_config){.consumers = numbers[0] == 1 ? 2 : numbers[0],
                          .m_tiles = numbers[1],
                          .columns = numbers[2],
                          .takes_turns = numbers[0] == 1,
                          .cluster = numbers[3],
                          .keeps_weights = numbers[5] != 0,
                          .spatial_axes = layer->spatial_axes,
                          .fills_padding = layer->fills_padding,
                          .runs = layer->runs,
                          .last_depth = (int)((channel_bytes - 1) % CV_K_TILE_BYTES / 32 + 1),
                          .strip_axes = numbers[4]};
    if (!is_well_formed(gpu, gemm, c) || c->strip_axes < 0 || c->strip_axes > layer->strip_axes)
        return false;
    const int64_t *taps = gemm->geometry.window.kernel;
    c->strip_taps =
        (int)((c->strip_axes > 0 ? taps[CV_WIDTH] : 1) * (c->strip_axes > 1 ? taps[CV_HEIGHT] : 1));
    c->strip_pitch = c->strip_axes > 1 ? (int)strip_extent(gemm, CV_WIDTH) : 0;
    if (c->strip_taps > MOST_STRIP_TAPS)
        return false;
    c->column_tiles = (int)cv_ceil_div(gemm->group_outputs, c->columns);
    if (gemm->storage == CV_FLOAT8 && gemm->k_tiles > NARROW_K_TILES)
        c->narrow_steps = (int)cv_max(1, NARROW_K_TILES / c->strip_taps);
    cv_deep_grid grid = cv_deep_grid_of(gpu, gemm, c);
    c->has_one_tile = grid.clusters == grid.tiles;
    return fit_registers(layer, c) && fit_rings(gpu, gemm, c);
}

void cv_list_deep_tilings(const cv_deep_layer *layer, cv_gpu_search *search) {
    int64_t widest = cv_min(MOST_COLUMNS, layer->gemm.packed_columns);
    for (int columns = CV_GROUP_COLUMNS; columns <= widest; columns += CV_GROUP_COLUMNS)
        for (int sharers = 1; sharers <= MOST_SHARERS; sharers++)
            for (int m_tiles = 1; m_tiles <= MOST_M_TILES; m_tiles++)
                for (int strip = 0; strip <= layer->strip_axes; strip++) {
                    cv_try_tiling(search, CV_NUMBERS(sharers, m_tiles, columns, 1, strip, 0));
                    cv_try_tiling(search, CV_NUMBERS(sharers, m_tiles, columns, 1, strip, 1));
                    cv_try_tiling(search, CV_NUMBERS(sharers, m_tiles, columns, 2, strip, 0));
                }
}
