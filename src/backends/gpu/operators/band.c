/* Stems, and convolutions fused with the depthwise filter or pooling that follows them. */
#include "backends/gpu/operators/band.h"

#include "backends/gpu/operators/excitation.h"
#include "base/numbers.h"
#include "ops/conv.h"
#include "ops/elementwise.h"
#include "ops/pool.h"
#include "ops/quantized.h"

enum { MOST_K_TILES = 10, LARGEST_WINDOW = 7, WIDEST_PROJECTION = 128, FEWEST_CHANNELS = 16 };

static bool starts_band(const cv_gpu_traits *traits, const cv_node *node, cv_band_chain *chain) {
    cv_gemm *conv = &chain->conv;
    if (cv_float_op(node) != &cv_conv_op || !cv_gemm_of(traits, node, conv) ||
        !cv_sums_directly(conv))
        return false;
    chain->geometry = conv->geometry;
    chain->geometry.window = cv_window_default();
    for (int axis = 0; axis < CV_MAX_SPATIAL; axis++)
        chain->geometry.in[axis] = conv->geometry.out[axis];
    return conv->is_stem ||
           (conv->pointwise && conv->model_groups == 1 && conv->k_tiles <= MOST_K_TILES &&
            node->inputs[0]->shape.rank == 4 && node->prologue.count == 0);
}

static bool add_window(const cv_gpu_traits *traits, const cv_node *node, cv_band_chain *chain) {
    bool is_max_pool = node->op == &cv_pool_op && node->output_count == 1 &&
                       ((const cv_pool_attrs *)node->attrs)->kind == CV_POOL_MAX;
    cv_type cell = node->inputs[0]->layout.buffer->storage;
    if ((!is_max_pool && !cv_is_depthwise(traits, node)) || node->inputs[0]->user_count != 1 ||
        (cell != CV_FLOAT16 && cell != CV_UINT8) || !cv_has_only_channel_operands(node, 1) ||
        !cv_has_only_channel_operands(chain->conv.node, 1))
        return false;
    cv_geometry geometry = cv_window_node_geometry(node);
    for (int axis = CV_HEIGHT; axis <= CV_WIDTH; axis++)
        if (geometry.window.kernel[axis] > LARGEST_WINDOW || geometry.window.stride[axis] > 2 ||
            geometry.window.dilation[axis] != 1)
            return false;
    chain->window = node;
    chain->geometry = geometry;
    return true;
}

static bool add_projection(const cv_gpu_traits *traits, const cv_node *node, cv_band_chain *chain) {
    cv_gemm *projection = &chain->projection;
    chain->projects =
        cv_float_op(node) == &cv_conv_op && cv_plain_gemm_of(traits, node, projection) &&
        projection->storage == chain->conv.storage && projection->pointwise &&
        projection->packed_columns <= WIDEST_PROJECTION && node->inputs[0]->user_count == 1;
    return chain->projects;
}

static bool add_ending(const cv_gpu_traits *traits, cv_node *const *nodes, int count,
                       cv_band_chain *chain) {
    if (!cv_is_pixel_mean(nodes[0]))
        return count == 1 && add_projection(traits, nodes[0], chain);
    chain->mean = nodes;
    chain->mean_nodes = count;
    return count == 1 || cv_is_excitation(traits, nodes, count);
}

/* Whether it makes bytes of an image, with no other operands but constants for each channel. */
static bool is_quantizer(const cv_node *node) {
    const cv_value *result = node->outputs[0];
    return node->op == &cv_elementwise_op && result->type == CV_UINT8 && result->user_count == 1 &&
           result->shape.rank == 4 && cv_shape_equal(&node->inputs[0]->shape, &result->shape) &&
           cv_has_only_channel_operands(node, 1);
}

