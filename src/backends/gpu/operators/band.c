/* Stems, and convolutions fused with the depthwise filter or pooling that follows them. */
#include "backends/gpu/operators/band.h"

#include <math.h>

#include "backends/gpu/operators/choices.h"
#include "backends/gpu/operators/excitation.h"
#include "backends/gpu/operators/product_tiling.h"
#include "backends/gpu/operators/tuning.h"
#include "base/numbers.h"
#include "ops/conv.h"
#include "ops/pool.h"

enum { MOST_LINES = 10, LARGEST_WINDOW = 7, WIDEST_PROJECTION = 128, FEWEST_CHANNELS = 16 };

static bool starts_band(const cv_gpu_traits *traits, const cv_node *node, cv_band_chain *chain) {
    *chain = (cv_band_chain){0};
    cv_product *conv = &chain->conv;
    if (!traits->half_precision || node->op != &cv_conv_op || !cv_product_of(traits, node, conv))
        return false;
    chain->geometry = conv->geometry;
    chain->geometry.window = cv_window_default();
    for (int axis = 0; axis < CV_MAX_SPATIAL; axis++)
        chain->geometry.in[axis] = conv->geometry.out[axis];
    return conv->pairs_pixels ||
           (conv->pointwise && conv->model_groups == 1 && conv->lines <= MOST_LINES &&
            node->inputs[0]->shape.rank == 4 && node->prologue.count == 0);
}

