/* Attention in one kernel, whose scores never reach memory. */
#include "ops/attention.h"

#include <math.h>

#include "backends/gpu/kernels/tensor/config.h"
#include "backends/gpu/operators/operators.h"
#include "base/numbers.h"

enum { SHARE_THREADS = 128, BLOCK_QUERIES = SHARE_THREADS / 2, MOST_TILE_KEYS = 64 };

/* The matrices of `like`, each with these rows and channels. */
static cv_space space_of_matrices(const cv_shape *like, int64_t rows, int64_t channels, int width) {
    cv_shape shape = *like;
    shape.dims[shape.rank - 2] = rows;
    shape.dims[shape.rank - 1] = channels;
    return (cv_space){shape, shape.rank - 1, width, shape};
}

static void define_matrices(cv_kernel *kernel, const char *name, const cv_shape *like,
                            const cv_value *value) {
    const int64_t *sizes = value->shape.dims + value->shape.rank - 2;
    cv_space space = space_of_matrices(like, sizes[0], sizes[1], 8);
    cv_define_tensor(kernel, name, &space, value);
}

static int64_t row_step(const cv_value *matrices) {
    return matrices->layout.strides[matrices->shape.rank - 2];
}

typedef struct {
    const cv_node *node;
    int64_t queries, keys, blocks;
    cv_attention_config config; /* all of it that no tiling changes */
} attention;

static bool match(const cv_gpu_traits *traits, cv_node *const *nodes, int count, void *layer) {
    (void)traits;
    attention *a = layer;
    const cv_attention_attrs *attrs = nodes[0]->attrs;
    const cv_shape *keys = &nodes[0]->inputs[CV_KEYS]->shape;
    int64_t depth = cv_size_from_end(keys, 0), width = cv_size_from_end(&attrs->result, 0);
    *a = (attention){nodes[0],
                     cv_size_from_end(&attrs->scores, 1),
                     cv_size_from_end(keys, 1),
                     0,
                     {.depth = (int)depth,
                      .value_channels = (int)width,
                      .biases = nodes[0]->own_input_count - CV_FIRST_BIAS,
                      .zeroes_nan_rows = attrs->zeroes_nan_rows,
                      /* Both spread the rows that one instruction reads over all the banks. */
                      .key_pitch = (int)(cv_ceil_div(depth, 32) | 1) * 64,
                      .value_pitch = (int)cv_ceil_div(width, 16) * 32 + 16}};
    a->blocks = cv_shape_count(&attrs->result) / width / a->queries *
                cv_ceil_div(a->queries, BLOCK_QUERIES);
    return count == 1;
}

/* Shared memory holds the shares' tiles, and afterwards the sums that they join. */
static void lay_out_shared_memory(cv_attention_config *c) {
    c->values_at = c->tile_keys * c->key_pitch;
    c->tile_bytes = c->values_at + c->tile_keys * c->value_pitch;
    c->shared_bytes = (int)cv_max((int64_t)c->shares * c->tile_bytes,
                                  (int64_t)(c->shares - 1) * SHARE_THREADS *
                                      (16 + 2 * cv_round_up(c->value_channels, 16)));
}

/* The numbers are shares, the most keys in a tile, and blocks on a multiprocessor. */
static void list(const cv_gpu_traits *traits, const void *layer, cv_gpu_search *search) {
    const attention *a = layer;
    const cv_attention_config *c = &a->config;
    int load = c->depth + c->value_channels + (c->biases > 0 ? 64 : 0); /* a measure of registers */
    if (a->keys <= MOST_TILE_KEYS || a->blocks > traits->gpu->multiprocessors)
        cv_try_tiling(search, CV_NUMBERS(1, MOST_TILE_KEYS, load <= 64 ? 4 : load <= 128 ? 3 : 2));
    else if (load <= 128)
        cv_try_tiling(search, CV_NUMBERS(4, MOST_TILE_KEYS / 2, 1));
    else
        cv_try_tiling(search, CV_NUMBERS(2, MOST_TILE_KEYS, 1));
}

