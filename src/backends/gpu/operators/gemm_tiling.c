#include "backends/gpu/operators/gemm_tiling.h"

#include "backends/gpu/operators/followers.h"
#include "backends/gpu/operators/residency.h"

enum {
    REGISTERS_PER_SM = 65536,
    MOST_REGISTERS = 255,
    EPILOGUE_REGISTERS = 40,   /* beside sums and operands */
    MOST_COUNTED_OPERANDS = 8, /* so that the smallest tile always fits */
    MOST_WARPGROUPS = 4,
    MOST_M_TILES = 4,
    MOST_COLUMNS = 256,
    MOST_MASKED_TAPS = 32, /* with more, a pixel keeps its coordinates */
    MOST_SPLIT = 8,
    MOST_STAGES = 48,
    MOST_PARTIAL_SUMS = 1 << 22,
    STREAMING_STAGES = 5,
    DEEPEST_STAGING = 4,
    ROOMY_SHARED_BYTES = 128 << 10,
    STAGED_BYTES_IN_FLIGHT = 48 << 10, /* on each multiprocessor, to keep memory busy */
};

static int block_rows(const cv_gemm_config *c) {
    return 64 * c->warpgroups * c->m_tiles;
}

cv_gemm_rows cv_divide_rows(const cv_gemm *gemm, const cv_gemm_tiling *t) {
    int64_t tiles = cv_ceil_div(gemm->rows, block_rows(&t->config));
    return (cv_gemm_rows){tiles,
                          t->config.keeps_weights ? cv_min(tiles, t->most_row_blocks) : tiles};
}

static int count_whole_operands(const cv_gemm *gemm) {
    const cv_node *node = gemm->node;
    cv_space space = cv_space_of(node->outputs[0], gemm->axis, 1);
    int count = 0;
    for (int i = 0; i < node->epilogue.count; i++) {
        const cv_step *step = &node->epilogue.steps[i];
        const cv_value *input = step->function == CV_FN_INPUT ? node->inputs[step->input] : NULL;
        /* A table of positions stays in its own type. */
        if (input && input->constant && cv_varies_by_row(&space, input))
            count += (int)cv_ceil_div((int64_t)cv_type_size(input->type), 2);
        count += input && !input->constant;
    }
    return (int)cv_min(count, MOST_COUNTED_OPERANDS);
}

/* Those of a warp that makes its own products, beside its M-tiles'. */
static int count_warp_registers(const cv_gpu_info *gpu, const cv_gemm *gemm,
                                const cv_gemm_config *c) {
    bool is_single = gemm->storage == CV_FLOAT32;
    int weights = is_single ? 32 : 24, constants = c->fetches_early * c->columns / 4;
    if (c->m_tiles == 1 && !c->fetches_early) /* it loads weights further ahead */
        weights += is_single ? 24 : 8;
    int ring = cv_ring_registers(gpu, c->ring.slot_bytes, c->warpgroups);
    /* What the assembler works out ahead of the loop. */
    int addresses = gemm->taps == 1 && gemm->node->prologue.count == 0 ? 0
                    : cv_gpu_has(gpu, CV_BULK_COPY)                    ? 40
                                                                       : 12 + ring;
    /* Turing's integer products are quarters, whose operands the assembler loads further ahead. */
    if (gemm->storage == CV_UINT8 && !cv_gpu_has(gpu, CV_WIDE_MMA))
        weights += 24;
    return weights + constants + ring + addresses;
}

