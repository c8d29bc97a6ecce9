/* Prepares a direct convolution: its weights, the size of its blocks, and its scratch memory. */
#include "backends/cpu/layers/requantizer.h"
#include "backends/cpu/layers/staging.h"
#include "ops/conv.h"

enum {
    /* Shares of the L2 cache, in percent. */
    RESIDENT_WEIGHT_SHARE = 31, /* these stay there from block to block */
    LARGE_BLOCK_SHARE = 41,
    TILE_BLOCK_SHARE = 25,
    SMALL_BLOCK_BYTES = 64 * 1024,
    WINDOWED_BLOCK_BYTES = 96 * 1024,
    SMALL_TILE_BLOCK_BYTES = 24 * 1024,
    MIN_BLOCK_PIXELS = 48,
    MAX_BLOCK_PIXELS = 4096,
    CALL_FLOATS = 3072,
};

/* Whether the input is already made of words. Only the arena is sure to be aligned. */
static bool is_in_words(const cv_direct *direct) {
    const cv_view *input = &direct->layer.input;
    if (direct->word != CV_BYTE_WORD)
        return direct->word == CV_FLOAT_WORD && cv_view_is_adjacent_floats(input);
    int64_t sizes = direct->channels | input->offset;
    for (int i = 0; i < CV_MAX_SPATIAL; i++)
        sizes |= direct->axes[i].input_stride;
    for (int i = 0; i < input->matrices.depth; i++)
        sizes |= input->matrices.strides[i];
    return input->column_stride == 1 && sizes % cv_word_elements(direct) == 0 &&
           (input->buffer->home == CV_IN_ARENA || input->buffer->home == CV_ON_CHIP);
}

static bool needs_staging(const cv_direct *direct) {
    bool padded = false;
    for (int i = 0; i < CV_MAX_SPATIAL; i++) {
        const cv_axis *axis = &direct->axes[i];
        padded |= axis->pad > 0 || cv_input_span(axis, axis->outputs) - axis->pad > axis->inputs;
    }
    return cv_tap_count(direct) > 0 &&
           (padded || direct->prologue.rest.count || !is_in_words(direct));
}

/* Whether the rows for the tiles can be made straight from the input's floats. */
static bool rounds_while_packing(const cv_direct *direct) {
    return direct->amx && direct->word == CV_BF16_WORD && cv_are_pointwise(direct->axes) &&
           direct->axes[CV_HEIGHT].outputs == 1 && direct->prologue.rest.count == 0 &&
           cv_view_is_adjacent_floats(&direct->layer.input) &&
           direct->channels % (2 * CV_TILE_SIDE) == 0;
}

static int64_t pixels_within(const cv_direct *direct, int64_t bytes, int64_t pixel_bytes) {
    int64_t pixels = cv_max(MIN_BLOCK_PIXELS, cv_min(bytes / pixel_bytes, MAX_BLOCK_PIXELS));
    return cv_round_up(pixels, direct->tile_rows);
}

static void choose_block_pixels(const cv_cpu *cpu, cv_direct *direct) {
    int64_t pixel_bytes = direct->groups * cv_group_words(direct) * (int64_t)sizeof(float);
    for (int i = 0; i < CV_MAX_SPATIAL; i++)
        pixel_bytes *= cv_max(1, cv_min(direct->axes[i].stride, direct->axes[i].kernel));
    int64_t bytes = direct->streams_weights    ? cv_cache_share(cpu, LARGE_BLOCK_SHARE)
                    : cv_tap_count(direct) > 1 ? WINDOWED_BLOCK_BYTES
                                               : SMALL_BLOCK_BYTES;
    direct->block_pixels = pixels_within(direct, bytes, pixel_bytes);
    if (!direct->amx)
        return;
    bytes =
        direct->streams_weights ? cv_cache_share(cpu, TILE_BLOCK_SHARE) : SMALL_TILE_BLOCK_BYTES;
    /* An odd number of cache lines, so that a tile's rows do not share cache sets. */
    direct->packed_pitch = direct->weights.depth | CV_TILE_SIDE;
    direct->packed_pixels =
        pixels_within(direct, bytes, direct->packed_pitch * (int64_t)sizeof(float));
    bool stages_more = direct->staged && cv_tap_count(direct) > 1 && !direct->streams_weights;
    direct->block_pixels =
        cv_round_up(stages_more ? direct->block_pixels : 1, direct->packed_pixels);
}

static cv_cell_box largest_box(const cv_direct *direct) {
    int64_t width = direct->axes[CV_WIDTH].outputs, pixels = direct->block_pixels;
    int64_t lines =
        width >= pixels ? 1 : cv_min(pixels / width + 2, direct->axes[CV_HEIGHT].outputs);
    return (cv_cell_box){{{0, 1}, {0, lines}, {0, cv_min(width, pixels)}}};
}

static void lay_out_scratch(cv_direct *direct) {
    /* A call may take half as many again as `call_floats`, and writes whole tiles. */
    int64_t sums = cv_sums_in_scratch(direct) ? 2 * direct->call_floats : 0;
    int64_t tables = (cv_tap_count(direct) + direct->block_pixels) * (int64_t)sizeof(int64_t);
    int64_t packed = (direct->packed_pixels + CV_TILE_SIDE) * direct->packed_pitch;
    cv_cell_box box = largest_box(direct);
    direct->tables_offset = sums * (int64_t)sizeof(float);
    direct->packed_offset = direct->tables_offset + cv_whole_cache_lines(tables);
    direct->staging_offset = direct->packed_offset + packed * (int64_t)sizeof(float);
    direct->layer.scratch_bytes =
        direct->staging_offset + (direct->staged ? cv_staging_bytes(direct, &box) : 0);
}

