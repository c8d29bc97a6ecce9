/* Depthwise convolution and pooling. */
#include "backends/gpu/operators/window.h"

#include <math.h>

#include "backends/gpu/operators/portable/portable.h"
#include "base/numbers.h"
#include "ops/axes.h"
#include "ops/conv.h"
#include "ops/pool.h"
#include "ops/quantized.h"

enum {
    THREADS = 128,
    WORD_CHANNELS = 4,
    MOST_UNROLLED_TAPS = 49,
    FILTER_ALIGNMENT = 64, /* channels: whole tiles of any kernel can be read */
};

static bool is_filter(const cv_node *node) {
    return cv_float_op(node) == &cv_conv_op;
}

static bool is_on_bytes(const cv_node *node) {
    return node->inputs[0]->type == CV_UINT8;
}

static bool is_byte_variable(const cv_value *value) {
    return value->type == CV_UINT8 && !value->constant && cv_shape_count(&value->shape) > 0;
}

bool cv_is_depthwise(const cv_gpu_traits *traits, const cv_node *node) {
    (void)traits;
    const cv_conv_attrs *conv = node->attrs;
    bool suits =
        node->op == &cv_quantized_conv_op
            ? is_byte_variable(node->inputs[0]) &&
                  cv_window_node_geometry(node).window.kernel[CV_WIDTH] <= MOST_UNROLLED_TAPS
            : node->op == &cv_conv_op && cv_is_single_variable(node->inputs[0]);
    return suits && !conv->transposed && conv->groups > 1 &&
           conv->groups == node->inputs[0]->shape.dims[1] &&
           conv->groups == node->outputs[0]->shape.dims[1];
}

static bool is_plain_pool(const cv_gpu_traits *traits, const cv_node *node) {
    (void)traits;
    bool takes_maximum = ((const cv_pool_attrs *)node->attrs)->kind == CV_POOL_MAX;
    return node->output_count == 1 && (cv_is_single_variable(node->inputs[0]) ||
                                       (takes_maximum && is_byte_variable(node->inputs[0])));
}

cv_geometry cv_window_node_geometry(const cv_node *node) {
    if (is_filter(node))
        return cv_window_geometry(&((const cv_conv_attrs *)node->attrs)->window, node);
    return cv_window_geometry(&((const cv_pool_attrs *)node->attrs)->window, node);
}

static int unrolled_axes(const cv_window *window) {
    if (window->kernel[CV_HEIGHT] * window->kernel[CV_WIDTH] <= MOST_UNROLLED_TAPS)
        return 2;
    return window->kernel[CV_WIDTH] <= MOST_UNROLLED_TAPS;
}

static int64_t count_tiles(const cv_geometry *geometry, int axis, int size) {
    int64_t spacing = size > 1 ? geometry->window.dilation[axis] : 1;
    return cv_ceil_div(geometry->out[axis], spacing * size) * spacing;
}

static int64_t total_tiles(const cv_geometry *geometry, cv_window_tile tile) {
    return geometry->batch * geometry->out[CV_DEPTH] *
           count_tiles(geometry, CV_HEIGHT, tile.height) *
           count_tiles(geometry, CV_WIDTH, tile.width);
}

/* 1 where neighbouring windows share no cells, or the loop over them is not unrolled. */
static int largest_tile(const cv_geometry *geometry, int axis, int wanted) {
    const cv_window *window = &geometry->window;
    bool overlap = window->kernel[axis] > window->stride[axis] &&
                   (window->stride[axis] == 1 || window->dilation[axis] == 1);
    return overlap && unrolled_axes(window) > CV_WIDTH - axis ? wanted : 1;
}

static cv_window_tile halved(cv_window_tile tile) {
    if (tile.height >= tile.width || (tile.height > 1 && tile.width % 2 != 0))
        tile.height /= 2;
    else
        tile.width = tile.width / 2 + tile.width % 2;
    return tile;
}

/* From the model's input to its output, a small window is quicker than two changes of layout. */
static bool is_planar(const cv_node *node) {
    cv_geometry geometry = cv_window_node_geometry(node);
    return !node->inputs[0]->producer && node->outputs[0]->is_output && !is_on_bytes(node) &&
           unrolled_axes(&geometry.window) == 2;
}

