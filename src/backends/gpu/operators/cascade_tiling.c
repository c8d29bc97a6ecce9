#include <math.h>

#include "backends/gpu/operators/cascade.h"
#include "backends/gpu/operators/residency.h"

enum {
    CHUNK = 64,
    MOST_WARPGROUPS = 4,
    MOST_BLOCKS = 4,
    MOST_CHUNKS = 12,
    MOST_PRODUCED_STAGES = 12,
    PRODUCER_REGISTERS = 16, /* from each of the other threads */
    LEAST_L1_BYTES = 24 << 10,
    L1_BYTES = 64 << 10, /* left for loads in flight */
};

int64_t cv_cascade_row_tiles(const cv_cascade *c, const cv_cascade_config *t) {
    return cv_ceil_div(c->middle.rows, 64 * (int64_t)t->warpgroups);
}

int64_t cv_cascade_row_blocks(const cv_gpu_info *gpu, const cv_cascade *c,
                              const cv_cascade_config *t) {
    int64_t resident = (int64_t)gpu->multiprocessors * t->blocks_per_sm / t->chunk_groups;
    return cv_min(cv_cascade_row_tiles(c, t), cv_max(resident, 1));
}

static int chunks_in_k_tile(const cv_cascade *c) {
    return (int)(8 * cv_vector_lanes(&c->middle) / CHUNK);
}

/* The registers that are left over; negative if it would spill. */
static int spare_registers(const cv_gpu_info *gpu, const cv_cascade *c, const cv_cascade_config *t,
                           int ahead) {
    int64_t held = 8 * c->middle.all_slabs, lanes = c->middle.result_lanes;
    int64_t head = c->head == CV_HEAD_CONVOLVES
                       ? c->conv.packed_columns / 2 + 16 * (int64_t)(1 + ahead) + 12
                       : held + 32;
    bool has_operands = !cv_has_only_channel_operands(c->middle.node, c->middle.axis);
    int64_t body = held + (t->pairs_chunks ? 56 : 40) + lanes + (has_operands ? 16 : 0) +
                   (c->has_tail ? c->tail.packed_columns / 2 : 0);
    int others = (c->head == CV_HEAD_CONVOLVES ? 32 : 16) + t->has_producer * PRODUCER_REGISTERS;
    if (c->head == CV_HEAD_LOADS && c->has_tail && t->stores_middle)
        others += 8; /* a third address for each row */
    /* Weights on their way to the products, and to the ring, which 3 warpgroups share unevenly. */
    if (!cv_gpu_has(gpu, CV_WARPGROUP_MMA))
        others +=
            (cv_ring_uses_registers(gpu) || t->warpgroups == 3 ? 32 : 16) +
            (t->ring.stages < t->steps ? cv_ring_registers(gpu, t->ring.slot_bytes, t->warpgroups)
                                       : 0);
    return (int)(cv_min(248, 512 / (t->warpgroups * t->blocks_per_sm) / 8 * 8) -
                 cv_max(head, body) - others);
}

static double estimate(const cv_gpu_traits *traits, const cv_cascade *c,
                       const cv_cascade_config *t) {
    const cv_gpu_coefficients *costs = &traits->costs;
    double column = 2 * costs->cascade_tensor * cv_tensor_cycles(traits); /* for a K-tile */
    double head = (double)c->conv.k_tiles *
                  fmax(column * (double)c->conv.packed_columns, costs->cascade_k_tile);
    double held = t->held_channels, tail = c->has_tail ? (double)c->tail.packed_columns : 0;
    double tensor = column * (held + tail) / chunks_in_k_tile(c);
    double finish = costs->cascade_finish_step * (3 + c->middle.node->epilogue.count);
    double from_l2 = t->ring.stages < t->steps
                         ? (double)t->steps * t->ring.slot_bytes / costs->cascade_l2_bytes
                         : 0;
    double refills = t->ring.stages < t->steps && !t->has_producer
                         ? costs->cascade_refill * t->steps / fmax(t->ring.stages - 2, 1)
                         : 0;
    double busy =
        refills + costs->memory_contention * from_l2 +
        fmax(t->warpgroups * (head + 2 * held + t->chunks * fmax(tensor, finish)), from_l2);
    double alone =
        costs->cascade_tile +
        held * (t->standardizes ? costs->cascade_normed_channel : costs->cascade_held_channel) +
        head + costs->cascade_step * t->steps + refills +
        t->chunks * (tensor + 1.5 * finish + (t->pairs_chunks ? 0 : costs->cascade_chunk));
    int64_t row_blocks = cv_cascade_row_blocks(traits->gpu, c, t);
    int64_t blocks = cv_ceil_div(row_blocks * t->chunk_groups, traits->gpu->multiprocessors);
    return (double)cv_ceil_div(cv_cascade_row_tiles(c, t), row_blocks) *
           hypot((double)blocks * busy, (double)cv_ceil_div(blocks, t->blocks_per_sm) * alone);
}

