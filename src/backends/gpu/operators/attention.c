/* Attention in one kernel, whose scores never reach memory. */
#include "backends/gpu/operators/attention.h"

#include "backends/gpu/operators/operators.h"
#include "base/numbers.h"

enum { THREADS = 128, BLOCK_QUERIES = THREADS / 2, MOST_TILE_KEYS = 64 };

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

static cv_status generate(cv_generator *generator, const cv_node *node) {
    static const char *const biases[CV_ATTENTION_BIASES] = {"FirstBias", "SecondBias"};
    const cv_attention_attrs *attrs = node->attrs;
    const cv_shape *keys = &node->inputs[CV_KEYS]->shape;
    int64_t queries = attrs->scores.dims[attrs->scores.rank - 2];
    int64_t key_count = keys->dims[keys->rank - 2], depth = keys->dims[keys->rank - 1];
    int64_t width = attrs->result.dims[attrs->result.rank - 1];
    int64_t tile_keys = generator->plan->shapes_vary
                            ? MOST_TILE_KEYS
                            : cv_min(MOST_TILE_KEYS, cv_round_up(key_count, 16));
    /* Both pitches spread the rows that one instruction reads over all the banks. */
    int64_t key_pitch = (cv_ceil_div(depth, 32) | 1) * 64;
    int64_t value_pitch = cv_ceil_div(width, 16) * 32 + 16;

    cv_kernel *kernel = cv_kernel_begin(generator);
    CV_TRY_ALLOC(kernel);
    define_matrices(kernel, "Queries", &attrs->scores, node->inputs[CV_QUERIES]);
    define_matrices(kernel, "Keys", &attrs->scores, node->inputs[CV_KEYS]);
    define_matrices(kernel, "Values", &attrs->result, node->inputs[CV_VALUES]);
    int bias_count = node->own_input_count - CV_FIRST_BIAS;
    for (int i = 0; i < cv_min(bias_count, CV_ATTENTION_BIASES); i++) {
        cv_space space = space_of_matrices(&attrs->biased[i], queries, key_count, 1);
        cv_define_tensor(kernel, biases[i], &space, node->inputs[CV_FIRST_BIAS + i]);
    }
    cv_space results = space_of_matrices(&attrs->result, queries, width, 2);
    cv_define_finish(kernel, &results, node, NULL);
    cv_define(kernel, "BIASES", bias_count);
    int64_t load = depth + width + (bias_count > 0 ? 64 : 0); /* on a thread's registers */
    cv_define(kernel, "BLOCKS_PER_SM", load <= 64 ? 4 : load <= 128 ? 3 : 2);
    cv_define(kernel, "DEPTH", depth);
    cv_define(kernel, "VALUE_CHANNELS", width);
    cv_define(kernel, "TILE_KEYS", tile_keys);
    cv_define(kernel, "KEY_PITCH", key_pitch);
    cv_define(kernel, "VALUE_PITCH", value_pitch);
    cv_define_real(kernel, "SCALE", attrs->scale, false);
    cv_define(kernel, "SCALE_IS_POSITIVE", attrs->scale > 0);
    cv_define_size(kernel, "KEY_STEP", row_step(node->inputs[CV_KEYS]));
    cv_define_size(kernel, "VALUE_STEP", row_step(node->inputs[CV_VALUES]));
    cv_define_size(kernel, "QUERY_COUNT", queries);
    cv_define_size(kernel, "KEY_COUNT", key_count);
    cv_define_divisor(kernel, "QUERY_BLOCKS", cv_ceil_div(queries, BLOCK_QUERIES));
    kernel->shared_bytes = (unsigned)(tile_keys * (key_pitch + value_pitch));
    return cv_kernel_end(kernel, "tensor/attention.cuh",
                         cv_space_rows(&results) / queries * cv_ceil_div(queries, BLOCK_QUERIES),
                         THREADS);
}

static cv_layout_rule layout_rule(const cv_node *node) {
    (void)node;
    return (cv_layout_rule){.output = CV_ROWS, .writes_any_layout = true};
}

const cv_gpu_operator cv_gpu_attention = {.op = &cv_attention_op,
                                          .layout_rule = layout_rule,
                                          .takes_epilogue = true,
                                          .generate = generate};
