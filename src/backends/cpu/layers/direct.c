/* Pixels are taken in blocks whose input stays in cache while each panel of weights passes over
 * it. A row of the product is a pixel's offset, and a run is a tap's, so there is no im2col. */
#include "backends/cpu/layers/staging.h"

enum {
    RESIDENT_WEIGHT_BYTES = 320 * 1024, /* these stay in the second cache from block to block */
    SMALL_BLOCK_BYTES = 64 * 1024,
    WINDOWED_BLOCK_BYTES = 96 * 1024,
    LARGE_BLOCK_BYTES = 420 * 1024,
    MIN_BLOCK_PIXELS = 48,
    MAX_BLOCK_PIXELS = 4096,
    EPILOGUE_FLOATS = 3072, /* computed before the rest of the epilogue catches up */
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

static int64_t group_words(const cv_direct *direct) {
    return cv_ceil_div(direct->channels, 1 + direct->pairs);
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

/* The block's next rows that are evenly spaced in the output, and few enough to stay in the first
 * cache if an epilogue will revisit them. */
static int64_t rows_for_call(const block *self, int64_t pixel, cv_panel panel) {
    const cv_direct *direct = self->direct;
    int64_t rows = self->pixels.end - pixel, width = direct->axes[CV_WIDTH].outputs;
    if (is_phase(direct))
        rows = cv_min(rows, width - pixel % width);
    if (direct->layer.epilogue.rest.count == 0)
        return rows;
    int64_t tile = self->frame->kernels->tile_rows[panel.width / direct->weights.lanes - 1];
    int64_t most = EPILOGUE_FLOATS / panel.width / tile * tile;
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

static void multiply_panel(const block *self, const float *weights, int64_t part) {
    const cv_direct *direct = self->direct;
    const cv_image_layer *layer = &direct->layer;
    const cv_kernels *kernels = self->frame->kernels;
    cv_panel panel = cv_panel_at(&direct->weights, part);
    int64_t row_step = is_phase(direct) ? direct->pixel_steps[CV_WIDTH] : 1;
    cv_upcoming upcoming = upcoming_for(self, weights + panel.offset, panel, part);
    int64_t row_share = upcoming.bytes / cv_range_size(self->pixels) + (upcoming.bytes > 0);

    cv_product product = self->product;
    product.a += (panel.group - self->first_group) * group_words(direct);
    product.panel = weights + panel.offset;
    for (int64_t pixel = self->pixels.first, rows = 0; pixel < self->pixels.end; pixel += rows) {
        rows = rows_for_call(self, pixel, panel);
        cv_point at = {self->work->image, output_row(direct, pixel),
                       panel.group * direct->weights.columns + panel.columns.first};
        product.result =
            (cv_area){self->work->output + at.row * layer->output.row_stride + at.column,
                      layer->output.row_stride * row_step, rows, cv_range_size(panel.columns)};
        product.finish = cv_image_finish(layer, self->frame, at, row_step);
        product.upcoming =
            (cv_upcoming){(const char *)upcoming.data + (pixel - self->pixels.first) * row_share,
                          rows * row_share};
        (direct->pairs ? kernels->multiply_pairs : kernels->multiply)(&product);
        cv_formula_apply(&layer->epilogue, self->frame, at, row_step, NULL, &product.result);
        if (product.row_offsets)
            product.row_offsets += rows;
        else
            product.a += rows * product.a_pitch;
    }
}

/* The pixels lie in one plane. */
static cv_box enclosing_box(const cv_direct *direct, cv_range pixels) {
    int64_t width = direct->axes[CV_WIDTH].outputs, height = direct->axes[CV_HEIGHT].outputs;
    int64_t line = pixels.first / width, lines = (pixels.end - 1) / width - line + 1;
    cv_box box = {
        {{line / height, line / height + 1}, {line % height, line % height + lines}, {0, width}}};
    if (lines == 1)
        box.cells[CV_WIDTH] = (cv_range){pixels.first - line * width, pixels.end - line * width};
    return box;
}

static cv_block_source unstaged_source(const block *self, const cv_box *box) {
    cv_block_source source;
    int64_t offset = self->first_group * self->direct->channels;
    for (int i = 0; i < CV_MAX_SPATIAL; i++) {
        const cv_axis *axis = &self->direct->axes[i];
        offset += (box->cells[i].first * axis->stride - axis->pad) * axis->input_stride;
        source.cell_steps[i] = axis->stride * axis->input_stride;
        source.tap_steps[i] = axis->dilation * axis->input_stride;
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
                  source->tap_steps[CV_WIDTH] == group_words(self->direct);
    int64_t joined_taps = joined ? cv_max(1, axes[CV_WIDTH].kernel) : 1;
    product->run_offsets = offsets;
    product->is_pointwise = tap_count(self->direct) == 1;
    product->is_only_panel = self->direct->weights.count == 1;
    product->run_length = joined_taps * group_words(self->direct);
    for (int64_t z = 0; z < axes[CV_DEPTH].kernel; z++)
        for (int64_t y = 0; y < axes[CV_HEIGHT].kernel; y++)
            for (int64_t x = 0; x < axes[CV_WIDTH].kernel; x += joined_taps)
                offsets[product->run_count++] = z * source->tap_steps[CV_DEPTH] +
                                                y * source->tap_steps[CV_HEIGHT] +
                                                x * source->tap_steps[CV_WIDTH];
}

static void list_rows(block *self, const cv_block_source *source, const cv_box *box,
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

static int64_t table_bytes(const cv_direct *direct) {
    return cv_whole_lines((tap_count(direct) + direct->block_pixels) * (int64_t)sizeof(int64_t));
}

static void compute_block(block self) {
    const cv_direct *direct = self.direct;
    const cv_image_work *work = self.work;
    const cv_panels *panels = &direct->weights;
    cv_range groups = {work->parts.first / panels->count,
                       (work->parts.end - 1) / panels->count + 1};
    self.first_group = groups.first;

    cv_box box = enclosing_box(direct, self.pixels);
    float *staging = (float *)((char *)work->scratch + table_bytes(direct));
    cv_block_source source = direct->staged
                                 ? cv_stage_block(direct, self.frame, work, &box, groups, staging)
                                 : unstaged_source(&self, &box);
    list_runs(&self, &source, work->scratch);
    list_rows(&self, &source, &box, (int64_t *)work->scratch + tap_count(direct));

    int64_t group_floats = panels->vectors * panels->lanes * panels->depth;
    const float *weights = cv_panels_data(panels, self.frame) +
                           cv_loops_offset(&direct->groups_by_image, work->image) * group_floats;
    for (int64_t part = work->parts.first; part < work->parts.end; part++)
        multiply_panel(&self, weights, part);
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
        offset += (pixel % axis->outputs * axis->stride + (axis->kernel - 1) * axis->dilation -
                   axis->pad) *
                  axis->input_stride;
    }
    return offset;
}

static cv_upcoming next_input(const cv_direct *direct, const cv_image_work *work, cv_range pixels) {
    int64_t end = cv_min(work->pixels.end, pixels.end + cv_range_size(pixels));
    if (!cv_view_is_adjacent_floats(&direct->layer.input))
        return (cv_upcoming){work->input, 0};
    int64_t first = furthest_input(direct, pixels.end - 1), last = furthest_input(direct, end - 1);
    return (cv_upcoming){(const float *)work->input + first,
                         cv_max(0, last - first) * (int64_t)sizeof(float)};
}

static void compute(const cv_image_layer *layer, const cv_frame *frame, const cv_image_work *work) {
    const cv_direct *direct = (const cv_direct *)layer;
    block self = {.direct = direct, .frame = frame, .work = work, .fetches_weights = true};
    for (cv_range left = work->pixels; left.first < left.end; left.first = self.pixels.end) {
        self.pixels = (cv_range){left.first, block_end(direct, left)};
        self.afterwards =
            self.pixels.end < left.end ? next_input(direct, work, self.pixels) : frame->upcoming;
        compute_block(self);
        self.fetches_weights = weight_bytes(direct) > RESIDENT_WEIGHT_BYTES;
    }
}

static bool needs_staging(const cv_direct *direct) {
    bool padded = false;
    for (int i = 0; i < CV_MAX_SPATIAL; i++) {
        const cv_axis *axis = &direct->axes[i];
        int64_t last = (axis->outputs - 1) * axis->stride + (axis->kernel - 1) * axis->dilation;
        padded |= axis->pad > 0 || last - axis->pad >= axis->inputs;
    }
    return tap_count(direct) > 0 && (padded || direct->pairs || direct->prologue.rest.count ||
                                     !cv_view_is_adjacent_floats(&direct->layer.input));
}

static int64_t choose_block_pixels(const cv_direct *direct) {
    int64_t pixel_bytes = direct->groups * group_words(direct) * (int64_t)sizeof(float);
    for (int i = 0; i < CV_MAX_SPATIAL; i++)
        pixel_bytes *= cv_max(1, cv_min(direct->axes[i].stride, direct->axes[i].kernel));
    int64_t bytes = weight_bytes(direct) > RESIDENT_WEIGHT_BYTES ? LARGE_BLOCK_BYTES
                    : tap_count(direct) > 1                      ? WINDOWED_BLOCK_BYTES
                                                                 : SMALL_BLOCK_BYTES;
    int64_t pixels = cv_max(MIN_BLOCK_PIXELS, cv_min(bytes / pixel_bytes, MAX_BLOCK_PIXELS));
    return cv_round_up(pixels, direct->tile_rows);
}

static cv_box largest_box(const cv_direct *direct) {
    int64_t width = direct->axes[CV_WIDTH].outputs, pixels = direct->block_pixels;
    int64_t lines =
        width >= pixels ? 1 : cv_min(pixels / width + 2, direct->axes[CV_HEIGHT].outputs);
    return (cv_box){{{0, 1}, {0, lines}, {0, cv_min(width, pixels)}}};
}

void cv_direct_complete(const cv_cpu *cpu, cv_direct *direct) {
    cv_image_layer *layer = &direct->layer;
    const cv_panels *panels = &direct->weights;
    int64_t vectors = cv_ceil_div(panels->vectors, panels->count);
    direct->tile_rows = cpu->kernels->tile_rows[vectors - 1];
    layer->granule = 1;
    layer->weights = panels;
    direct->staged = needs_staging(direct);
    direct->block_pixels = choose_block_pixels(direct);

    cv_box box = largest_box(direct);
    layer->scratch_bytes =
        table_bytes(direct) + (direct->staged ? cv_staging_bytes(direct, &box) : 0);
    layer->compute = compute;
    layer->kernel = direct->pairs ? "direct bf16" : "direct";

    /* Two multiply-adds go in a cycle, and a cache line comes from another core's cache in four. */
    double lines = (double)(vectors * panels->depth);
    double input_lines = direct->groups > 1 ? 0 : (double)direct->channels / 16;
    layer->work =
        (cv_work){layer->pixels, direct->groups * panels->count, lines / 2 + 3 * (double)vectors,
                  input_lines * (4 + (direct->staged ? 2 : 0)), 3 * lines};
}

void cv_direct_make_line(cv_direct *direct) {
    int64_t pixels = direct->layer.pixels;
    direct->axes[CV_DEPTH] = direct->axes[CV_HEIGHT] = (cv_axis){1, 1, 1, 1, 1, 0, 0};
    direct->axes[CV_WIDTH] = (cv_axis){pixels, pixels, 1, 1, 1, 0, direct->layer.input.row_stride};
}

bool cv_direct_wants_pairs(const cv_node *node, const cv_direct *direct, int64_t columns) {
    bool splits_a_word = direct->groups > 1 && direct->channels % 2;
    return node->types.operand == CV_BFLOAT16 && !splits_a_word && direct->channels > 1 &&
           columns > 1;
}
