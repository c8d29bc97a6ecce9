/* Pixels are taken in blocks whose input stays in cache while each panel of weights passes over
 * it. A row of the product is a pixel's offset, and a run is a tap's, so there is no im2col. */
#include "backends/cpu/layers/requantizer.h"
#include "backends/cpu/layers/staging.h"
#include "ops/conv.h"

enum {
    /* Shares of the second cache, in percent. */
    RESIDENT_WEIGHT_SHARE = 31, /* these stay there from block to block */
    LARGE_BLOCK_SHARE = 41,
    TILE_BLOCK_SHARE = 25,
    SMALL_BLOCK_BYTES = 64 * 1024,
    WINDOWED_BLOCK_BYTES = 96 * 1024,
    MIN_BLOCK_PIXELS = 48,
    MAX_BLOCK_PIXELS = 4096,
    EPILOGUE_FLOATS = 3072, /* computed before the rest of the epilogue catches up */
    SMALL_TILE_BLOCK_BYTES = 24 * 1024,
    SQUARE_ROWS = 2 * CV_TILE_SIDE,
};

typedef struct {
    const cv_direct *direct;
    const cv_frame *frame;
    const cv_image_work *work;
    cv_range pixels;
    int64_t first_group;
    bool fetches_weights;   /* each panel fetches the next, or else a share of `afterwards` */
    cv_upcoming afterwards; /* the next block's new input, or a later stage's weights */
    cv_product product;     /* for the whole block and its first group */
} block;

static int64_t tap_count(const cv_direct *direct) {
    return direct->axes[0].kernel * direct->axes[1].kernel * direct->axes[2].kernel;
}

/* Whether sums pass through scratch memory, rather than being finished in registers. */
static bool sums_apart(const cv_direct *direct) {
    return direct->amx || cv_holds_integers(direct->word);
}

/* The input's elements in each word, where it is read as it lies. */
static int64_t word_elements(const cv_direct *direct) {
    return cv_holds_integers(direct->word) ? (int64_t)sizeof(float) : 1;
}

static bool is_phase(const cv_direct *direct) {
    return direct->pixel_steps[CV_WIDTH] != 0;
}

/* The output's row for one of this layer's pixels. */
static int64_t output_row(const cv_direct *direct, int64_t pixel) {
    if (!is_phase(direct))
        return pixel;
    int64_t row = direct->first_pixel;
    for (int i = CV_MAX_SPATIAL - 1; i >= 0; pixel /= direct->axes[i--].outputs)
        row += pixel % direct->axes[i].outputs * direct->pixel_steps[i];
    return row;
}

static int64_t floats_for_call(const cv_direct *direct) {
    return direct->amx ? 2 * EPILOGUE_FLOATS : EPILOGUE_FLOATS;
}

/* The block's next rows that are evenly spaced in the output, and few enough to stay in the first
 * cache if an epilogue will revisit them. */
static int64_t rows_for_call(const block *self, int64_t pixel, cv_panel panel) {
    const cv_direct *direct = self->direct;
    int64_t rows = self->pixels.end - pixel, width = direct->axes[CV_WIDTH].outputs;
    if (is_phase(direct))
        rows = cv_min(rows, width - pixel % width);
    if (direct->layer.epilogue.rest.count == 0 && !sums_apart(direct))
        return rows;
    int64_t tile = direct->amx
                       ? SQUARE_ROWS
                       : self->frame->kernels->tile_rows[panel.width / direct->weights.lanes - 1];
    int64_t most = floats_for_call(direct) / panel.width / tile * tile;
    return rows < most + most / 2 ? rows : most;
}

static cv_upcoming upcoming_for(const block *self, const float *lines, cv_panel panel,
                                int64_t part) {
    cv_range parts = self->work->parts;
    int64_t floats = panel.width * self->direct->weights.depth;
    if (self->fetches_weights && part + 1 < parts.end)
        return (cv_upcoming){lines + floats, floats * (int64_t)sizeof(float)};
    if (self->fetches_weights)
        return self->afterwards;
    int64_t share = self->afterwards.bytes / cv_range_size(parts);
    return (cv_upcoming){(const char *)self->afterwards.data + (part - parts.first) * share, share};
}

static void multiply_in_place(const block *self, cv_product *product, const cv_summed *target) {
    const cv_image_layer *layer = &self->direct->layer;
    product->result = target->sums;
    product->result.data = cv_image_output(layer, self->work, target->at);
    product->result.pitch = layer->output.row_stride * target->row_step;
    product->finish = cv_image_finish(layer, self->frame, target->at, target->row_step);
    self->frame->kernels->multiply(product);
    cv_formula_apply(&layer->epilogue, self->frame, target->at, target->row_step, NULL,
                     &product->result);
}