static void lay_out_shared_memory(const cv_gpu_info *gpu, const cv_cascade *c, int staged_bytes,
                                  cv_cascade_tiling *tiling) {
    cv_cascade_config *t = &tiling->config;
    int *used = &t->shared_bytes;
    *used = t->ring.stages * t->ring.slot_bytes;
    t->ring.barriers_at = cv_take_shared(used, cv_barrier_bytes(gpu));
    t->head_constants_at =
        cv_take_shared(used, cv_stage_constant_bytes(c->first, t->held_channels));
    t->middle_constants_at =
        cv_take_shared(used, cv_stage_constant_bytes(c->middle.node, (int64_t)t->chunks * CHUNK));
    t->tail_constants_at = cv_take_shared(
        used, c->has_tail ? cv_stage_constant_bytes(c->tail.node, c->tail.packed_columns) : 0);
    tiling->route = (cv_input_route){staged_bytes > 0, cv_take_shared(used, staged_bytes), false};
}

static int most_stages(const cv_gpu_info *gpu, const cv_cascade_config *t, int room,
                       bool is_staged) {
    if (cv_ring_uses_registers(gpu))
        return cv_fewest_stages(gpu, t->steps);
    int slots = (room - L1_BYTES / t->blocks_per_sm) / t->ring.slot_bytes;
    if (!t->has_producer)
        return (int)cv_max(4, cv_min(6, slots));
    slots = (room - (is_staged ? 0 : LEAST_L1_BYTES)) / t->ring.slot_bytes;
    return (int)cv_max(4, cv_min(MOST_PRODUCED_STAGES, slots));
}

static bool fit_shared_memory(const cv_gpu_info *gpu, const cv_cascade *c,
                              cv_cascade_tiling *tiling) {
    cv_cascade_config *t = &tiling->config;
    cv_ring_config *ring = &t->ring;
    lay_out_shared_memory(gpu, c, 0, tiling);
    int room = cv_shared_bytes_each(gpu, t->blocks_per_sm) - t->shared_bytes;
    int staged = c->head == CV_HEAD_CONVOLVES ? cv_staged_bytes(gpu, &c->conv) : 0;
    staged = staged > 0 ? (staged + 128) * t->warpgroups : 0;
    if (cv_cascade_row_blocks(gpu, c, t) == cv_cascade_row_tiles(c, t) ||
        staged + 4 * ring->slot_bytes > room)
        staged = 0;
    room -= staged;
    ring->stages = (int)cv_min(t->steps, room / ring->slot_bytes);
    if (ring->stages < t->steps) {
        /* More warpgroups than two would miss the registers that it takes. */
        t->has_producer = cv_gpu_has(gpu, CV_WARPGROUP_MMA) &&
                          t->warpgroups * t->blocks_per_sm == 2 &&
                          spare_registers(gpu, c, t, 1) >= PRODUCER_REGISTERS;
        ring->stages = (int)cv_min(ring->stages, most_stages(gpu, t, room, staged > 0));
    }
    lay_out_shared_memory(gpu, c, staged, tiling);
    return ring->stages >= cv_fewest_stages(gpu, t->steps);
}

static bool needs_every_chunk(const cv_cascade *c) {
    return c->has_tail || c->head == CV_HEAD_CONVOLVES;
}

