/* Attention on mma.sync. */
#include <math.h>

#include "backends/gpu/operators/attention.h"
#include "base/numbers.h"

enum { SHARE_THREADS = 128, BLOCK_QUERIES = SHARE_THREADS / 2, MOST_TILE_KEYS = 64 };

static bool match(const cv_gpu_traits *traits, cv_node *const *nodes, int count, void *layer) {
    cv_attention_layer *a = layer;
    *a = cv_describe_attention(traits, nodes[0]);
    return count == 1 && (a->head.multiplies_halves || cv_splits_floats(traits));
}

static int64_t count_blocks(const cv_attention_layer *a) {
    return a->matrices * cv_ceil_div(a->queries, BLOCK_QUERIES);
}

/* Shared memory holds the shares' tiles, and afterwards the sums that they join. */
static void lay_out_shared_memory(const cv_head_config *head, cv_warp_attention_config *c) {
    /* Both spread the rows that one instruction reads over all the banks. */
    int slabs = (int)cv_ceil_div(head->depth, 32), size = head->multiplies_halves ? 2 : 4;
    c->key_pitch = head->multiplies_halves ? (slabs | 1) * 32 : slabs * 32 + 4;
    c->value_pitch = (int)cv_round_up(head->value_channels, 16) + 16 / size;
    c->values_at = c->tile_keys * c->key_pitch;
    c->tile_size = c->values_at + c->tile_keys * c->value_pitch;
    c->shared_bytes =
        (int)cv_max((int64_t)c->shares * c->tile_size * size, cv_joining_bytes(head, c->shares));
}

/* The numbers are shares, the most keys in a tile, and blocks on a multiprocessor. */
static void list(const cv_gpu_traits *traits, const void *layer, cv_gpu_search *search) {
    const cv_attention_layer *a = layer;
    const cv_head_config *c = &a->head;
    int load = c->depth + c->value_channels + (c->biases > 0 ? 64 : 0); /* a measure of registers */
    bool is_busy = (a->keys <= MOST_TILE_KEYS && !traits->shapes_vary) ||
                   count_blocks(a) > traits->gpu->multiprocessors;
    if (!c->multiplies_halves)
        cv_try_tiling(search, CV_NUMBERS(is_busy ? 1 : 2, MOST_TILE_KEYS / 2, is_busy ? 2 : 1));
    else if (is_busy)
        cv_try_tiling(search, CV_NUMBERS(1, MOST_TILE_KEYS, load <= 64 ? 4 : load <= 128 ? 3 : 2));
    else if (load <= 128)
        cv_try_tiling(search, CV_NUMBERS(4, MOST_TILE_KEYS / 2, 1));
    else
        cv_try_tiling(search, CV_NUMBERS(2, MOST_TILE_KEYS, 1));
}

static double fit(const cv_gpu_traits *traits, const void *layer, const int *numbers,
                  void *tiling) {
    const cv_attention_layer *a = layer;
    cv_warp_attention_config *c = tiling;
    c->shares = numbers[0];
    c->tile_keys = numbers[1];
    c->blocks_per_sm = (int)cv_max(numbers[2], 1);
    if ((c->shares != 1 && c->shares != 2 && c->shares != 4) ||
        (c->tile_keys != MOST_TILE_KEYS && c->tile_keys != MOST_TILE_KEYS / 2))
        return INFINITY;
    lay_out_shared_memory(&a->head, c);
    while (c->shared_bytes > traits->gpu->shared_bytes) {
        if (c->tile_keys == MOST_TILE_KEYS)
            c->tile_keys /= 2;
        else if (c->shares > 1)
            c->shares /= 2;
        else
            return INFINITY;
        lay_out_shared_memory(&a->head, c);
    }
    if (!traits->shapes_vary) {
        int64_t rounds = cv_ceil_div(a->keys, (int64_t)c->shares * c->tile_keys);
        c->tile_keys = (int)cv_round_up(cv_ceil_div(a->keys, rounds * c->shares), 16);
        lay_out_shared_memory(&a->head, c);
    }
    return cv_plain_cycles(traits, &a->node, 1);
}

static cv_status emit(cv_generator *generator, const void *layer, const void *tiling) {
    const cv_attention_layer *a = layer;
    const cv_warp_attention_config *c = tiling;
    cv_kernel *kernel = NULL;
    CV_TRY(cv_begin_attention(generator, a, &kernel));
    cv_kernel_name(kernel, "attention %d,%d", c->shares, c->tile_keys);
    CV_DEFINE_CONFIG(kernel, cv_warp_attention_config, "CONFIG", c);
    cv_kernel_print(kernel, "typedef %s Stored;\n", a->head.multiplies_halves ? "half" : "float");
    cv_define_divisor(kernel, "QUERY_BLOCKS", cv_ceil_div(a->queries, BLOCK_QUERIES));
    kernel->shared_bytes = (unsigned)c->shared_bytes;
    return cv_kernel_end(kernel, "attention/warps.cuh", count_blocks(a), c->shares * SHARE_THREADS);
}

const cv_gpu_method cv_warp_attention_method = {
    "attention", CV_METHOD_TYPES(cv_attention_layer, cv_warp_attention_config), match, list, fit,
    .emit = emit};
