/* Attention in one kernel, whose scores never reach memory. */
#include "ops/attention.h"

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
    int shares, keys; /* in a tile */
    int blocks_per_sm;
} tiling;

typedef struct {
    int64_t depth, width; /* channels of a key, and of a value */
    int64_t key_pitch, value_pitch;
} head;

static head head_of(int64_t depth, int64_t width) {
    /* Both pitches spread the rows that one instruction reads over all the banks. */
    return (head){depth, width, (cv_ceil_div(depth, 32) | 1) * 64,
                  cv_ceil_div(width, 16) * 32 + 16};
}

/* It holds the shares' tiles, and afterwards the sums that they join. */
static int64_t shared_bytes(const head *h, const tiling *t) {
    return cv_max((int64_t)t->shares * t->keys * (h->key_pitch + h->value_pitch),
                  (int64_t)(t->shares - 1) * SHARE_THREADS * (16 + 2 * cv_round_up(h->width, 16)));
}

static tiling choose_tiling(const cv_generator *generator, const head *h, int64_t blocks,
                            int64_t keys, bool has_bias) {
    const cv_gpu_info *gpu = generator->traits.gpu;
    int64_t load =
        h->depth + h->width + (has_bias ? 64 : 0); /* a measure of a thread's registers */
    tiling t = {1, MOST_TILE_KEYS, load <= 64 ? 4 : load <= 128 ? 3 : 2};
    if (keys > MOST_TILE_KEYS && blocks <= gpu->multiprocessors)
        t = load <= 128 ? (tiling){4, MOST_TILE_KEYS / 2, 1} : (tiling){2, MOST_TILE_KEYS, 1};
    while (shared_bytes(h, &t) > gpu->shared_bytes)
        *(t.keys == MOST_TILE_KEYS ? &t.keys : &t.shares) /= 2;
    if (!generator->plan->shapes_vary) {
        int64_t rounds = cv_ceil_div(keys, (int64_t)t.shares * t.keys);
        t.keys = (int)cv_round_up(cv_ceil_div(keys, rounds * t.shares), 16);
    }
    return t;
}

static cv_status generate(cv_generator *generator, const cv_node *node) {
    static const char *const biases[CV_ATTENTION_BIASES] = {"FirstBias", "SecondBias"};
    const cv_attention_attrs *attrs = node->attrs;
    const cv_shape *keys = &node->inputs[CV_KEYS]->shape;
    int64_t queries = attrs->scores.dims[attrs->scores.rank - 2];
    int64_t key_count = keys->dims[keys->rank - 2], depth = keys->dims[keys->rank - 1];
    int64_t width = attrs->result.dims[attrs->result.rank - 1];
    int bias_count = node->own_input_count - CV_FIRST_BIAS;
    int64_t blocks =
        cv_shape_count(&attrs->result) / width / queries * cv_ceil_div(queries, BLOCK_QUERIES);
    head h = head_of(depth, width);
    tiling t = choose_tiling(generator, &h, blocks, key_count, bias_count > 0);

    cv_kernel *kernel = cv_kernel_begin(generator);
    CV_TRY_ALLOC(kernel);
    cv_kernel_name(kernel, "attention %d,%d", t.shares, t.keys);
    define_matrices(kernel, "Queries", &attrs->scores, node->inputs[CV_QUERIES]);
    define_matrices(kernel, "Keys", &attrs->scores, node->inputs[CV_KEYS]);
    define_matrices(kernel, "Values", &attrs->result, node->inputs[CV_VALUES]);
    for (int i = 0; i < cv_min(bias_count, CV_ATTENTION_BIASES); i++) {
        cv_space space = space_of_matrices(&attrs->biased[i], queries, key_count, 1);
        cv_define_tensor(kernel, biases[i], &space, node->inputs[CV_FIRST_BIAS + i]);
    }
    cv_space results = space_of_matrices(&attrs->result, queries, width, 8);
    cv_define_finish(kernel, &results, node, NULL);
    cv_define(kernel, "BIASES", bias_count);
    cv_define(kernel, "BLOCKS_PER_SM", t.blocks_per_sm);
    cv_define(kernel, "SHARES", t.shares);
    cv_define(kernel, "DEPTH", depth);
    cv_define(kernel, "VALUE_CHANNELS", width);
    cv_define(kernel, "TILE_KEYS", t.keys);
    cv_define(kernel, "KEY_PITCH", h.key_pitch);
    cv_define(kernel, "VALUE_PITCH", h.value_pitch);
    cv_define_real(kernel, "SCALE", attrs->scale, false);
    cv_define(kernel, "SCALE_IS_POSITIVE", attrs->scale > 0);
    cv_define_size(kernel, "KEY_STEP", row_step(node->inputs[CV_KEYS]));
    cv_define_size(kernel, "VALUE_STEP", row_step(node->inputs[CV_VALUES]));
    cv_define_size(kernel, "QUERY_COUNT", queries);
    cv_define_size(kernel, "KEY_COUNT", key_count);
    cv_define_divisor(kernel, "QUERY_BLOCKS", cv_ceil_div(queries, BLOCK_QUERIES));
    kernel->shared_bytes = (unsigned)shared_bytes(&h, &t);
    return cv_kernel_end(kernel, "tensor/attention.cuh", blocks, t.shares * SHARE_THREADS);
}

static cv_layout_rule layout_rule(const cv_node *node) {
    (void)node;
    return (cv_layout_rule){.output = CV_ROWS, .writes_any_layout = true};
}

const cv_gpu_operator cv_gpu_attention = {.op = &cv_attention_op,
                                          .layout_rule = layout_rule,
                                          .takes_epilogue = true,
                                          .generate = generate};