/* False if the numbers do not suit the chain or the card. */
static bool complete(const cv_gpu_info *gpu, const cv_cascade *c, const int *numbers, bool pairs,
                     cv_cascade_tiling *tiling) {
    cv_cascade_config *t = &tiling->config;
    int stretch = pairs || c->has_tail ? chunks_in_k_tile(c) : 1, step_chunks = pairs ? 2 : 1;
    int all_chunks = (int)cv_round_up(cv_ceil_div(c->middle.packed_columns, CHUNK), stretch);
    int64_t slot_columns =
        cv_max(cv_max(c->conv.packed_columns, c->middle.k_tiles * CHUNK * step_chunks),
               c->has_tail ? c->tail.packed_columns : CHUNK);
    *t = (cv_cascade_config){
        .warpgroups = numbers[0],
        .blocks_per_sm = (int)cv_max(numbers[1], 1),
        .held_channels = (int)c->middle.geometry.in_channels,
        .standardizes = c->head == CV_HEAD_STANDARDIZES,
        .stores_middle = !c->has_tail || c->middle.node->outputs[0]->user_count > 1,
        .has_tail = c->has_tail,
        .stretch = stretch,
        .pairs_chunks = pairs,
        .chunks = needs_every_chunk(c) || numbers[2] < 1 ? all_chunks
                                                         : (int)cv_min(numbers[2], all_chunks),
        .ring.slot_bytes = (int)slot_columns * CV_K_TILE_BYTES};
    if (t->warpgroups < 1 || t->warpgroups > MOST_WARPGROUPS || all_chunks % t->chunks != 0 ||
        t->chunks % stretch != 0)
        return false;
    t->steps = (int)c->conv.k_tiles + t->chunks / step_chunks + c->has_tail * t->chunks / stretch;
    t->chunk_groups = all_chunks / t->chunks;
    if (!fit_shared_memory(gpu, c, tiling) || spare_registers(gpu, c, t, 1) < 0)
        return false;
    t->overlaps = cv_gpu_has(gpu, CV_WARPGROUP_MMA) && t->warpgroups * t->blocks_per_sm <= 3;
    t->prefetches = cv_cascade_row_tiles(c, t) * t->warpgroups >= gpu->multiprocessors;
    t->fetches_ahead = spare_registers(gpu, c, t, 1) >= 16;
    t->ahead = (int)cv_min(cv_max(c->conv.k_tiles, 1), t->prefetches ? 1 : 3);
    while (spare_registers(gpu, c, t, t->ahead) < 0)
        t->ahead--;
    return !pairs || t->fetches_ahead;
}

/* A chunk of bytes has so few products that starting them and waiting would take as long. */
static bool may_pair_chunks(const cv_gpu_info *gpu, const cv_cascade *c) {
    return cv_gpu_has(gpu, CV_WARPGROUP_MMA) && chunks_in_k_tile(c) == 2 &&
           c->middle.k_tiles <= 2 && c->middle.packed_columns / CHUNK % 2 == 0;
}

double cv_fit_cascade(const cv_gpu_traits *traits, const void *cascade, const int *numbers,
                      void *tiling) {
    const cv_cascade *c = cascade;
    if (!(may_pair_chunks(traits->gpu, c) && complete(traits->gpu, c, numbers, true, tiling)) &&
        !complete(traits->gpu, c, numbers, false, tiling))
        return INFINITY;
    return cv_kernel_cycles(traits, estimate(traits, c, &((cv_cascade_tiling *)tiling)->config),
                            c->bytes);
}

void cv_list_cascade_tilings(const cv_gpu_traits *traits, const void *cascade,
                             cv_gpu_search *search) {
    (void)traits;
    for (int chunks = 0; chunks <= (needs_every_chunk(cascade) ? 0 : MOST_CHUNKS); chunks++)
        for (int blocks = MOST_BLOCKS; blocks >= 1; blocks--)
            for (int warpgroups = 1; warpgroups <= MOST_WARPGROUPS; warpgroups++)
                cv_try_tiling(search, CV_NUMBERS(warpgroups, blocks, chunks));
}