static int widest_vector(const cv_node *node) {
    return is_planar(node) ? 1 : 16 / (int)cv_type_size(node->inputs[0]->layout.buffer->storage);
}

/* Large tiles load each cell fewer times, and small ones make enough threads to fill the GPU. */
static cv_window_tile usual_tile(const cv_gpu_traits *traits, const cv_node *node,
                                 const cv_geometry *geometry) {
    const cv_window *window = &geometry->window;
    int64_t taps = window->kernel[CV_HEIGHT] * window->kernel[CV_WIDTH];
    cv_window_tile tile = {2, 2, widest_vector(node)};
    if (is_filter(node))
        tile = taps <= 9 ? (cv_window_tile){2, 4, 4} : (cv_window_tile){4, 4, 2};
    if (taps > 9 && is_filter(node) && geometry->out[CV_WIDTH] % 4 != 0 &&
        geometry->out[CV_WIDTH] % 7 == 0)
        tile = (cv_window_tile){2, 7, 2};
    if (is_on_bytes(node) && (!is_filter(node) || (taps <= 9 && window->stride[CV_WIDTH] > 1)))
        tile = (cv_window_tile){2, 2, 2 * WORD_CHANNELS};
    else if (is_on_bytes(node))
        tile = (cv_window_tile){4, taps <= 9 ? 4 : 2, WORD_CHANNELS};
    if (unrolled_axes(window) == 1)
        tile = (cv_window_tile){1, 8, 4};
    if (window->stride[CV_WIDTH] > 1)
        tile.width = 2;
    if (is_planar(node))
        tile = (cv_window_tile){4, 1, 1};

    /* A rolled filter loads its weights for each tile, so small tiles gain less. */
    bool is_rolled = is_filter(node) && unrolled_axes(window) < 2;
    int64_t enough_threads = (is_rolled ? 128 : 512) * (int64_t)traits->gpu->multiprocessors;
    int64_t vectors = cv_ceil_div(geometry->in_channels, tile.channels);
    while (tile.height * tile.width > 1 && total_tiles(geometry, tile) * vectors < enough_threads) {
        if (traits->shapes_vary)
            tile.height = tile.width = 1;
        else
            tile = halved(tile);
    }
    return tile;
}

static void list(const cv_gpu_traits *traits, const void *layer, cv_gpu_search *search) {
    static const cv_window_tile others[] = {{1, 1, 8}, {1, 2, 4}, {2, 2, 4}, {2, 4, 4},
                                            {2, 2, 2}, {4, 4, 2}, {2, 7, 2}};
    cv_geometry geometry = cv_window_node_geometry(cv_node_of(layer));
    cv_window_tile usual = usual_tile(traits, cv_node_of(layer), &geometry);
    cv_try_tiling(search, CV_NUMBERS(usual.height, usual.width, usual.channels));
    for (int i = 0; i < CV_COUNT(others) && cv_is_thorough(search); i++)
        cv_try_tiling(search, CV_NUMBERS(others[i].height, others[i].width, others[i].channels));
}

static bool is_same_tile(cv_window_tile a, cv_window_tile b) {
    return a.height == b.height && a.width == b.width && a.channels == b.channels;
}

static cv_window_tile limited(const cv_node *node, const cv_geometry *geometry,
                              cv_window_tile tile) {
    return (cv_window_tile){largest_tile(geometry, CV_HEIGHT, tile.height),
                            largest_tile(geometry, CV_WIDTH, tile.width),
                            (int)cv_max(cv_min(tile.channels, widest_vector(node)),
                                        is_on_bytes(node) ? WORD_CHANNELS : 1)};
}