/* Two multiply-adds go in a cycle, and a cache line comes from another core's cache in four. */
static cv_work estimate_work(const cv_direct *direct, int64_t vectors) {
    const cv_panels *panels = &direct->weights;
    double lines = (double)(vectors * panels->depth), line_cost = direct->amx ? 0.125 : 0.5;
    double input_lines =
        direct->groups > 1 ? 0 : (double)direct->channels / 16 / (double)cv_word_elements(direct);
    double packing = direct->amx ? (double)panels->depth / 8 : 0;
    return (cv_work){direct->layer.pixels, direct->groups * panels->count,
                     lines * line_cost + 3 * (double)vectors,
                     input_lines * (4 + (direct->staged ? 2 : 0)) + packing, 3 * lines};
}

static void choose_blocks(const cv_cpu *cpu, cv_direct *direct) {
    static const char *const names[] = {"direct", "direct bf16", "direct int16", "direct int8"};
    static const char *const amx_names[] = {
        [CV_BF16_WORD] = "amx bf16", [CV_BYTE_WORD] = "amx int8"};
    cv_image_layer *layer = &direct->layer;
    int64_t vectors = cv_ceil_div(direct->weights.vectors, direct->weights.count);
    direct->tile_rows = direct->amx ? 2 * CV_TILE_SIDE : cpu->kernels->tile_rows[vectors - 1];
    direct->call_floats = direct->amx ? 2 * CALL_FLOATS : CALL_FLOATS;
    direct->rounds_while_packing = rounds_while_packing(direct);
    direct->staged = !direct->rounds_while_packing && needs_staging(direct);
    int64_t weight_bytes =
        direct->groups * cv_group_floats(&direct->weights) * (int64_t)sizeof(float);
    direct->streams_weights = weight_bytes > cv_cache_share(cpu, RESIDENT_WEIGHT_SHARE);
    choose_block_pixels(cpu, direct);
    lay_out_scratch(direct);

    layer->granule = 1;
    layer->weights = &direct->weights;
    layer->compute = cv_direct_compute;
    layer->kernel = (direct->amx ? amx_names : names)[direct->word];
    layer->work = estimate_work(direct, vectors);
}

cv_status cv_direct_start(cv_cpu_plan *plan, const cv_node *node, const cv_grid *grid,
                          cv_finishing finishing, cv_direct *direct, cv_weight_layout *layout) {
    const cv_conv_attrs *attrs = node->attrs;
    const cv_value *weights = node->inputs[1];
    cv_grid over_input = *grid;
    over_input.shape = node->inputs[0]->shape;
    *direct =
        (cv_direct){.groups = attrs->groups, .channels = over_input.shape.dims[1] / attrs->groups};
    cv_describe_axes(node, direct->axes);
    bool evenly_spaced = cv_view_bind(&over_input, node->inputs[0], &direct->layer.input);
    const cv_value *bias = node->op == &cv_conv_op ? cv_node_input(node, 2) : NULL;
    CV_TRY(cv_image_layer_start(plan, node, grid, bias, finishing, &direct->layer));
    CV_TRY(cv_formula_create(plan, node, &node->prologue, &over_input, CV_NO_FINISH,
                             &direct->prologue));

    if (evenly_spaced && cv_are_pointwise(direct->axes) && !attrs->transposed)
        cv_direct_make_line(direct);

    const int64_t *strides = weights->layout.strides;
    *layout = (cv_weight_layout){.columns = grid->shape.dims[1] / attrs->groups,
                                 .column_stride = strides[0],
                                 .channels = direct->channels,
                                 .channel_stride = strides[1],
                                 .panel_vectors = plan->cpu->kernels->panel_vectors};
    cv_loops_add(&layout->groups, attrs->groups, layout->columns * strides[0]);
    for (int axis = 2; axis < weights->shape.rank; axis++)
        cv_loops_add(&layout->taps, weights->shape.dims[axis], strides[axis]);
    cv_choose_word(plan->cpu, node, attrs->groups, layout);
    return CONVOLT_OK;
}

cv_status cv_direct_complete(cv_cpu_plan *plan, const cv_node *node, const cv_grid *grid,
                             const cv_weight_layout *layout, cv_direct *direct) {
    cv_weight_layout packed = *layout;
    direct->word = (cv_word)layout->word;
    direct->has_dot = plan->cpu->set.has_dot;
    bool declines = plan->choice && plan->choice->tiling[0] == 1;
    direct->amx =
        declines ? NULL : cv_choose_amx(plan->cpu, layout, direct->groups, direct->layer.pixels);
    packed.depth_granule = direct->amx ? CV_TILE_SIDE : 0;
    CV_TRY(cv_pack_weights(plan, node->inputs[1], &packed, &direct->weights));
    if (cv_holds_integers(direct->word))
        CV_TRY(cv_create_requantizer(plan, node, grid, &direct->weights, direct->word,
                                     &direct->layer));
    choose_blocks(plan->cpu, direct);
    return CONVOLT_OK;
}

void cv_direct_make_line(cv_direct *direct) {
    int64_t pixels = direct->layer.pixels;
    direct->axes[CV_DEPTH] = direct->axes[CV_HEIGHT] = (cv_axis){1, 1, 1, 1, 1, 0, 0};
    direct->axes[CV_WIDTH] = (cv_axis){pixels, pixels, 1, 1, 1, 0, direct->layer.input.row_stride};
}