static int count_registers(const cv_gpu_info *gpu, const cv_gemm *gemm, const cv_gemm_tiling *t) {
    const cv_gemm_config *c = &t->config;
    bool in_warps = !cv_gpu_has(gpu, CV_WARPGROUP_MMA), is_single = gemm->storage == CV_FLOAT32;
    int k_tile = 8 * gemm->slabs, sums = c->columns / 2;
    bool has_prologue = gemm->node->prologue.count > 0;
    int pending =
        has_prologue ? 2 * k_tile + 6 * in_warps : k_tile + 3 * (in_warps && c->ahead > 4);
    int per_tile = sums + (in_warps ? 8 : k_tile) + pending * c->ahead + (gemm->pointwise ? 4 : 8);
    if (is_single) /* the operands' parts, and fresh sums */
        per_tile += in_warps ? 16 + 8 : sums + 2 * k_tile;
    if (gemm->storage == CV_FLOAT8 && !in_warps) /* fresh sums */
        per_tile += sums;
    if (c->overlaps)
        per_tile += k_tile + 8;
    if (c->fetches_early && gemm->node->input_count > gemm->node->own_input_count)
        per_tile += in_warps && is_single ? sums : sums / 2;
    if (gemm->merged_groups > 1 || (in_warps && gemm->taps > MOST_MASKED_TAPS))
        per_tile += 8;
    /* On wgmma, one operand of the epilogue fits where the K-tiles were. */
    int operands = count_whole_operands(gemm);
    if (operands > !in_warps)
        per_tile = (int)cv_max(per_tile, sums + (in_warps ? 8 : 24) +
                                             operands * c->operand_columns / (is_single ? 2 : 4));
    int others = 20 + (in_warps ? count_warp_registers(gpu, gemm, c) : 0);
    if (in_warps && operands > 0 && gemm->storage == CV_UINT8 &&
        gemm->group_channels % CV_K_TILE_BYTES != 0)
        others += 32; /* for a last K-tile that is not whole, beside the operands */
    if (is_single && cv_need_whole_rows(gemm->followers))
        others += 32; /* for a norm's constants, beside the rows that it holds */
    /* Addresses take more where no constants shorten them. */
    if (in_warps && gemm->sizes_vary && operands > 0 && c->operand_columns < c->columns)
        others += 32;
    if (in_warps && gemm->sizes_vary && t->route.has_strips && gemm->storage == CV_UINT8)
        others += 24;
    if (t->route.has_strips) /* two pixels more than their rows, and one address; wgmma has two */
        others += in_warps ? 28 - 10 * c->m_tiles : 12;
    if (c->split > 1 && gemm->taps > 1 && !is_single && !c->fetches_early)
        others += t->route.has_strips ? 8 : 24; /* where a share starts is not a constant */
    return (int)cv_round_up(c->m_tiles * per_tile + others, 8);
}

static int blocks_that_fit(const cv_gpu_info *gpu, const cv_gemm *gemm, const cv_gemm_tiling *t) {
    int registers = count_registers(gpu, gemm, t);
    return registers > MOST_REGISTERS ? 0
                                      : REGISTERS_PER_SM / (registers * 128 * t->config.warpgroups);
}

static bool can_split(const cv_gpu_info *gpu, const cv_gemm *gemm, const cv_gemm_config *c) {
    if (c->split > gemm->k_tiles || gemm->merged_groups > 1 || gemm->matrices > 1)
        return false;
    if (cv_gpu_has(gpu, CV_CLUSTERS))
        return c->m_tiles == 1 && (c->split & (c->split - 1)) == 0;
    return gemm->rows * gemm->groups * gemm->packed_columns * c->split <= MOST_PARTIAL_SUMS;
}

/* Spends the registers: on blocks first, then on overlap, then on K-tiles in flight. `c` comes with
 * the most blocks and K-tiles that are worth having. */
static void fit_registers(const cv_gpu_info *gpu, const cv_gemm *gemm, cv_gemm_tiling *t) {
    cv_gemm_config *c = &t->config;
    int most_ahead = t->route.has_strips ? 1 : c->ahead;
    c->ahead = 1;
    c->blocks_per_sm = (int)cv_min(c->blocks_per_sm, blocks_that_fit(gpu, gemm, t));
    c->overlaps = cv_gpu_has(gpu, CV_WARPGROUP_MMA) && cv_sums_directly(gemm) && c->k_tiles > 1;
    c->overlaps &= blocks_that_fit(gpu, gemm, t) >= c->blocks_per_sm;
    /* Other depths would unroll the loop over taps several times. */
    if (gemm->taps > 1 && c->k_tiles > 2 * gemm->taps)
        most_ahead = (int)cv_min(most_ahead, 3);
    for (c->ahead = (int)cv_min(most_ahead, c->k_tiles); c->ahead > 1; c->ahead--)
        if (blocks_that_fit(gpu, gemm, t) >= c->blocks_per_sm)
            break;
}

static void lay_out_shared_memory(const cv_gpu_info *gpu, const cv_gemm *gemm, cv_gemm_config *c) {
    int inbox = cv_gpu_has(gpu, CV_CLUSTERS)
                    ? block_rows(c) * c->columns * 4 / c->split * (c->split - 1)
                    : 0;
    c->shared_bytes = c->ring.stages * c->ring.slot_bytes;
    c->ring.barriers_at = cv_take_shared(&c->shared_bytes, cv_barrier_bytes(gpu));
    c->inbox_at = cv_take_shared(&c->shared_bytes, inbox);
    c->constants_at = cv_take_shared(&c->shared_bytes, cv_constant_bytes(gemm->node, c->columns));
    c->prologue_at = cv_take_shared(&c->shared_bytes, cv_prologue_bytes(gemm));
}