static bool add_window(const cv_gpu_traits *traits, const cv_node *node, cv_band_chain *chain) {
    bool is_max_pool = node->op == &cv_pool_op && node->output_count == 1 &&
                       ((const cv_pool_attrs *)node->attrs)->kind == CV_POOL_MAX;
    if ((!is_max_pool && !cv_is_depthwise(traits, node)) || node->inputs[0]->user_count != 1 ||
        !cv_has_only_channel_operands(node, 1) ||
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
    cv_product *projection = &chain->projection;
    chain->projects = node->op == &cv_conv_op && cv_plain_product_of(traits, node, projection) &&
                      projection->pointwise && projection->packed_columns <= WIDEST_PROJECTION &&
                      node->inputs[0]->user_count == 1;
    return chain->projects;
}

/* Describes the longest chain that the kernel could run, and returns its length. */
static int match(const cv_gpu_traits *traits, cv_node *const *nodes, int count,
                 cv_band_chain *chain) {
    if (!starts_band(traits, nodes[0], chain))
        return 0;
    if (count < 2 || !add_window(traits, nodes[1], chain))
        return 1;
    chain->sums_channels = count > 2 && cv_is_pixel_mean(nodes[2]);
    if (chain->sums_channels)
        return cv_is_excitation(traits, nodes + 2, count - 2) ? 2 + CV_EXCITATION_NODES : 3;
    return count > 2 && add_projection(traits, nodes[2], chain) ? 3 : 2;
}

static void define_tiling(cv_kernel *kernel, const cv_band_chain *chain, const cv_band_tiling *t) {
    const cv_geometry *geometry = &chain->geometry;
    int64_t all_chunks = cv_ceil_div(geometry->out_channels, t->chunk);
    int64_t line_registers = cv_ceil_div(t->patch_tiles, t->warpgroups) * 8 * chain->conv.slabs;
    cv_define(kernel, "BAND_HEIGHT", t->height);
    cv_define(kernel, "BAND_WIDTH", t->width);
    cv_define(kernel, "PATCH_HEIGHT", t->patch_height);
    cv_define(kernel, "PATCH_WIDTH", t->patch_width);
    cv_define(kernel, "PATCH_THREADS", (int64_t)t->patch_tiles * 128);
    cv_define(kernel, "AHEAD",
              cv_min(chain->conv.lines, cv_max(1, 64 / cv_max(line_registers, 1))));
    cv_define(kernel, "CHUNK", t->chunk);
    cv_define(kernel, "CHUNKS", t->chunks);
    cv_define(kernel, "ALL_CHUNKS", all_chunks);
    cv_define(kernel, "CHUNK_GROUPS", cv_ceil_div(all_chunks, t->chunks));
    cv_define(kernel, "BLOCKS_PER_SM", t->blocks_per_sm);
    cv_define(kernel, "STAGES", t->stages);
    cv_define(kernel, "SLOT_BYTES", t->slot_bytes);
    cv_define(kernel, "BARRIERS_AT", t->barriers_at);
    cv_define(kernel, "CONSTANTS_AT", t->constants_at);
    cv_define(kernel, "PROJECT_CONSTANTS_AT", t->project_constants_at);
    cv_define(kernel, "SOURCE_AT", t->source_at);
    cv_define(kernel, "CHUNK_AT", t->chunk_at);
    cv_define(kernel, "FILTERED_AT", t->filtered_at);
    cv_define(kernel, "BANDS_ARE_WHOLE",
              !kernel->sizes_are_arguments && geometry->out[CV_HEIGHT] % t->height == 0 &&
                  geometry->out[CV_WIDTH] % t->width == 0);
    cv_define_divisor(kernel, "BANDS_Y", cv_ceil_div(geometry->out[CV_HEIGHT], t->height));
    cv_define_divisor(kernel, "BANDS_X", cv_ceil_div(geometry->out[CV_WIDTH], t->width));
    kernel->shared_bytes = (unsigned)t->shared_bytes;
}

typedef struct {
    cv_address conv, filters, projection;
} band_weights;

static void define_stages(cv_kernel *kernel, const cv_band_chain *chain, const cv_band_tiling *t,
                          const band_weights *weights) {
    const cv_node *window = chain->window;
    cv_define(kernel, "IS_STEM", chain->conv.pairs_pixels);
    cv_define(kernel, "HAS_WINDOW", window != NULL);
    cv_define(kernel, "PROJECTS", chain->projects);
    cv_define(kernel, "SUMS_CHANNELS", chain->sums_channels);
    cv_define_gather(kernel, &chain->conv, chain->conv.lines, NULL);
    cv_define_product_weights(kernel, "CONV_", &chain->conv, weights->conv);
    cv_define_product_epilogue(kernel, "ConvEpilogue", &chain->conv);
    if (!window) {
        cv_define_window(kernel, "", &chain->geometry);
        cv_define_product_output(kernel, "Output", &chain->conv);
        return;
    }
    cv_space space = cv_space_of(window->outputs[0], 1, t->tile.channels);
    cv_define_window_tile(kernel, window, t->tile, weights->filters);
    cv_define_epilogue(kernel, "WindowEpilogue", &space, window, cv_node_input(window, 2));
    if (!chain->projects) {
        cv_define_tensor(kernel, "Output", &space, window->outputs[0]);
        return;
    }
    cv_define_product_weights(kernel, "PROJECT_", &chain->projection, weights->projection);
    cv_define_product_epilogue(kernel, "ProjectEpilogue", &chain->projection);
    cv_define_product_output(kernel, "Output", &chain->projection);
}

/* The mean, and any layers after it, from the bands' totals in place of the pixels. */
static cv_status generate_mean(cv_generator *generator, cv_node *const *nodes, int count,
                               cv_value *totals) {
    if (count == CV_EXCITATION_NODES)
        return cv_generate_excitation(generator, nodes, totals);
    return cv_generate_reduce(generator, nodes[0], totals);
}

static cv_status generate(cv_generator *generator, cv_node *const *nodes, int count) {
    cv_band_chain chain;
    match(&generator->traits, nodes, count, &chain);
    cv_band_tiling t = cv_choose_band_tiling(generator->traits.gpu, &chain);
    CV_TRY(cv_reuse_choice(generator, (const cv_node *const *)nodes, count, 0,
                           chain.geometry.batch * chain.geometry.out[CV_HEIGHT] *
                               chain.geometry.out[CV_WIDTH],
                           &t, sizeof t));
    band_weights weights = {0};
    CV_TRY(cv_pack_product(generator, &chain.conv, &weights.conv));
    if (chain.window)
        CV_TRY(cv_pack_filters(generator, chain.window, &weights.filters));
    if (chain.projects)
        CV_TRY(cv_pack_product(generator, &chain.projection, &weights.projection));

    cv_kernel *kernel = cv_kernel_begin(generator);
    CV_TRY_ALLOC(kernel);
    cv_kernel_name(kernel, "band %d,%d,%d,%d,%d,%d,%d", t.height, t.width, t.warpgroups, t.chunk,
                   t.chunks, t.tile.height, t.tile.width);
    define_tiling(kernel, &chain, &t);
    define_stages(kernel, &chain, &t, &weights);

    int64_t images = chain.geometry.batch, channels = chain.geometry.out_channels;
    int64_t bands = cv_ceil_div(chain.geometry.out[CV_HEIGHT], t.height) *
                    cv_ceil_div(chain.geometry.out[CV_WIDTH], t.width);
    cv_buffer scratch = {.home = CV_IN_ARENA, .storage = CV_FLOAT32};
    cv_value totals = {.type = CV_FLOAT32,
                       .shape = {4, {images, channels, bands, 1}},
                       .layout = {&scratch, 0, {bands * channels, 1, channels}}};
    if (chain.sums_channels) {
        size_t bytes = (size_t)cv_shape_count(&totals.shape) * sizeof(float);
        scratch.arena_offset = (size_t)cv_generator_scratch(generator, bytes).offset;
        cv_define_pointer(kernel, "BAND_TOTALS", cv_address_of(&totals), CV_FLOAT32);
        cv_define_real(kernel, "TOTAL_SCALE",
                       (double)bands /
                           (double)(chain.geometry.out[CV_HEIGHT] * chain.geometry.out[CV_WIDTH]),
                       true);
    }
    CV_TRY(cv_kernel_end(kernel, "tensor/band.cuh",
                         images * bands * cv_ceil_div(channels, (int64_t)t.chunk * t.chunks),
                         128 * t.warpgroups));
    return chain.sums_channels ? generate_mean(generator, nodes + 2, count - 2, &totals)
                               : CONVOLT_OK;
}

static int longest_length(const cv_gpu_traits *traits, cv_node *const *nodes, int count) {
    cv_band_chain chain;
    return match(traits, nodes, count, &chain);
}

static int best_length(const cv_gpu_traits *traits, cv_node *const *nodes, int count) {
    int longest = CV_MAX_CHAIN, always_project = 0;
    cv_tuning_override("band_nodes", (int *[]){&longest, &always_project}, 2);
    cv_band_chain whole, pair;
    int length = match(traits, nodes, (int)cv_min(count, longest), &whole);
    if (length < 2 || (whole.geometry.out_channels < FEWEST_CHANNELS && !always_project))
        return 1;
    double cycles = cv_choose_band_tiling(traits->gpu, &whole).cycles;
    if (isfinite(cycles) && (!whole.projects || always_project))
        return length;
    match(traits, nodes, 2, &pair);
    double apart = cv_choose_band_tiling(traits->gpu, &pair).cycles;
    if (!isfinite(apart))
        return 1;
    return whole.projects &&
                   cycles < apart + cv_separate_product_cycles(traits->gpu, &whole.projection)
               ? length
               : 2;
}

const cv_gpu_chain cv_gpu_band = {longest_length, best_length, generate};

static bool is_stem(const cv_gpu_traits *traits, const cv_node *node) {
    cv_product product;
    return cv_product_of(traits, node, &product) && product.pairs_pixels;
}

static cv_layout_rule stem_rule(const cv_node *node) {
    (void)node;
    return (cv_layout_rule){.output = CV_CHANNELS_LAST, .writes_any_layout = true};
}

static cv_status generate_stem(cv_generator *generator, const cv_node *node) {
    return generate(generator, (cv_node *[]){(cv_node *)node}, 1);
}

const cv_gpu_operator cv_gpu_stem = {&cv_conv_op, is_stem, stem_rule, .takes_epilogue = true,
                                     .generate = generate_stem};
