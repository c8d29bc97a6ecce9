/* Pixels are taken in blocks whose input stays in cache while each panel of weights passes over
 * it. A row of the product is a pixel's offset, and a run is a tap's, so there is no im2col. */
#include "backends/cpu/layers/requantizer.h"
#include "backends/cpu/layers/staging.h"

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

/* The block's next rows that are evenly spaced in the output, and few enough to stay in the L1
 * cache if an epilogue will revisit them. */
static int64_t rows_for_call(const block *self, int64_t pixel, cv_panel panel) {
    const cv_direct *direct = self->direct;
    int64_t rows = self->pixels.end - pixel, width = direct->axes[CV_WIDTH].outputs;
    if (is_phase(direct))
        rows = cv_min(rows, width - pixel % width);
    if (direct->layer.epilogue.rest.count == 0 && !cv_sums_in_scratch(direct))
        return rows;
    int64_t tile = direct->amx
                       ? direct->tile_rows
                       : self->frame->kernels->tile_rows[panel.width / direct->weights.lanes - 1];
    int64_t most = direct->call_floats / panel.width / tile * tile;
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
    return cv_upcoming_share(self->afterwards, cv_range_size(parts), part - parts.first);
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

static void multiply_in_scratch(const block *self, cv_product *product, const cv_summed *target) {
    const cv_direct *direct = self->direct;
    product->result = target->sums;
    (direct->amx ? direct->amx->multiply : self->frame->kernels->multiply)(product);
    cv_finish_sums(&direct->layer, self->frame, self->work, target);
    if (is_phase(direct))
        cv_finish_table(&direct->layer, self->frame, self->work, target);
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
                        {self->work->image, 0, cv_first_column(&direct->weights, panel)},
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
        (cv_sums_in_scratch(direct) ? multiply_in_scratch : multiply_in_place)(self, &product,
                                                                               &target);
        skip_rows(&product, rows);
    }
}

static void look_up_block(const block *self) {
    const cv_direct *direct = self->direct;
    cv_panel last = cv_panel_at(&direct->weights, self->work->parts.end - 1);
    int64_t first =
        cv_first_column(&direct->weights, cv_panel_at(&direct->weights, self->work->parts.first));
    int64_t end = cv_first_column(&direct->weights, last) + cv_range_size(last.columns);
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
        int64_t stride = axis->input_stride / cv_word_elements(self->direct);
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
    product->run_count = 0;
    product->is_pointwise = cv_tap_count(self->direct) == 1;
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
    self->product.row_offsets = cv_range_size(box->cells[CV_HEIGHT]) > 1 ? offsets : NULL;
    if (!self->product.row_offsets)
        return;
    int64_t width = self->direct->axes[CV_WIDTH].outputs, left = cv_range_size(self->pixels);
    int64_t line_step = source->cell_steps[CV_HEIGHT], step = source->cell_steps[CV_WIDTH];
    for (int64_t line = 0, x = self->pixels.first % width; left > 0; line += line_step, x = 0)
        for (; x < width && left > 0; x++, left--)
            *offsets++ = line + x * step;
}

/* Tiles need each row to be one run, and rows evenly spaced. */
static void pack_rows(block *self, float *rows) {
    const cv_direct *direct = self->direct;
    cv_product *product = &self->product;
    cv_area to = {rows, direct->packed_pitch, cv_range_size(self->pixels), direct->weights.depth};
    if (direct->rounds_while_packing)
        self->frame->kernels->narrow(&(cv_block){product->a, product->a_pitch, 1, CV_FLOAT32},
                                     direct->channels, &to);
    else
        self->frame->kernels->join_runs(product, &to);
    *product = (cv_product){direct->word,   rows,
                            to.pitch,       .run_offsets = cv_one_run,
                            .run_count = 1, .run_length = to.columns};
}

static void multiply_panels(const block *self) {
    const cv_direct *direct = self->direct;
    const cv_panels *panels = &direct->weights;
    const float *weights =
        cv_panels_data(panels, self->frame) +
        cv_loops_offset(&direct->groups_by_image, self->work->image) * cv_group_floats(panels);
    for (int64_t part = self->work->parts.first; part < self->work->parts.end; part++)
        multiply_panel(self, weights, part);
    if (direct->layer.requantizer && !is_phase(direct))
        look_up_block(self);
}

/* Packed, the rows repeat their windows' pixels, so fewer fit the cache than were staged. */
static void multiply_on_tiles(const block *whole, float *rows) {
    int64_t pixels = cv_range_size(whole->pixels), most = whole->direct->packed_pixels;
    for (int64_t done = 0; done < pixels; done += most) {
        block part = *whole;
        part.pixels.first += done;
        part.pixels.end = cv_min(part.pixels.first + most, part.pixels.end);
        part.fetches_weights &= done == 0;
        part.afterwards =
            cv_upcoming_share(whole->afterwards, cv_ceil_div(pixels, most), done / most);
        skip_rows(&part.product, done);
        pack_rows(&part, rows);
        multiply_panels(&part);
    }
}

static void compute_block(block *self) {
    const cv_direct *direct = self->direct;
    const cv_image_work *work = self->work;
    const cv_panels *panels = &direct->weights;
    cv_range groups = {work->parts.first / panels->count,
                       (work->parts.end - 1) / panels->count + 1};
    self->first_group = groups.first;

    cv_cell_box box = enclosing_box(direct, self->pixels);
    int64_t *tables = (int64_t *)((char *)work->scratch + direct->tables_offset);
    float *packed = (float *)((char *)work->scratch + direct->packed_offset);
    float *staging = (float *)((char *)work->scratch + direct->staging_offset);
    cv_block_source source = direct->staged
                                 ? cv_stage_block(direct, self->frame, work, &box, groups, staging)
                                 : unstaged_source(self, &box);
    list_runs(self, &source, tables);
    list_rows(self, &source, &box, tables + cv_tap_count(direct));
    if (direct->amx)
        multiply_on_tiles(self, packed);
    else
        multiply_panels(self);
}

/* Blocks are of about one size, and end with their plane, or with their line if lines are long. */
static int64_t block_end(const cv_direct *direct, cv_range left) {
    int64_t width = direct->axes[CV_WIDTH].outputs;
    int64_t unit = width >= direct->block_pixels ? width : width * direct->axes[CV_HEIGHT].outputs;
    int64_t count = cv_min(left.end, (left.first / unit + 1) * unit) - left.first;
    if (count <= direct->block_pixels)
        return left.first + count;
    int64_t even = cv_ceil_div(count, cv_ceil_div(count, direct->block_pixels));
    return left.first + cv_min(cv_round_up(even, direct->tile_rows), direct->block_pixels);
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

void cv_direct_compute(const cv_image_layer *layer, const cv_frame *frame,
                       const cv_image_work *work) {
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
        compute_block(&self);
        self.fetches_weights = direct->streams_weights;
    }
    if (direct->amx)
        direct->amx->end();
}