/* Gives up blocks until a ring fits. False if none does, or if `streams` would change nothing. */
static bool fit_ring(const cv_gpu_info *gpu, const cv_gemm *gemm, bool is_light, bool streams,
                     cv_gemm_config *c) {
    cv_ring_config *ring = &c->ring;
    lay_out_shared_memory(gpu, gemm, c);
    int fixed = c->shared_bytes, fewest = cv_fewest_stages(gpu, c->k_tiles);
    for (;; c->blocks_per_sm--) {
        if (c->blocks_per_sm < 1)
            return false;
        int room = cv_shared_bytes_each(gpu, c->blocks_per_sm) - fixed;
        ring->stages = (int)cv_min(cv_min(c->k_tiles, MOST_STAGES), room / ring->slot_bytes);
        if (ring->stages >= fewest)
            break;
    }
    /* What shared memory leaves is L1 cache, which holds the taps' common pixels. */
    bool fits_whole = ring->stages == c->k_tiles;
    bool crowds_l1 =
        (fixed + ring->stages * ring->slot_bytes) * c->blocks_per_sm > ROOMY_SHARED_BYTES;
    if (streams && (!fits_whole || !crowds_l1 || c->k_tiles <= STREAMING_STAGES))
        return false;
    if (!fits_whole && cv_ring_uses_registers(gpu))
        ring->stages = fewest;
    else if ((!fits_whole && !is_light) || streams)
        ring->stages = (int)cv_min(
            ring->stages,
            cv_max(fewest, cv_min(STREAMING_STAGES,
                                  ROOMY_SHARED_BYTES / c->blocks_per_sm / ring->slot_bytes)));
    lay_out_shared_memory(gpu, gemm, c);
    return true;
}

/* Pays only for blocks that go on to further tiles. */
static void add_staging(const cv_gpu_info *gpu, const cv_gemm *gemm, cv_gemm_tiling *t) {
    cv_gemm_config *c = &t->config;
    cv_gemm_rows rows = cv_divide_rows(gemm, t);
    int bytes = c->m_tiles > 1 || t->route.has_strips || rows.tiles <= rows.blocks
                    ? 0
                    : cv_staged_bytes(gpu, gemm) * c->warpgroups;
    if (bytes == 0)
        return;
    int barriers = 128 * c->warpgroups;
    int room = cv_shared_bytes_each(gpu, c->blocks_per_sm) - c->shared_bytes - barriers;
    int wanted = (int)cv_ceil_div(STAGED_BYTES_IN_FLIGHT, (int64_t)bytes * c->blocks_per_sm) + 1;
    t->route.staged_tiles = (int)cv_max(0, cv_min(cv_min(DEEPEST_STAGING, wanted), room / bytes));
    if (t->route.staged_tiles > 0) {
        t->route.staged_at =
            cv_take_shared(&c->shared_bytes, barriers + t->route.staged_tiles * bytes);
        c->ahead = 1;
    }
}

static bool is_well_formed(const cv_gemm_config *c) {
    return c->warpgroups >= 1 && c->warpgroups <= MOST_WARPGROUPS && c->m_tiles >= 1 &&
           c->m_tiles <= MOST_M_TILES && c->columns > 0 && c->columns <= MOST_COLUMNS &&
           c->columns % CV_GROUP_COLUMNS == 0 && c->split <= MOST_SPLIT;
}

static int half_of_columns(const cv_gemm *gemm, const cv_gemm_config *c) {
    return (int)cv_round_up(c->columns / 2, 4 * (int64_t)cv_best_result_lanes(gemm, c->columns));
}