static double fit(const cv_gpu_traits *traits, const void *layer, const int *numbers,
                  void *tiling) {
    const attention *a = layer;
    cv_attention_config *c = tiling;
    *c = a->config;
    c->shares = numbers[0];
    c->tile_keys = numbers[1];
    c->blocks_per_sm = (int)cv_max(numbers[2], 1);
    if ((c->shares != 1 && c->shares != 2 && c->shares != 4) ||
        (c->tile_keys != MOST_TILE_KEYS && c->tile_keys != MOST_TILE_KEYS / 2))
        return INFINITY;
    lay_out_shared_memory(c);
    while (c->shared_bytes > traits->gpu->shared_bytes) {
        if (c->tile_keys == MOST_TILE_KEYS)
            c->tile_keys /= 2;
        else if (c->shares > 1)
            c->shares /= 2;
        else
            return INFINITY;
        lay_out_shared_memory(c);
    }
    if (!traits->shapes_vary) {
        int64_t rounds = cv_ceil_div(a->keys, (int64_t)c->shares * c->tile_keys);
        c->tile_keys = (int)cv_round_up(cv_ceil_div(a->keys, rounds * c->shares), 16);
        lay_out_shared_memory(c);
    }
    return cv_plain_cycles(traits, &a->node, 1);
}

static cv_status emit(cv_generator *generator, const void *layer, const void *tiling) {
    static const char *const biases[CV_ATTENTION_BIASES] = {"FirstBias", "SecondBias"};
    const attention *a = layer;
    const cv_attention_config *c = tiling;
    const cv_node *node = a->node;
    const cv_attention_attrs *attrs = node->attrs;
    cv_kernel *kernel = cv_kernel_begin(generator);
    CV_TRY_ALLOC(kernel);
    cv_kernel_name(kernel, "attention %d,%d", c->shares, c->tile_keys);
    CV_DEFINE_CONFIG(kernel, cv_attention_config, "CONFIG", c);
    define_matrices(kernel, "Queries", &attrs->scores, node->inputs[CV_QUERIES]);
    define_matrices(kernel, "Keys", &attrs->scores, node->inputs[CV_KEYS]);
    define_matrices(kernel, "Values", &attrs->result, node->inputs[CV_VALUES]);
    for (int i = 0; i < CV_ATTENTION_BIASES; i++) {
        if (i >= c->biases) {
            cv_define_absent(kernel, biases[i], "NoTensor");
            continue;
        }
        cv_space space = space_of_matrices(&attrs->biased[i], a->queries, a->keys, 1);
        cv_define_tensor(kernel, biases[i], &space, node->inputs[CV_FIRST_BIAS + i]);
    }
    cv_space results = space_of_matrices(&attrs->result, a->queries, c->value_channels, 8);
    cv_define_finish(kernel, &results, node, NULL);
    cv_define_real(kernel, "SCALE", attrs->scale, false);
    cv_define_size(kernel, "KEY_STEP", row_step(node->inputs[CV_KEYS]));
    cv_define_size(kernel, "VALUE_STEP", row_step(node->inputs[CV_VALUES]));
    cv_define_size(kernel, "QUERY_COUNT", a->queries);
    cv_define_size(kernel, "KEY_COUNT", a->keys);
    cv_define_divisor(kernel, "QUERY_BLOCKS", cv_ceil_div(a->queries, BLOCK_QUERIES));
    kernel->shared_bytes = (unsigned)c->shared_bytes;
    return cv_kernel_end(kernel, "tensor/attention.cuh", a->blocks, c->shares * SHARE_THREADS);
}

const cv_gpu_method cv_attention_method = {
    "attention", CV_METHOD_TYPES(attention, cv_attention_config), match, list, fit, .emit = emit};

static cv_layout_rule layout_rule(const cv_node *node) {
    (void)node;
    return (cv_layout_rule){.output = CV_ROWS, .writes_any_layout = true};
}

const cv_gpu_operator cv_gpu_attention = {.op = &cv_attention_op,
                                          .layout_rule = layout_rule,
                                          .takes_epilogue = true,
                                          .methods = {&cv_attention_method}};
