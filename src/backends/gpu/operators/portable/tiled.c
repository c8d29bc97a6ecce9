/* Convolution and matrix products without tensor cores: tiles in shared memory and registers. */
#include "backends/gpu/operators/portable/portable.h"
#include "backends/gpu/operators/portable/tiling.h"
#include "base/numbers.h"
#include "ops/conv.h"
#include "ops/matmul.h"
#include "ops/quantized.h"
#include "passes/passes.h"

enum { WIDTH = 4, WORD_VECTOR = 4 * WIDTH, NARROWEST_GROUP = 16, LONGEST_PROLOGUE = 8 };

typedef struct {
    const cv_node *node;
    cv_matrices matrices;
    cv_tiled_shape shape;
    cv_tiling tiling;
    cv_space output;
    double bytes; /* to and from memory */
    cv_address weights, partial_sums;
    /* See kernels/portable/phases.cuh. The shape then counts each phase as a group. */
    bool has_phases;
    int64_t phases[CV_MAX_SPATIAL], phase_sizes[CV_MAX_SPATIAL];
} product;

static bool is_conv(const cv_node *node) {
    return cv_float_op(node) == &cv_conv_op;
}

static bool has_wide_groups(const cv_gpu_traits *traits, const cv_node *node) {
    (void)traits;
    cv_matrices matrices = cv_conv_matrices(node, WIDTH);
    if (matrices.groups.dims[0] == 1)
        return true;
    return matrices.channels % WIDTH == 0 && matrices.columns % WIDTH == 0 &&
           matrices.columns >= NARROWEST_GROUP;
}

/* Whether each row of the output is made from the same row of the input, and no other. */
static bool maps_row_to_row(const cv_node *node) {
    const cv_shape *in = &node->inputs[0]->shape, *out = &node->outputs[0]->shape;
    if (!is_conv(node))
        return in->rank == out->rank && cv_shape_count(in) * out->dims[out->rank - 1] ==
                                            cv_shape_count(out) * in->dims[in->rank - 1];
    cv_geometry geometry = cv_window_geometry(&((const cv_conv_attrs *)node->attrs)->window, node);
    return cv_is_pointwise(&geometry);
}

static bool takes_prologue(const cv_gpu_traits *traits, const cv_node *node) {
    (void)traits;
    return cv_is_single_variable(node->inputs[0]) && maps_row_to_row(node) &&
           node->prologue.count <= LONGEST_PROLOGUE;
}

/* A few channels, as in a photo, are read where they lie. */
static cv_layout_rule conv_rule(const cv_node *node) {
    cv_layout_rule rule = cv_channels_last_rule(node);
    if (node->inputs[0]->shape.dims[1] <= WIDTH)
        rule.inputs[0] = CV_ANY_LAYOUT;
    return rule;
}

static cv_layout_rule matmul_rule(const cv_node *node) {
    (void)node;
    return (cv_layout_rule){.output = CV_ROWS, .writes_any_layout = true};
}

/* Each matrix of the output is a group, unless they all have the same right operand. */
static cv_matrices matmul_matrices(const cv_node *node) {
    const cv_value *b = node->inputs[1];
    const cv_shape *out = &node->outputs[0]->shape, *in = &node->inputs[0]->shape;
    bool transposed = ((const cv_matmul_attrs *)node->attrs)->transpose_b;
    int last = b->shape.rank - 1;
    cv_matrices matrices = cv_matrices_of(node, WIDTH);
    matrices.columns = out->dims[out->rank - 1];
    matrices.channels = in->dims[in->rank - 1];
    matrices.column_stride = b->layout.strides[last - transposed];
    matrices.channel_stride = b->layout.strides[last - !transposed];
    for (int axis = 0; axis < last - 1; axis++) {
        if (b->shape.dims[axis] == 1)
            continue;
        matrices.groups = *out;
        matrices.groups.rank -= 2;
        matrices.group_strides[axis + out->rank - b->shape.rank] = b->layout.strides[axis];
    }
    return matrices;
}

static void split_into_phases(product *p) {
    const cv_conv_attrs *conv = p->node->attrs;
    cv_geometry geometry = cv_window_geometry(&conv->window, p->node);
    const cv_window *window = &geometry.window;
    for (int axis = 0; axis < CV_MAX_SPATIAL && conv->transposed; axis++) {
        int64_t size = geometry.out[axis], taps = window->kernel[axis];
        bool splits = window->dilation[axis] == 1 && window->stride[axis] <= size;
        int64_t phases = p->phases[axis] = splits ? window->stride[axis] : 1;
        p->phase_sizes[axis] = cv_ceil_div(size, phases);
        p->has_phases |= phases > 1;
        p->shape.groups *= phases;
        p->shape.rows = p->shape.rows / size * p->phase_sizes[axis];
        p->shape.depth = p->shape.depth / taps * cv_ceil_div(taps, phases);
    }
}