bool cv_complete_gemm_tiling(const cv_gpu_info *gpu, const cv_gemm *gemm, const int *numbers,
                             cv_gemm_tiling *t) {
    cv_gemm_config *c = &t->config;
    *c = (cv_gemm_config){.warpgroups = numbers[0],
                          .m_tiles = numbers[1],
                          .columns = (int)cv_min(numbers[2], gemm->packed_columns),
                          .split = (int)cv_max(numbers[3], 1),
                          .ahead = numbers[4],
                          .blocks_per_sm = numbers[5]};
    if (!is_well_formed(c) || (c->split > 1 && !can_split(gpu, gemm, c)) ||
        !cv_suits_followers(gemm, c->split > 1 ? 0 : c->columns))
        return false;
    c->k_tiles = (int)cv_ceil_div(gemm->k_tiles, c->split);
    t->route.has_strips = numbers[7];
    if (t->route.has_strips &&
        (!cv_suits_strips(gemm) || gemm->k_tiles % (gemm->taps * c->split) != 0))
        return false;
    c->column_tiles = (int)cv_ceil_div(gemm->packed_columns, c->columns);
    c->ring.slot_bytes = c->columns * cv_k_tile_bytes(gemm);
    int64_t others = c->column_tiles * gemm->groups * c->split;
    int64_t wanted = cv_ceil_div(cv_divide_rows(gemm, t).tiles * others, gpu->multiprocessors);

    /* With room to spare, the next kernel's blocks can start beside these. */
    bool is_light = wanted * c->warpgroups * c->m_tiles <= 2;
    bool leaves_room = is_light && cv_gpu_has(gpu, CV_DEPENDENT_LAUNCH);
    c->fetches_early = is_light && c->columns * c->m_tiles <= 64;
    bool is_crowded = !cv_gpu_has(gpu, CV_WARPGROUP_MMA) &&
                      c->m_tiles * c->columns * cv_k_tile_bytes(gemm) > 128 * CV_K_TILE_BYTES;
    c->operand_columns = is_crowded ? half_of_columns(gemm, c) : c->columns;
    if (c->ahead < 1)
        c->ahead = is_light                             ? (c->k_tiles <= 9 ? 9 : 3)
                   : c->k_tiles <= 4 && gemm->pointwise ? 4
                                                        : 1;
    c->blocks_per_sm = (int)cv_min(c->blocks_per_sm > 0 ? c->blocks_per_sm : 8 / c->warpgroups,
                                   wanted + leaves_room);
    fit_registers(gpu, gemm, t);
    /* Operands that would crowd out a full block's other registers are loaded in two halves. */
    if (cv_gpu_has(gpu, CV_WARPGROUP_MMA) && !c->fetches_early && count_whole_operands(gemm) > 0 &&
        (3 * c->columns / 4 + EPILOGUE_REGISTERS) * c->warpgroups * c->blocks_per_sm > 512)
        c->operand_columns = half_of_columns(gemm, c);
    if (!fit_ring(gpu, gemm, is_light, numbers[6], c))
        return false;
    c->keeps_weights = c->ring.stages == c->k_tiles && c->split == 1;
    t->most_row_blocks = cv_max(1, (int64_t)gpu->multiprocessors * c->blocks_per_sm / others);
    add_staging(gpu, gemm, t);
    return true;
}

static void try_variants(const cv_gpu_info *gpu, const cv_gemm *gemm, const int *shape,
                         cv_gpu_search *search) {
    int warpgroups = shape[0], m_tiles = shape[1], columns = shape[2], split = shape[3],
        streams = shape[6];
    bool has_wgmma = cv_gpu_has(gpu, CV_WARPGROUP_MMA), is_thorough = cv_is_thorough(search);
    /* On wgmma, strips surely pay only where the accumulators leave no room to load far ahead. */
    bool tries_strips = !has_wgmma    ? m_tiles <= 3
                        : is_thorough ? m_tiles <= 2
                                      : columns == MOST_COLUMNS && split > 1;
    if (gemm->taps > 1 && tries_strips)
        cv_try_tiling(search, CV_NUMBERS(warpgroups, m_tiles, columns, split, 0, 0, streams, 1));
    /* A warp needs several M-tiles to reuse the weights that it loads; a warpgroup does not. */
    if (has_wgmma && m_tiles > 1)
        return;
    cv_try_tiling(search, shape);
    for (int ahead = 2; ahead <= 3 && split == 1 && is_thorough; ahead++)
        cv_try_tiling(search, CV_NUMBERS(warpgroups, m_tiles, columns, 1, ahead,
                                         warpgroups == 1 ? 2 : 1, streams));
}

void cv_list_gemm_tilings(const cv_gpu_traits *traits, const cv_gemm *gemm, cv_gpu_search *search) {
    static const int splits[] = {1, 2, 3, 4, 6, 8};
    int64_t widest = cv_min(MOST_COLUMNS, gemm->packed_columns);
    for (int columns = CV_GROUP_COLUMNS; columns <= widest; columns += CV_GROUP_COLUMNS)
        for (int streams = 0; streams <= (gemm->k_tiles > STREAMING_STAGES); streams++)
            for (int i = 0; i < CV_COUNT(splits) && splits[i] <= gemm->k_tiles; i++)
                for (int m_tiles = 1; m_tiles <= cv_min(MOST_M_TILES, MOST_COLUMNS / columns);
                     m_tiles++)
                    for (int warpgroups = 1; warpgroups <= MOST_WARPGROUPS; warpgroups++)
                        try_variants(
                            traits->gpu, gemm,
                            CV_NUMBERS(warpgroups, m_tiles, columns, splits[i], 0, 0, streams),
                            search);
}