static void multiply_apart(const block *self, cv_product *product, const cv_summed *target) {
    const cv_direct *direct = self->direct;
    product->result = target->sums;
    (direct->amx ? direct->amx->multiply : self->frame->kernels->multiply)(product);
    cv_finish_sums(&direct->layer, self->frame, self->work, target);
    if (is_phase(direct))
        cv_finish_table(&direct->layer, self->frame, self->work, target);
}

static int64_t first_column(const cv_direct *direct, cv_panel panel) {
    return panel.group * direct->weights.columns + panel.columns.first;
}

static void skip_rows(cv_product *product, int64_t rows) {
    if (product->row_offsets)
        product->row_offsets += rows;
    else
        product->a += rows * product->a_pitch;
}

static void multiply_panel(const block *self, const float *weights, int64_t part) {
    const cv_direct *direct = self->direct;
    cv_panel panel = cv_panel_at(&direct->weights, part);
    cv_upcoming upcoming = upcoming_for(self, weights + panel.offset, panel, part);
    int64_t row_share = upcoming.bytes / cv_range_size(self->pixels) + (upcoming.bytes > 0);
    cv_summed target = {{self->work->scratch, panel.width, 0, cv_range_size(panel.columns)},
                        {self->work->image, 0, first_column(direct, panel)},
                        is_phase(direct) ? direct->pixel_steps[CV_WIDTH] : 1,
                        cv_padded_column(&direct->weights, panel)};

    cv_product product = self->product;
    product.a += (panel.group - self->first_group) * cv_group_words(direct);
    product.panel = weights + panel.offset;
    int32_t starts[CV_MAX_PANEL_COLUMNS];
    if (direct->layer.requantizer)
        product.finish.bias = (const float *)cv_starting_sums(
            direct->layer.requantizer, self->frame, target.padded_column, panel.width, starts);
    for (int64_t pixel = self->pixels.first, rows = 0; pixel < self->pixels.end; pixel += rows) {
        target.sums.rows = rows = rows_for_call(self, pixel, panel);
        target.at.row = output_row(direct, pixel);
        product.upcoming =
            (cv_upcoming){(const char *)upcoming.data + (pixel - self->pixels.first) * row_share,
                          rows * row_share};
        (sums_apart(direct) ? multiply_apart : multiply_in_place)(self, &product, &target);
        skip_rows(&product, rows);
    }
}

static void look_up_block(const block *self) {
    const cv_direct *direct = self->direct;
    cv_panel last = cv_panel_at(&direct->weights, self->work->parts.end - 1);
    int64_t first = first_column(direct, cv_panel_at(&direct->weights, self->work->parts.first));
    int64_t end = first_column(direct, last) + cv_range_size(last.columns);
    cv_finish_table(&direct->layer, self->frame, self->work,
                    &(cv_summed){{NULL, 0, cv_range_size(self->pixels), end - first},
                                 {self->work->image, self->pixels.first, first},
                                 .row_step = 1});
}

/* The pixels lie in one plane. */
static cv_cell_box enclosing_box(const cv_direct *direct, cv_range pixels) {
    int64_t width = direct->axes[CV_WIDTH].outputs, height = direct->axes[CV_HEIGHT].outputs;
    int64_t line = pixels.first / width, lines = (pixels.end - 1) / width - line + 1;
    cv_cell_box box = {
        {{line / height, line / height + 1}, {line % height, line % height + lines}, {0, width}}};
    if (lines == 1)
        box.cells[CV_WIDTH] = (cv_range){pixels.first - line * width, pixels.end - line * width};
    return box;
}

static cv_block_source unstaged_source(const block *self, const cv_cell_box *box) {
    cv_block_source source;
    int64_t offset = self->first_group * cv_group_words(self->direct);
    for (int i = 0; i < CV_MAX_SPATIAL; i++) {
        const cv_axis *axis = &self->direct->axes[i];
        int64_t stride = axis->input_stride / word_elements(self->direct);
        offset += cv_input_cell(axis, box->cells[i].first, 0) * stride;
        source.cell_steps[i] = axis->stride * stride;
        source.tap_steps[i] = axis->dilation * stride;
    }
    source.origin = (const float *)self->work->input + offset;
    return source;
}

/* Taps of a kernel row that follow one another in memory are one run, unless that would hold only
 * for some blocks: the order of a sum depends on its runs. */