static void define_phases(cv_kernel *kernel, const product *p) {
    static const char *const names[][CV_MAX_SPATIAL] = {
        {"PHASES_DEPTH", "PHASES_HEIGHT", "PHASES_WIDTH"},
        {"PHASE_DEPTH", "PHASE_HEIGHT", "PHASE_WIDTH"}};
    cv_define(kernel, "HAS_PHASES", p->has_phases);
    for (int axis = 0; axis < CV_MAX_SPATIAL && p->has_phases; axis++) {
        cv_define(kernel, names[0][axis], p->phases[axis]);
        cv_define_divisor(kernel, names[1][axis], p->phase_sizes[axis]);
    }
}

static void define_input(cv_kernel *kernel, const product *p) {
    const cv_node *node = p->node;
    int width = p->matrices.in_words ? WORD_VECTOR : WIDTH;
    const cv_value *input = node->inputs[0];
    bool has_window = is_conv(node) && !maps_row_to_row(node);
    cv_space space = cv_space_of(input, 1, width);
    if (!is_conv(node)) {
        space = cv_space_of(node->outputs[0], node->outputs[0]->shape.rank - 1, width);
        space.shape.dims[space.axis] = input->shape.dims[input->shape.rank - 1];
        space.logical = space.shape;
    }
    cv_define(kernel, "HAS_WINDOW", has_window);
    if (has_window) {
        const cv_conv_attrs *conv = node->attrs;
        cv_geometry geometry = cv_window_geometry(&conv->window, node);
        cv_define_window(kernel, "", &geometry);
        cv_define(kernel, "TRANSPOSED", conv->transposed);
        cv_define_image_input(kernel, input, width);
    } else {
        cv_define_tensor(kernel, "Input", &space, input);
    }
    cv_define_factors(kernel, node, &p->matrices);
    cv_define_steps(kernel, "Prologue", &space, node,
                    &(cv_fused_steps){&node->prologue, NULL, input});
}

static void define_partial_sums(cv_kernel *kernel, const product *p) {
    cv_define_pointer(kernel, "PARTIAL_SUMS", p->partial_sums, p->matrices.type);
    cv_define_size(kernel, "PARTIAL_PITCH", cv_round_up(cv_space_channels(&p->output), WIDTH));
}

static void define_tiling(cv_kernel *kernel, const product *p) {
    const cv_tiling *tiling = &p->tiling;
    cv_kernel_name(kernel, "tiled %dx%dx%d", tiling->rows, tiling->columns, tiling->depth);
    cv_define(kernel, "TILE_ROWS", tiling->rows);
    cv_define(kernel, "TILE_COLUMNS", tiling->columns);
    cv_define(kernel, "TILE_DEPTH", tiling->depth);
    cv_define(kernel, "THREAD_ROWS", tiling->thread_rows);
    cv_define(kernel, "THREAD_COLUMNS", tiling->thread_columns);
    cv_define(kernel, "BLOCKS_PER_SM", cv_tiling_blocks_per_sm(tiling, &p->shape));
    cv_define(kernel, "IS_SPLIT", tiling->splits > 1);
    cv_define_size(kernel, "STEPS", cv_tiling_steps(tiling, &p->shape));
    cv_define_divisor(kernel, "COLUMN_TILES", cv_ceil_div(p->shape.columns, tiling->columns));
    cv_define_divisor(kernel, "ROW_TILES", cv_ceil_div(p->shape.rows, tiling->rows));
    /* Whole tiles need no masks. */
    cv_define(kernel, "WHOLE_COLUMNS", p->shape.columns % tiling->columns == 0);
    cv_define(kernel, "WHOLE_DEPTH",
              !p->has_phases && p->shape.depth % (tiling->depth * tiling->splits) == 0);
    cv_define(kernel, "WHOLE_VECTORS",
              p->matrices.channels % (p->matrices.in_words ? WORD_VECTOR : WIDTH) == 0 &&
                  p->matrices.channels > 0);
    cv_define(kernel, "HAS_PROLOGUE", p->node->prologue.count > 0);
}

static cv_status multiply(cv_generator *generator, const product *p) {
    cv_kernel *kernel = cv_kernel_begin(generator);
    CV_TRY_ALLOC(kernel);
    define_tiling(kernel, p);
    define_input(kernel, p);
    define_phases(kernel, p);
    cv_define_matrices(kernel, &p->matrices, p->weights);
    cv_define_space(kernel, &p->output);
    cv_define(kernel, "GROUPS_ARE_CHANNELS", is_conv(p->node));
    cv_define_divisor(kernel, "GROUPS", cv_shape_count(&p->matrices.groups));
    cv_define_size(kernel, "GROUP_ROWS", p->shape.rows);
    cv_define_size(kernel, "GROUP_COLUMNS", p->shape.columns);
    cv_define_size(kernel, "GROUP_CHANNELS", p->matrices.channels);
    cv_define_divisor(kernel, "TAP_DEPTH", cv_padded_channels(&p->matrices));
    cv_define_size(kernel, "FULL_DEPTH", cv_matrix_depth(&p->matrices));
    if (p->tiling.splits > 1) {
        cv_define_result_type(kernel, p->matrices.type);
        define_partial_sums(kernel, p);
    } else {
        cv_define_finish(kernel, &p->output, p->node, cv_node_input(p->node, 2));
    }
    return cv_kernel_end(kernel, "portable/tiled.cuh", cv_tiling_blocks(&p->tiling, &p->shape),
                         cv_tiling_threads(&p->tiling));
}

