/* Convolutions with narrow groups, and the poolings that the window kernel leaves. */
#include "backends/gpu/operators/portable/portable.h"
#include "base/numbers.h"
#include "ops/conv.h"
#include "ops/pool.h"

enum { WIDTH = 4, PIXELS = 4, ENOUGH_THREADS_PER_SM = 512 };

/* The largest of 1, 2 and 4 that divides `count`. */
static int whole_run(int64_t count) {
    return 1 << __builtin_ctzll((unsigned long long)count | WIDTH);
}

static cv_status generate_conv(cv_generator *generator, const cv_node *node) {
    const cv_conv_attrs *conv = node->attrs;
    cv_matrices matrices = cv_conv_matrices(node, 1);
    cv_address weights;
    CV_TRY(cv_pack_matrices(generator, &matrices, &weights));

    cv_kernel *kernel = cv_kernel_begin(generator);
    CV_TRY_ALLOC(kernel);
    cv_geometry geometry = cv_window_geometry(&conv->window, node);
    cv_define_window(kernel, "", &geometry);
    cv_define_image_input(kernel, node->inputs[0], whole_run(matrices.channels));
    cv_define_matrices(kernel, &matrices, weights);
    cv_define_factors(kernel, node, &matrices);
    cv_define(kernel, "TRANSPOSED", conv->transposed);
    cv_define(kernel, "CHANNEL_RUN", whole_run(matrices.channels));
    cv_define(kernel, "COLUMN_RUN", whole_run(matrices.columns));
    cv_define_size(kernel, "GROUP_CHANNELS", matrices.channels);
    cv_define_divisor(kernel, "GROUP_COLUMNS", matrices.columns);

    int64_t threads = cv_shape_count(&node->outputs[0]->shape) / (WIDTH * PIXELS);
    bool fills_gpu = threads >= ENOUGH_THREADS_PER_SM * generator->traits.gpu->multiprocessors;
    cv_space space = cv_space_of(node->outputs[0], 1, WIDTH);
    return cv_end_item_kernel(kernel, &space, node, cv_node_input(node, 2), fills_gpu ? PIXELS : 1,
                              "portable/direct_conv.cuh");
}

static cv_status generate_pool(cv_generator *generator, const cv_node *node) {
    const cv_pool_attrs *pool = node->attrs;
    cv_kernel *kernel = cv_kernel_begin(generator);
    CV_TRY_ALLOC(kernel);
    cv_geometry geometry = cv_window_geometry(&pool->window, node);
    cv_space space = cv_space_of(node->outputs[0], 1, WIDTH);
    cv_define_window(kernel, "", &geometry);
    cv_define_image_input(kernel, node->inputs[0], WIDTH);
    cv_define(kernel, "IS_AVERAGE", pool->kind == CV_POOL_AVERAGE);
    cv_define(kernel, "COUNTS_PADDING", pool->count_padding);
    cv_define_size(kernel, "END_PAD_DEPTH", geometry.window.pad_end[CV_DEPTH]);
    cv_define_size(kernel, "END_PAD_HEIGHT", geometry.window.pad_end[CV_HEIGHT]);
    cv_define_size(kernel, "END_PAD_WIDTH", geometry.window.pad_end[CV_WIDTH]);
    cv_define(kernel, "COLUMN_MAJOR", pool->column_major_indices);
    cv_define(kernel, "FINDS_POSITIONS", node->output_count > 1);
    if (node->output_count > 1)
        cv_define_tensor(kernel, "Positions", &space, node->outputs[1]);
    return cv_end_item_kernel(kernel, &space, node, NULL, 1, "portable/direct_pool.cuh");
}

const cv_gpu_operator cv_gpu_direct_conv = {.op = &cv_conv_op,
                                            .layout_rule = cv_channels_last_rule,
                                            .takes_epilogue = true,
                                            .generate = generate_conv};
const cv_gpu_operator cv_gpu_direct_pool = {
    .op = &cv_pool_op, .takes_epilogue = true, .generate = generate_pool};
