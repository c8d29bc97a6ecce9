/* Attention without tensor cores. */
#include <math.h>

#include "backends/gpu/operators/attention.h"
#include "base/numbers.h"

enum { THREADS = 128, TILE_KEYS = 32, MOST_THREAD_ROWS = 8 };

static bool match(const cv_gpu_traits *traits, cv_node *const *nodes, int count, void *layer) {
    cv_attention_layer *a = layer;
    *a = cv_describe_attention(traits, nodes[0]);
    return count == 1 && !a->head.multiplies_halves && !cv_splits_floats(traits);
}

static int lanes_for(const cv_head_config *head) {
    return head->value_channels <= 32 && head->depth <= 64 ? 4 : 8;
}

static int64_t block_queries(const cv_portable_attention_config *c) {
    return (int64_t)c->thread_rows * (THREADS / c->lanes);
}

static int64_t count_blocks(const cv_attention_layer *a, const cv_portable_attention_config *c) {
    return a->matrices * cv_ceil_div(a->queries, block_queries(c));
}

/* The numbers are a thread's queries, and blocks on a multiprocessor. */
static void list(const cv_gpu_traits *traits, const void *layer, cv_gpu_search *search) {
    (void)traits;
    const cv_attention_layer *a = layer;
    const int lanes = lanes_for(&a->head),
              results = (int)cv_ceil_div(a->head.value_channels, 8L * lanes) * 8;
    for (int rows = MOST_THREAD_ROWS; rows >= 1; rows /= 2) {
        int held = rows * (results + TILE_KEYS / lanes); /* a measure of registers */
        if (held <= 96)
            cv_try_tiling(search, CV_NUMBERS(rows, held <= 48 ? 4 : 2));
    }
}

static void lay_out_shared_memory(const cv_head_config *head, cv_portable_attention_config *c) {
    /* Rows start in different banks. */
    c->key_pitch = (int)cv_round_up(head->depth, 8) + 4;
    c->value_pitch = (int)cv_round_up(head->value_channels, 8) + 4;
    c->weight_pitch = c->tile_keys + c->lanes;
    c->tile_at = (int)block_queries(c) * c->key_pitch;
    c->weights_at = c->tile_at + c->tile_keys * (int)cv_max(c->key_pitch, c->value_pitch);
    c->shared_bytes =
        (c->weights_at + (int)block_queries(c) * c->weight_pitch) * (int)sizeof(float);
}

static double fit(const cv_gpu_traits *traits, const void *layer, const int *numbers,
                  void *tiling) {
    const cv_attention_layer *a = layer;
    cv_portable_attention_config *c = tiling;
    *c = (cv_portable_attention_config){.blocks_per_sm = (int)cv_max(numbers[1], 1),
                                        .lanes = lanes_for(&a->head),
                                        .thread_rows = numbers[0],
                                        .tile_keys = TILE_KEYS};
    if (c->thread_rows < 1 || c->thread_rows > MOST_THREAD_ROWS)
        return INFINITY;
    lay_out_shared_memory(&a->head, c);
    if (c->shared_bytes > traits->gpu->shared_bytes)
        return INFINITY;
    /* Reading a tile from shared memory costs a thread about as much as two more queries. */
    double flops = 2.0 * (double)block_queries(c) * (double)cv_round_up(a->keys, TILE_KEYS) *
                   (a->head.depth + a->head.value_channels) * (1 + 2.0 / c->thread_rows);
    /* Where sizes vary, rounding would give each a kernel of its own. */
    double rounds = traits->shapes_vary
                        ? (double)(a->matrices * a->queries) / (double)block_queries(c) /
                              traits->gpu->multiprocessors
                        : (double)cv_ceil_div(count_blocks(a, c), traits->gpu->multiprocessors);
    return cv_kernel_cycles(traits, rounds * flops / traits->rates.fma_flops,
                            cv_task_bytes(&a->node, 1));
}

static cv_status emit(cv_generator *generator, const void *layer, const void *tiling) {
    const cv_attention_layer *a = layer;
    const cv_portable_attention_config *c = tiling;
    cv_kernel *kernel = NULL;
    CV_TRY(cv_begin_attention(generator, a, &kernel));
    cv_kernel_name(kernel, "tiled_attention %d", c->thread_rows);
    CV_DEFINE_CONFIG(kernel, cv_portable_attention_config, "CONFIG", c);
    cv_define_divisor(kernel, "QUERY_BLOCKS", cv_ceil_div(a->queries, block_queries(c)));
    kernel->shared_bytes = (unsigned)c->shared_bytes;
    return cv_kernel_end(kernel, "attention/portable.cuh", count_blocks(a, c), THREADS);
}

const cv_gpu_method cv_portable_attention_method = {
    "tiled_attention",
    CV_METHOD_TYPES(cv_attention_layer, cv_portable_attention_config),
    match,
    list,
    fit,
    .emit = emit};