static cv_status add_partial_sums(cv_generator *generator, const product *p) {
    cv_kernel *kernel = cv_kernel_begin(generator);
    CV_TRY_ALLOC(kernel);
    cv_kernel_name(kernel, "sum of %d", p->tiling.splits);
    define_partial_sums(kernel, p);
    cv_define_size(kernel, "SPLITS", p->tiling.splits);
    return cv_end_item_kernel(kernel, &p->output, p->node, cv_node_input(p->node, 2), 1,
                              "portable/partial_sums.cuh");
}

/* It also competes for nodes that were laid out and fused for the tensor cores. */
static bool match(const cv_gpu_traits *traits, cv_node *const *nodes, int count, void *layer) {
    const cv_node *node = nodes[0];
    if (count != 1 || cv_norm_read_through(node) ||
        (is_conv(node) && !has_wide_groups(traits, node)) ||
        (node->prologue.count > 0 && !takes_prologue(traits, node)))
        return false;
    const cv_value *output = node->outputs[0];
    product p = {.node = node,
                 .matrices = is_conv(node) ? cv_conv_matrices(node, WIDTH) : matmul_matrices(node),
                 .output = cv_space_of(output, is_conv(node) ? 1 : output->shape.rank - 1, WIDTH)};
    int64_t groups = cv_shape_count(&p.matrices.groups);
    p.matrices.in_words = cv_is_quantized_product(node) && !cv_centres_input(node) &&
                          p.matrices.channels > WIDTH &&
                          (groups == 1 || p.matrices.channels % WORD_VECTOR == 0);
    p.shape = (cv_tiled_shape){.groups = groups,
                               .rows = cv_space_rows(&p.output) / (is_conv(node) ? 1 : groups),
                               .columns = cv_padded_columns(&p.matrices),
                               .depth = cv_matrix_depth(&p.matrices),
                               .element_bytes = (int)cv_type_size(p.matrices.type)};
    p.shape.product_cycles = cv_product_cycles(traits, p.matrices.type, p.matrices.in_words);
    if (is_conv(node))
        split_into_phases(&p);
    p.bytes = cv_task_bytes(&node, 1);
    *(product *)layer = p;
    return true;
}

/* It can beat mma.sync on fp32, and on a card that only imitates tensor cores. */
static void list(const cv_gpu_traits *traits, const void *layer, cv_gpu_search *search) {
    const cv_node *node = ((const product *)layer)->node;
    bool may_win = !cv_gpu_has(traits->gpu, CV_WARPGROUP_MMA) &&
                   (cv_type_size(node->types.operand) > 2 ||
                    traits->rates.mma_flops <= traits->rates.fma_flops);
    if (may_win || cv_gpu_find_operator(traits, node)->methods[0] == &cv_tiled_method)
        cv_list_tilings(search);
}

static double fit(const cv_gpu_traits *traits, const void *layer, const int *numbers,
                  void *tiling) {
    const product *p = layer;
    return cv_kernel_cycles(traits, cv_fit_tiling(traits, p->shape, numbers, tiling), p->bytes);
}

static cv_status emit(cv_generator *generator, const void *layer, const void *tiling) {
    product p = *(const product *)layer;
    p.tiling = *(const cv_tiling *)tiling;
    CV_TRY(cv_pack_matrices(generator, &p.matrices, &p.weights));
    if (p.tiling.splits == 1)
        return multiply(generator, &p);
    int64_t sums = p.tiling.splits * p.shape.groups * p.shape.rows * p.shape.columns;
    p.partial_sums = cv_generator_scratch(generator, (size_t)(sums * p.shape.element_bytes));
    CV_TRY(multiply(generator, &p));
    return add_partial_sums(generator, &p);
}

const cv_gpu_method cv_tiled_method = {
    "tiled", CV_METHOD_TYPES(product, cv_tiling), match, list, fit, .emit = emit};
const cv_gpu_operator cv_gpu_tiled_conv = {.op = &cv_conv_op,
                                           .suits = has_wide_groups,
                                           .layout_rule = conv_rule,
                                           .takes_epilogue = true,
                                           .takes_prologue = takes_prologue,
                                           .methods = {&cv_tiled_method}};
const cv_gpu_operator cv_gpu_tiled_matmul = {.op = &cv_matmul_op,
                                             .layout_rule = matmul_rule,
                                             .takes_epilogue = true,
                                             .takes_prologue = takes_prologue,
                                             .methods = {&cv_tiled_method}};