static void list_runs(block *self, const cv_block_source *source, int64_t *offsets) {
    const cv_axis *axes = self->direct->axes;
    cv_product *product = &self->product;
    bool joined = self->direct->groups == 1 && axes[CV_WIDTH].dilation == 1 &&
                  axes[CV_WIDTH].stride <= axes[CV_WIDTH].kernel &&
                  source->tap_steps[CV_WIDTH] == cv_group_words(self->direct);
    int64_t joined_taps = joined ? cv_max(1, axes[CV_WIDTH].kernel) : 1;
    product->run_offsets = offsets;
    product->is_pointwise = tap_count(self->direct) == 1;
    product->is_only_panel = self->direct->weights.count == 1;
    product->run_length = joined_taps * cv_group_words(self->direct);
    for (int64_t z = 0; z < axes[CV_DEPTH].kernel; z++)
        for (int64_t y = 0; y < axes[CV_HEIGHT].kernel; y++)
            for (int64_t x = 0; x < axes[CV_WIDTH].kernel; x += joined_taps)
                offsets[product->run_count++] = z * source->tap_steps[CV_DEPTH] +
                                                y * source->tap_steps[CV_HEIGHT] +
                                                x * source->tap_steps[CV_WIDTH];
}

static void list_rows(block *self, const cv_block_source *source, const cv_cell_box *box,
                      int64_t *offsets) {
    self->product.a = source->origin;
    self->product.a_pitch = source->cell_steps[CV_WIDTH];
    if (cv_range_size(box->cells[CV_HEIGHT]) == 1)
        return;
    self->product.row_offsets = offsets;
    int64_t width = self->direct->axes[CV_WIDTH].outputs, left = cv_range_size(self->pixels);
    int64_t line_step = source->cell_steps[CV_HEIGHT], step = source->cell_steps[CV_WIDTH];
    for (int64_t line = 0, x = self->pixels.first % width; left > 0; line += line_step, x = 0)
        for (; x < width && left > 0; x++, left--)
            *offsets++ = line + x * step;
}

/* Scratch memory holds the sums, these tables, the rows for tiles, and the staged input. */
static int64_t table_bytes(const cv_direct *direct) {
    return cv_whole_cache_lines((tap_count(direct) + direct->block_pixels) *
                                (int64_t)sizeof(int64_t));
}

/* The most that rows_for_call gives, and whole tiles of them. */
static int64_t sum_bytes(const cv_direct *direct) {
    return sums_apart(direct) ? 2 * floats_for_call(direct) * (int64_t)sizeof(float) : 0;
}

/* An odd number of cache lines, so that a tile's rows do not share cache sets. */
static int64_t tile_pitch(const cv_direct *direct) {
    return direct->weights.depth | CV_TILE_SIDE;
}

static int64_t tile_row_bytes(const cv_direct *direct) {
    return direct->amx
               ? (direct->lined_pixels + CV_TILE_SIDE) * tile_pitch(direct) * (int64_t)sizeof(float)
               : 0;
}

/* Tiles need each row to be one run, and rows evenly spaced. */
static void line_up_rows(block *self, float *rows) {
    static const int64_t no_offset = 0;
    const cv_direct *direct = self->direct;
    cv_product *product = &self->product;
    cv_area to = {rows, tile_pitch(direct), cv_range_size(self->pixels), direct->weights.depth};
    if (direct->rounds_in_line)
        self->frame->kernels->narrow(&(cv_block){product->a, product->a_pitch, 1, CV_FLOAT32},
                                     direct->channels, &to);
    else
        self->frame->kernels->join_runs(product, &to);
    *product = (cv_product){direct->word,   rows,
                            to.pitch,       .run_offsets = &no_offset,
                            .run_count = 1, .run_length = to.columns};
}

static void multiply_panels(const block *self) {
    const cv_direct *direct = self->direct;
    const cv_panels *panels = &direct->weights;
    int64_t group_floats = panels->vectors * panels->lanes * panels->depth;
    const float *weights =
        cv_panels_data(panels, self->frame) +
        cv_loops_offset(&direct->groups_by_image, self->work->image) * group_floats;
    for (int64_t part = self->work->parts.first; part < self->work->parts.end; part++)
        multiply_panel(self, weights, part);
    if (direct->layer.requantizer && !is_phase(direct))
        look_up_block(self);
}