/* There is no cost model: any tile but the usual one is taken to be a little slower. */
static double fit(const cv_gpu_traits *traits, const void *layer, const int *numbers,
                  void *tiling) {
    const cv_node *node = cv_node_of(layer);
    cv_geometry geometry = cv_window_node_geometry(node);
    if (numbers[0] < 1 || numbers[1] < 1 || numbers[2] < 1)
        return INFINITY;
    cv_window_tile tile = *(cv_window_tile *)tiling =
        limited(node, &geometry, (cv_window_tile){numbers[0], numbers[1], numbers[2]});
    bool is_usual =
        is_same_tile(tile, limited(node, &geometry, usual_tile(traits, node, &geometry)));
    return cv_plain_cycles(traits, &node, 1) +
           (is_usual ? 0 : 100 * tile.height + 10 * tile.width + tile.channels);
}

static int64_t filter_pitch(const cv_node *node) {
    return cv_round_up(node->outputs[0]->shape.dims[1],
                       is_on_bytes(node) ? WORD_CHANNELS : FILTER_ALIGNMENT);
}

/* Each word holds four neighbouring taps of one channel. */
static cv_status pack_byte_filters(cv_generator *generator, const cv_node *node,
                                   cv_address *filters) {
    cv_matrices matrices = cv_matrices_of(node, 1);
    const cv_shape *shape = &matrices.weights->shape;
    matrices.in_words = true;
    matrices.columns = shape->dims[0];
    matrices.column_stride = matrices.weights->layout.strides[0];
    matrices.channels = shape->dims[shape->rank - 1];
    matrices.channel_stride = 1;
    matrices.tap_axes = cv_axis_range(2, shape->rank - 1);
    return cv_pack_matrices(generator, &matrices, filters);
}

cv_status cv_pack_filters(cv_generator *generator, const cv_node *node, cv_address *filters) {
    *filters = (cv_address){0};
    if (!is_filter(node))
        return CONVOLT_OK;
    if (is_on_bytes(node))
        return pack_byte_filters(generator, node, filters);
    return cv_pack_rows(generator, node->inputs[1], 0, filter_pitch(node), filters);
}

static void define_counted_cells(cv_kernel *kernel, const cv_geometry *geometry, bool padding) {
    static const char *const from[] = {"COUNTED_FROM_DEPTH", "COUNTED_FROM_HEIGHT",
                                       "COUNTED_FROM_WIDTH"};
    static const char *const to[] = {"COUNTED_TO_DEPTH", "COUNTED_TO_HEIGHT", "COUNTED_TO_WIDTH"};
    for (int axis = 0; axis < CV_MAX_SPATIAL; axis++) {
        cv_define_size(kernel, from[axis], padding ? -geometry->window.pad_begin[axis] : 0);
        cv_define_size(kernel, to[axis],
                       geometry->in[axis] + (padding ? geometry->window.pad_end[axis] : 0));
    }
}

void cv_define_window_tile(cv_kernel *kernel, const cv_node *node, const cv_geometry *geometry,
                           cv_window_tile tile, cv_address filters) {
    cv_define_window(kernel, "", geometry);
    cv_define(kernel, "TILE_HEIGHT", tile.height);
    cv_define(kernel, "TILE_WIDTH", tile.width);
    cv_define(kernel, "WIDTH", tile.channels);
    cv_define(kernel, "UNROLLED_AXES", unrolled_axes(&geometry->window));
    cv_kernel_print(kernel, "#define FILTER 0\n#define MAXIMUM 1\n#define AVERAGE 2\n");
    cv_define(kernel, "ON_BYTES", node && is_on_bytes(node));
    if (node)
        cv_define_input_zero(kernel, "WINDOW_ZERO", node);
    if (node && is_filter(node)) {
        cv_kernel_print(kernel, "#define WINDOW FILTER\n");
        cv_define_pointer(kernel, "FILTERS", filters, is_on_bytes(node) ? CV_INT32 : CV_FLOAT32);
        cv_define(kernel, "FILTER_PITCH", filter_pitch(node));
        return;
    }
    const cv_pool_attrs *pool = node ? node->attrs : NULL;
    bool averages = pool && pool->kind == CV_POOL_AVERAGE;
    cv_kernel_print(kernel, "#define WINDOW %s\n", averages ? "AVERAGE" : "MAXIMUM");
    cv_define_null(kernel, "FILTERS", CV_FLOAT32);
    cv_define(kernel, "FILTER_PITCH", 0);
    if (averages)
        define_counted_cells(kernel, geometry, pool->count_padding);
}