static bool match(const cv_gpu_traits *traits, cv_node *const *nodes, int count, void *layer) {
    cv_band_chain *chain = layer;
    bool quantizes = count > 1 && is_quantizer(nodes[0]);
    cv_node *const *layers = nodes + quantizes;
    int layer_count = count - quantizes;
    if (!starts_band(traits, layers[0], chain) || (quantizes && !chain->conv.is_stem) ||
        (layer_count > 1 && !add_window(traits, layers[1], chain)) ||
        (layer_count > 2 && !add_ending(traits, layers + 2, layer_count - 2, chain)))
        return false;
    chain->conv.quantizer = quantizes ? nodes[0] : NULL;
    chain->bytes = cv_task_bytes((const cv_node *const *)nodes, count - chain->mean_nodes);
    return true;
}

static bool take_followers(void *layer, cv_followers followers) {
    cv_band_chain *chain = layer;
    return (chain->projects || !chain->window) &&
           cv_add_followers(chain->projects ? &chain->projection : &chain->conv, followers);
}

cv_type cv_band_cell(const cv_band_chain *chain) {
    return chain->window ? chain->window->inputs[0]->layout.buffer->storage : CV_FLOAT16;
}

static bool is_narrow(const cv_band_chain *chain) {
    return chain->window && chain->geometry.out_channels < FEWEST_CHANNELS;
}

/* A projection may cost more than it saves. So may a deep stem's overlap, without wgmma. */
static bool is_favoured(const cv_gpu_traits *traits, const void *layer) {
    const cv_band_chain *chain = layer;
    bool has_dear_overlap = !cv_gpu_has(traits->gpu, CV_WARPGROUP_MMA) && chain->window &&
                            chain->conv.is_stem && chain->conv.all_slabs >= 4;
    return !is_narrow(layer) && !chain->projects && !has_dear_overlap;
}

static void list(const cv_gpu_traits *traits, const void *layer, cv_gpu_search *search) {
    if (!is_narrow(layer) || cv_is_thorough(search))
        cv_list_band_tilings(traits, layer, search);
}

static cv_gpu_validity validity(const cv_gpu_traits *traits, const void *layer) {
    (void)traits;
    const cv_geometry *geometry = &((const cv_band_chain *)layer)->geometry;
    return (cv_gpu_validity){0,
                             geometry->batch * geometry->out[CV_HEIGHT] * geometry->out[CV_WIDTH]};
}

typedef struct {
    cv_address conv, filters, projection;
} band_weights;

static void define_stages(cv_kernel *kernel, const cv_band_chain *chain, cv_window_tile tile,
                          const band_weights *weights) {
    const cv_node *window = chain->window;
    const cv_gemm *projection = chain->projects ? &chain->projection : NULL;
    cv_define_gather(kernel, &chain->conv, chain->conv.k_tiles, (cv_input_route){0});
    cv_define_gemm_weights(kernel, "CONV_WEIGHTS", "CONV_SHAPE", &chain->conv, weights->conv);
    cv_define_gemm_epilogue(kernel, "ConvEpilogue", &chain->conv);
    cv_kernel_print(kernel, "typedef %s Cell;\n", cv_stored_type(cv_band_cell(chain)));
    cv_define_window_tile(kernel, window, &chain->geometry, tile, weights->filters);
    cv_space space =
        cv_space_of((window ? window : chain->conv.node)->outputs[0], 1, tile.channels);
    if (window) {
        cv_define_epilogue(kernel, "WindowEpilogue", &space, window, cv_node_input(window, 2));
    } else {
        cv_define_absent(kernel, "WindowEpilogue", "NoSteps");
        cv_define(kernel, "WINDOW_ZERO", 0);
    }
    if (window && !projection)
        cv_define_tensor(kernel, "WindowOutput", &space, window->outputs[0]);
    else
        cv_define_absent(kernel, "WindowOutput", "NoTensor");
    cv_define_gemm_weights(kernel, "PROJECTION_WEIGHTS", "PROJECTION_SHAPE", projection,
                           weights->projection);
    cv_define_gemm_epilogue(kernel, "ProjectionEpilogue", projection);
    cv_define_gemm_output(kernel, "Output", window ? projection : &chain->conv);
    cv_kernel_include(kernel, chain->conv.is_stem ? "tensor/band/stem_patch.cuh"
                                                  : "tensor/band/pointwise_patch.cuh");
}