/* Lined up, the rows repeat their windows' pixels, so fewer fit the cache than were staged. */
static void multiply_on_tiles(const block *whole, float *rows) {
    int64_t pixels = cv_range_size(whole->pixels), most = whole->direct->lined_pixels;
    int64_t share = whole->afterwards.bytes / cv_ceil_div(pixels, most);
    for (int64_t done = 0; done < pixels; done += most) {
        block part = *whole;
        part.pixels.first += done;
        part.pixels.end = cv_min(part.pixels.first + most, part.pixels.end);
        part.fetches_weights &= done == 0;
        part.afterwards =
            (cv_upcoming){(const char *)part.afterwards.data + done / most * share, share};
        skip_rows(&part.product, done);
        line_up_rows(&part, rows);
        multiply_panels(&part);
    }
}

static void compute_block(block self) {
    const cv_direct *direct = self.direct;
    const cv_image_work *work = self.work;
    const cv_panels *panels = &direct->weights;
    cv_range groups = {work->parts.first / panels->count,
                       (work->parts.end - 1) / panels->count + 1};
    self.first_group = groups.first;

    cv_cell_box box = enclosing_box(direct, self.pixels);
    int64_t *tables = (int64_t *)((char *)work->scratch + sum_bytes(direct));
    float *tile_rows = (float *)((char *)tables + table_bytes(direct));
    float *staging = (float *)((char *)tile_rows + tile_row_bytes(direct));
    cv_block_source source = direct->staged
                                 ? cv_stage_block(direct, self.frame, work, &box, groups, staging)
                                 : unstaged_source(&self, &box);
    list_runs(&self, &source, tables);
    list_rows(&self, &source, &box, tables + tap_count(direct));
    if (direct->amx)
        multiply_on_tiles(&self, tile_rows);
    else
        multiply_panels(&self);
}

static int64_t weight_bytes(const cv_direct *direct) {
    const cv_panels *panels = &direct->weights;
    return direct->groups * panels->vectors * panels->lanes * panels->depth *
           (int64_t)sizeof(float);
}

/* Blocks are of about one size, and end with their plane, or with their line if lines are long. */
static int64_t block_end(const cv_direct *direct, cv_range left) {
    int64_t width = direct->axes[CV_WIDTH].outputs;
    int64_t unit = width >= direct->block_pixels ? width : width * direct->axes[CV_HEIGHT].outputs;
    int64_t count = cv_min(left.end, (left.first / unit + 1) * unit) - left.first;
    int64_t even = cv_ceil_div(count, cv_ceil_div(count, direct->block_pixels));
    return left.first +
           cv_min(count, cv_min(cv_round_up(even, direct->tile_rows), direct->block_pixels));
}

/* The last input cell, as an offset, that an output pixel reads. */
static int64_t furthest_input(const cv_direct *direct, int64_t pixel) {
    int64_t offset = 0;
    for (int i = CV_MAX_SPATIAL - 1; i >= 0; pixel /= direct->axes[i--].outputs) {
        const cv_axis *axis = &direct->axes[i];
        offset += cv_input_cell(axis, pixel % axis->outputs, axis->kernel - 1) * axis->input_stride;
    }
    return offset;
}

static cv_upcoming next_input(const cv_direct *direct, const cv_image_work *work, cv_range pixels) {
    int64_t end = cv_min(work->pixels.end, pixels.end + cv_range_size(pixels));
    if (direct->layer.input.column_stride != 1)
        return (cv_upcoming){work->input, 0};
    int64_t size = (int64_t)cv_type_size(direct->layer.input.buffer->storage);
    int64_t first = furthest_input(direct, pixels.end - 1), last = furthest_input(direct, end - 1);
    return (cv_upcoming){(const char *)work->input + first * size, cv_max(0, last - first) * size};
}

static void compute(const cv_image_layer *layer, const cv_frame *frame, const cv_image_work *work) {
    const cv_direct *direct = (const cv_direct *)layer;
    block self = {.direct = direct,
                  .frame = frame,
                  .work = work,
                  .fetches_weights = true,
                  .product = {direct->word, .has_dot = direct->has_dot}};
    if (direct->amx)
        direct->amx->begin();
    for (cv_range left = work->pixels; left.first < left.end; left.first = self.pixels.end) {
        self.pixels = (cv_range){left.first, block_end(direct, left)};
        self.afterwards =
            self.pixels.end < left.end ? next_input(direct, work, self.pixels) : frame->upcoming;
        compute_block(self);
        self.fetches_weights = direct->streams_weights;
    }
    if (direct->amx)
        direct->amx->end();
}