/* They go on through a pixel's padding where that is safe, since memory that is only partly written
 * must first be read. With a large window, the arithmetic would cost more than that. */
static int64_t count_vectors(const cv_node *node, int width) {
    const cv_value *input = node->inputs[0], *output = node->outputs[0];
    int64_t channels = output->shape.dims[1];
    int64_t padded = channels + cv_layout_spare(&output->layout, &output->shape, 1);
    cv_geometry geometry = cv_window_node_geometry(node);
    bool fills = padded % width == 0 && unrolled_axes(&geometry.window) == 2 &&
                 cv_has_only_channel_operands(node, 1) &&
                 padded <= channels + cv_layout_spare(&input->layout, &input->shape, 1);
    return cv_ceil_div(fills ? padded : channels, width);
}

static cv_status emit(cv_generator *generator, const void *layer, const void *tiling) {
    const cv_node *node = cv_node_of(layer);
    cv_geometry geometry = cv_window_node_geometry(node);
    cv_window_tile tile = *(const cv_window_tile *)tiling;
    cv_address filters;
    CV_TRY(cv_pack_filters(generator, node, &filters));
    cv_kernel *kernel = cv_kernel_begin(generator);
    CV_TRY_ALLOC(kernel);
    cv_kernel_name(kernel, "window %dx%dx%d", tile.height, tile.width, tile.channels);

    /* Threads that hold filters stay for several tiles, if that leaves the GPU full. */
    int64_t tiles = total_tiles(&geometry, tile);
    int64_t vectors = count_vectors(node, tile.channels);
    const int64_t *kernel_size = geometry.window.kernel;
    int blocks_per_sm = kernel_size[CV_HEIGHT] * kernel_size[CV_WIDTH] > 32 ? 3 : 4;
    int64_t resident = (int64_t)generator->traits.gpu->multiprocessors * blocks_per_sm * THREADS;
    int64_t repeats = is_filter(node) ? cv_ceil_div(tiles * vectors, resident) : 1;
    int64_t tile_stride = cv_ceil_div(tiles, repeats);

    cv_define_window_tile(kernel, node, &geometry, tile, filters);
    cv_define(kernel, "BLOCKS_PER_SM", blocks_per_sm);
    cv_define(kernel, "CONSTANT_WEIGHTS", !is_filter(node) || node->inputs[1]->constant);
    cv_define_rows_input(kernel, node->inputs[0], 1);
    cv_define(kernel, "IS_PLANAR", is_planar(node));
    cv_define_divisor(kernel, "VECTORS", vectors);
    cv_define_divisor(kernel, "TILES_X", count_tiles(&geometry, CV_WIDTH, tile.width));
    cv_define_divisor(kernel, "TILES_Y", count_tiles(&geometry, CV_HEIGHT, tile.height));
    cv_define_size(kernel, "TILES", tiles);
    cv_define_divisor(kernel, "TILE_STRIDE", tile_stride);
    cv_space space = cv_space_of(node->outputs[0], 1, tile.channels);
    cv_define_finish(kernel, &space, node, cv_node_input(node, 2));
    return cv_kernel_end(kernel, "window.cuh", cv_ceil_div(tile_stride * vectors, THREADS),
                         THREADS);
}

const cv_gpu_method cv_window_method = {
    "window",    CV_METHOD_TYPES(cv_node_layer, cv_window_tile), cv_match_node, list, fit,
    .emit = emit};

static cv_layout_rule window_rule(const cv_node *node) {
    cv_layout_rule rule = cv_channels_last_rule(node);
    rule.reads_any_storage = true;
    if (is_planar(node))
        rule.inputs[0] = CV_DENSE;
    return rule;
}

const cv_gpu_operator cv_gpu_depthwise = {&cv_conv_op, cv_is_depthwise, window_rule,
                                          .takes_epilogue = true, .methods = {&cv_window_method}};
const cv_gpu_operator cv_gpu_pool = {&cv_pool_op, is_plain_pool, window_rule,
                                     .takes_epilogue = true, .methods = {&cv_window_method}};
