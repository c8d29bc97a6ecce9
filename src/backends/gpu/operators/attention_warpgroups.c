/* Attention on wgmma. */
#include <math.h>

#include "backends/gpu/operators/attention.h"
#include "base/numbers.h"
#include "ops/attention.h"

enum { M_TILE = 64, PANEL_CHANNELS = 64, LINE_BYTES = 128, BARRIER_BYTES = 8 };
enum { LEAST_TILE_KEYS = 32, MOST_TILE_KEYS = 128, MOST_STAGES = 12, MOST_WARPGROUPS = 4 };
/* A tile is in use for two turns, so with fewer none would be loaded ahead. */
enum { LEAST_STAGES = 3 };
/* Where sizes vary, all share a kernel with this many warpgroups. */
enum { USUAL_WARPGROUPS = 3 };

/* By the count of warpgroups: the registers that the loader leaves to each thread, and the cycles
 * that an H100 takes for each key of their M-tiles, with heads of up to 80 channels. */
static const struct {
    int registers;
    double key_cycles;
} blocks_of[MOST_WARPGROUPS + 1] = {[1] = {248, 9.4}, {232, 12.1}, {160, 14.8}, {112, 18.3}};
static const double KEY_TILE_CYCLES = 300, M_TILE_CYCLES = 1900, JOINING_CYCLES = 2000;

typedef struct {
    cv_warpgroup_attention_config config;
    int team; /* M-tiles that share a pass over the keys */
} attention_tiling;

static bool match(const cv_gpu_traits *traits, cv_node *const *nodes, int count, void *layer) {
    cv_attention_layer *a = layer;
    *a = cv_describe_attention(traits, nodes[0]);
    return count == 1 && a->head.multiplies_halves && cv_gpu_has(traits->gpu, CV_WARPGROUP_MMA) &&
           cv_can_map_matrices(a, CV_QUERIES) && cv_can_map_matrices(a, CV_KEYS) &&
           cv_can_map_matrices(a, CV_VALUES);
}

/* Small windows are bound by memory, and the kernel on mma.sync has more loads in flight. */
static bool is_favoured(const cv_gpu_traits *traits, const void *layer) {
    const cv_attention_layer *a = layer;
    return a->queries > M_TILE || (a->head.depth > PANEL_CHANNELS / 2 && !traits->shapes_vary);
}

static int64_t count_teams(const cv_attention_layer *a, int team) {
    return cv_ceil_div(a->queries, (int64_t)team * M_TILE);
}

static int64_t count_key_tiles(const cv_attention_layer *a,
                               const cv_warpgroup_attention_config *c) {
    return cv_ceil_div(a->keys, (int64_t)c->shares * c->tile_keys);
}

static int tile_bytes(int rows, int channels) {
    return rows * (int)cv_ceil_div(channels, PANEL_CHANNELS) * LINE_BYTES;
}

/* The most keys whose scores, weights and biases a thread's registers hold beside the sums. */
static int most_tile_keys(const cv_attention_layer *a, int warpgroups) {
    int spare =
        blocks_of[warpgroups].registers - 32 - (int)cv_round_up(a->head.value_channels, 32) / 2;
    int for_16_keys = 12 + (a->head.biases == 0 ? 0 : cv_may_pack_biases(a) ? 4 : 12);
    return (int)cv_min(spare / for_16_keys * 16, MOST_TILE_KEYS);
}

/* For each warpgroup. With more than one, the next pass is loaded during this one. */
static int count_query_slots(const cv_gpu_traits *traits, const cv_head_config *head,
                             bool has_large_team) {
    int panels = (int)cv_ceil_div(head->depth, PANEL_CHANNELS);
    if (has_large_team || (traits->shapes_vary && panels == 1))
        return 3;
    return panels <= 2 ? 2 : 1;
}

static void lay_out_shared_memory(const cv_gpu_traits *traits, const cv_head_config *head,
                                  attention_tiling *t) {
    cv_warpgroup_attention_config *c = &t->config;
    c->values_at = tile_bytes(c->tile_keys, head->depth);
    c->stage_bytes = c->values_at + tile_bytes(c->tile_keys, head->value_channels);
    c->query_bytes = tile_bytes(M_TILE, head->depth);
    c->query_slots = c->shares > 1
                         ? 1
                         : count_query_slots(traits, head, t->team > c->warpgroups) * c->warpgroups;
    int room = traits->gpu->shared_bytes - c->query_slots * c->query_bytes - 1024;
    c->stages = (int)cv_min(room / c->stage_bytes, MOST_STAGES);
    c->stages -= c->stages % c->shares;
    c->queries_at = c->stages * c->stage_bytes;
    c->barriers_at = c->queries_at + c->query_slots * c->query_bytes;
    c->shared_bytes =
        c->barriers_at + BARRIER_BYTES * (c->warpgroups + 2 * (c->stages + c->query_slots));
}

/* Whether no warpgroup can wait for ever, or take one lap of a ring for another. */
static bool suits_the_rings(const cv_gpu_traits *traits, const cv_attention_layer *a,
                            const attention_tiling *t) {
    const cv_warpgroup_attention_config *c = &t->config;
    int64_t tiles = count_key_tiles(a, c);
    if (c->stages < 2 * c->shares)
        return false;
    /* Shares are joined in the ring, so a block has one pass. */
    if (c->shares > 1)
        return a->matrices * count_teams(a, 1) <= traits->gpu->multiprocessors;
    if (t->team > c->warpgroups)
        return t->team < 2 * c->warpgroups && c->stages > tiles &&
               !(traits->shapes_vary && a->head.depth > PANEL_CHANNELS);
    return t->team == c->warpgroups || tiles == 1;
}