/* Whether the input is made of words as it lies. Only the arena is sure to be aligned. */
static bool lies_in_words(const cv_direct *direct) {
    const cv_view *input = &direct->layer.input;
    if (direct->word != CV_BYTE_WORD)
        return direct->word == CV_FLOAT_WORD && cv_view_is_adjacent_floats(input);
    int64_t sizes = direct->channels | input->offset;
    for (int i = 0; i < CV_MAX_SPATIAL; i++)
        sizes |= direct->axes[i].input_stride;
    for (int i = 0; i < input->matrices.depth; i++)
        sizes |= input->matrices.strides[i];
    return input->column_stride == 1 && sizes % word_elements(direct) == 0 &&
           (input->buffer->home == CV_IN_ARENA || input->buffer->home == CV_ON_CHIP);
}

static bool needs_staging(const cv_direct *direct) {
    bool padded = false;
    for (int i = 0; i < CV_MAX_SPATIAL; i++) {
        const cv_axis *axis = &direct->axes[i];
        padded |= axis->pad > 0 || cv_input_span(axis, axis->outputs) - axis->pad > axis->inputs;
    }
    return tap_count(direct) > 0 &&
           (padded || direct->prologue.rest.count || !lies_in_words(direct));
}

/* Whether the rows for the tiles can be made straight from the input's floats. */
static bool rounds_in_line(const cv_direct *direct) {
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
    int64_t bytes = direct->streams_weights ? cv_cache_share(cpu, LARGE_BLOCK_SHARE)
                    : tap_count(direct) > 1 ? WINDOWED_BLOCK_BYTES
                                            : SMALL_BLOCK_BYTES;
    direct->block_pixels = pixels_within(direct, bytes, pixel_bytes);
    if (!direct->amx)
        return;
    bytes =
        direct->streams_weights ? cv_cache_share(cpu, TILE_BLOCK_SHARE) : SMALL_TILE_BLOCK_BYTES;
    direct->lined_pixels =
        pixels_within(direct, bytes, tile_pitch(direct) * (int64_t)sizeof(float));
    bool stages_more = direct->staged && tap_count(direct) > 1 && !direct->streams_weights;
    direct->block_pixels =
        cv_round_up(stages_more ? direct->block_pixels : 1, direct->lined_pixels);
}

static cv_cell_box largest_box(const cv_direct *direct) {
    int64_t width = direct->axes[CV_WIDTH].outputs, pixels = direct->block_pixels;
    int64_t lines =
        width >= pixels ? 1 : cv_min(pixels / width + 2, direct->axes[CV_HEIGHT].outputs);
    return (cv_cell_box){{{0, 1}, {0, lines}, {0, cv_min(width, pixels)}}};
}

static void choose_blocks(const cv_cpu *cpu, cv_direct *direct) {
    static const char *const names[] = {"direct", "direct bf16", "direct int16", "direct int8"};
    cv_image_layer *layer = &direct->layer;
    const cv_panels *panels = &direct->weights;
    int64_t vectors = cv_ceil_div(panels->vectors, panels->count);
    direct->tile_rows = direct->amx ? SQUARE_ROWS : cpu->kernels->tile_rows[vectors - 1];
    layer->granule = 1;
    layer->weights = panels;
    direct->rounds_in_line = rounds_in_line(direct);
    direct->staged = !direct->rounds_in_line && needs_staging(direct);
    direct->streams_weights = weight_bytes(direct) > cv_cache_share(cpu, RESIDENT_WEIGHT_SHARE);
    choose_block_pixels(cpu, direct);

    cv_cell_box box = largest_box(direct);
    layer->scratch_bytes = sum_bytes(direct) + table_bytes(direct) + tile_row_bytes(direct) +
                           (direct->staged ? cv_staging_bytes(direct, &box) : 0);
    layer->compute = compute;
    layer->kernel = !direct->amx                   ? names[direct->word]
                    : direct->word == CV_BYTE_WORD ? "amx int8"
                                                   : "amx bf16";

    /* Two multiply-adds go in a cycle, and a cache line comes from another core's cache in four. */
    double lines = (double)(vectors * panels->depth), line_cost = direct->amx ? 0.125 : 0.5;
    double input_lines =
        direct->groups > 1 ? 0 : (double)direct->channels / 16 / (double)word_elements(direct);
    double lining_up = direct->amx ? (double)panels->depth / 8 : 0;
    layer->work = (cv_work){layer->pixels, direct->groups * panels->count,
                            lines * line_cost + 3 * (double)vectors,
                            input_lines * (4 + (direct->staged ? 2 : 0)) + lining_up, 3 * lines};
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