static cv_status emit(cv_generator *generator, const void *layer, const void *tiling) {
    const cv_band_config *t = &((const cv_band_tiling *)tiling)->config;
    cv_band_chain ordered = *(const cv_band_chain *)layer, *chain = &ordered;
    cv_set_result_lanes(&chain->conv, cv_best_result_lanes(&chain->conv, t->chunk));
    const cv_geometry *geometry = &chain->geometry;
    cv_window_tile tile = ((const cv_band_tiling *)tiling)->tile;
    band_weights weights = {0};
    CV_TRY(cv_pack_gemm(generator, &chain->conv, &weights.conv));
    if (chain->window)
        CV_TRY(cv_pack_filters(generator, chain->window, &weights.filters));
    if (chain->projects)
        CV_TRY(cv_pack_gemm(generator, &chain->projection, &weights.projection));

    cv_kernel *kernel = cv_kernel_begin(generator);
    CV_TRY_ALLOC(kernel);
    cv_kernel_name(kernel, "band %d,%d,%d,%d,%d,%d,%d", t->height, t->width, t->warpgroups,
                   t->chunk, t->chunks, tile.height, tile.width);
    int64_t down = cv_ceil_div(geometry->out[CV_HEIGHT], t->height),
            across = cv_ceil_div(geometry->out[CV_WIDTH], t->width);
    CV_DEFINE_CONFIG(kernel, cv_band_config, "CONFIG", t);
    cv_define_divisor(kernel, "BANDS_Y", down);
    cv_define_divisor(kernel, "BANDS_X", across);
    define_stages(kernel, chain, tile, &weights);

    /* A mean is taken from the bands' totals, in place of the pixels. */
    int64_t bands = down * across, channels = geometry->out_channels;
    bool sums_bytes = chain->mean && chain->mean[0]->op == &cv_quantized_mean_op;
    cv_buffer scratch = {.home = CV_IN_ARENA, .storage = sums_bytes ? CV_INT32 : CV_FLOAT32};
    cv_value totals = {.type = scratch.storage,
                       .shape = {4, {geometry->batch, channels, bands, 1}},
                       .layout = {&scratch, 0, {bands * channels, 1, channels}}};
    if (chain->mean) {
        size_t bytes = (size_t)cv_shape_count(&totals.shape) * sizeof(float);
        scratch.arena_offset = (size_t)cv_generator_scratch(generator, bytes).offset;
        cv_define_pointer(kernel, "BAND_TOTALS", cv_address_of(&totals), totals.type);
    } else {
        cv_define_null(kernel, "BAND_TOTALS", CV_FLOAT32);
    }
    cv_kernel_print(kernel, "typedef %s Total;\n", cv_stored_type(totals.type));
    double scale = (double)bands / (double)(geometry->out[CV_HEIGHT] * geometry->out[CV_WIDTH]);
    cv_define_real(kernel, "TOTAL_SCALE", sums_bytes ? 1 : chain->mean ? scale : 0, chain->mean);
    kernel->shared_bytes = (unsigned)t->shared_bytes;
    CV_TRY(cv_kernel_end(kernel, "tensor/band.cuh", geometry->batch * bands * t->chunk_groups,
                         128 * t->warpgroups));
    if (chain->mean_nodes > 1)
        return cv_generate_excitation(generator, chain->mean, chain->mean_nodes, &totals);
    return chain->mean ? cv_generate_reduce(generator, chain->mean[0], &totals) : CONVOLT_OK;
}

const cv_gpu_method cv_band_method = {"band",        CV_METHOD_TYPES(cv_band_chain, cv_band_tiling),
                                      match,         list,
                                      cv_fit_band,   is_favoured,
                                      validity,      emit,
                                      take_followers};

static bool is_stem(const cv_gpu_traits *traits, const cv_node *node) {
    cv_gemm gemm;
    return cv_gemm_of(traits, node, &gemm) && gemm.is_stem;
}

static cv_layout_rule stem_rule(const cv_node *node) {
    (void)node;
    return (cv_layout_rule){.output = CV_CHANNELS_LAST, .writes_any_layout = true};
}

const cv_gpu_operator cv_gpu_stem = {&cv_conv_op, is_stem, stem_rule, .takes_epilogue = true,
                                     .methods = {&cv_band_method}};