static double estimate(const cv_gpu_traits *traits, const cv_attention_layer *a,
                       const attention_tiling *t) {
    const cv_warpgroup_attention_config *c = &t->config;
    int64_t passes =
        cv_ceil_div(a->matrices * count_teams(a, t->team), traits->gpu->multiprocessors);
    int64_t rounds = cv_ceil_div(passes * t->team * c->shares, c->warpgroups);
    int64_t tiles = count_key_tiles(a, c), keys = (tiles - 1) * c->tile_keys + c->short_tile_keys;
    double key_cycles = blocks_of[c->warpgroups].key_cycles *
                        fmax(1, (a->head.depth + a->head.value_channels) / 160.0);
    double cycles = (double)rounds *
                    ((double)keys * key_cycles + (double)tiles * KEY_TILE_CYCLES + M_TILE_CYCLES);
    return cv_kernel_cycles(traits, cycles + (c->shares > 1 ? JOINING_CYCLES : 0),
                            cv_task_bytes(&a->node, 1));
}

/* The numbers are warpgroups, the most keys in a tile, and M-tiles in a team: 0 to share one. */
static void list(const cv_gpu_traits *traits, const void *layer, cv_gpu_search *search) {
    const cv_attention_layer *a = layer;
    const int m_tiles = (int)cv_min(count_teams(a, 1), 2 * MOST_WARPGROUPS);
    if (!is_favoured(traits, a) && !cv_is_thorough(search))
        return;
    for (int warpgroups = 1; warpgroups <= MOST_WARPGROUPS; warpgroups++) {
        if (traits->shapes_vary && warpgroups != USUAL_WARPGROUPS && !cv_is_thorough(search))
            continue;
        int keys = most_tile_keys(a, warpgroups);
        cv_try_tiling(search, CV_NUMBERS(warpgroups, keys, warpgroups));
        if (warpgroups > 1 && m_tiles != warpgroups)
            cv_try_tiling(search, CV_NUMBERS(warpgroups, keys, m_tiles));
        /* Shares have few tiles, and shorter ones waste less of the last. */
        if (warpgroups > 1)
            cv_try_tiling(search, CV_NUMBERS(warpgroups, (int)cv_min(keys, 96), 0));
    }
}

static int whole_steps(int64_t keys) {
    return (int)cv_max(cv_round_up(keys, 16), LEAST_TILE_KEYS);
}

static double fit(const cv_gpu_traits *traits, const void *layer, const int *numbers,
                  void *tiling) {
    const cv_attention_layer *a = layer;
    attention_tiling *t = tiling;
    cv_warpgroup_attention_config *c = &t->config;
    *t = (attention_tiling){{.warpgroups = numbers[0],
                             .tile_keys = numbers[1],
                             .shares = numbers[2] > 0 ? 1 : numbers[0]},
                            (int)cv_max(numbers[2], 1)};
    if (c->warpgroups < 1 || c->warpgroups > MOST_WARPGROUPS ||
        c->tile_keys != whole_steps(c->tile_keys) || c->tile_keys > MOST_TILE_KEYS)
        return INFINITY;
    c->registers = blocks_of[c->warpgroups].registers;
    lay_out_shared_memory(traits, &a->head, t);
    while (c->stages < LEAST_STAGES * c->shares && c->tile_keys > LEAST_TILE_KEYS) {
        c->tile_keys -= 16;
        lay_out_shared_memory(traits, &a->head, t);
    }
    if (traits->shapes_vary) {
        /* A square of patches and a class token seldom leave more. */
        c->short_tile_keys = whole_steps(c->tile_keys / 2 + 1);
    } else {
        int64_t tiles = count_key_tiles(a, c);
        c->tile_keys = whole_steps(cv_ceil_div(a->keys, tiles * c->shares));
        c->short_tile_keys = (int)cv_min(
            c->tile_keys, whole_steps(a->keys - (tiles - 1) * c->shares * c->tile_keys));
    }
    lay_out_shared_memory(traits, &a->head, t);
    return suits_the_rings(traits, a, t) ? estimate(traits, a, t) : INFINITY;
}

static cv_status emit(cv_generator *generator, const void *layer, const void *tiling) {
    const cv_attention_layer *a = layer;
    const attention_tiling *t = tiling;
    const cv_warpgroup_attention_config *c = &t->config;
    int64_t passes = a->matrices * count_teams(a, t->team);
    cv_kernel *kernel = NULL;
    CV_TRY(cv_begin_attention(generator, a, &kernel));
    cv_kernel_name(kernel, "wide_attention %d,%d,%d", c->warpgroups, c->tile_keys,
                   c->shares > 1 ? 0 : t->team);
    CV_DEFINE_CONFIG(kernel, cv_warpgroup_attention_config, "CONFIG", c);
    cv_define_size(kernel, "PASSES", passes);
    cv_define_divisor(kernel, "TEAMS", count_teams(a, t->team));
    cv_define_divisor(kernel, "TEAM", t->team);
    cv_define_size(kernel, "KEY_TILES", count_key_tiles(a, c));
    for (int i = 0; i < CV_FIRST_BIAS; i++)
        cv_define_matrix_map(kernel, a, i, i == CV_QUERIES ? M_TILE : c->tile_keys, PANEL_CHANNELS);
    kernel->shared_bytes = (unsigned)c->shared_bytes;
    return cv_kernel_end(kernel, "attention/warpgroups.cuh",
                         cv_min(passes, generator->traits.gpu->multiprocessors),
                         (c->warpgroups + 1) * 128);
}

const cv_gpu_method cv_warpgroup_attention_method = {
    "wide_attention",
    CV_METHOD_TYPES(cv_attention_layer, attention_tiling),
    match,
    list,
    fit,
    is_favoured,
    .emit = emit};
