/* Depthwise convolution and max pooling on bytes. For each output line, the input lines under the
 * kernel are first merged into one, padding and all: stacked into words, or the largest taken. What
 * is left is a window along that line. */
#include <string.h>

#include "backends/cpu/layers/requantizer.h"
#include "backends/cpu/layers/slide.h"
#include "backends/cpu/layers/words.h"
#include "ops/pool.h"

enum {
    MAX_LINES = 64,  /* under the kernel */
    MAX_TAPS = 64,   /* along one of those */
    MAX_SPAN = 4096, /* input cells for one block */
    BLOCK_WORDS =
        3072, /* of the merged lines, and of the sums, so that both stay in the L1 cache */
    PART_CHANNELS = 64,
    MAX_UNCUT_CHANNELS = 160,
};

typedef struct {
    cv_image_layer layer;
    cv_axis axes[CV_MAX_SPATIAL];
    cv_word word;
    cv_panels weights;
    int64_t channels, lines, stacks; /* the lines under the kernel make this many of words */
    int64_t block_channels, block_cells, stack_words, sum_words;
} byte_slide;

/* Some cells and channels of each line. */
typedef struct {
    const byte_slide *self;
    const cv_frame *frame;
    const cv_image_work *work;
    cv_range cells, channels;
    int64_t span;
    cv_range inside;      /* of the span, the cells that lie within the image */
    const uint8_t *input; /* the first of those, on the image's first line */
} strip;

/* The input lines under the kernel, with NULL for those in the padding. */
static void find_lines(const strip *at, int64_t line, const uint8_t **lines) {
    const cv_axis *z = &at->self->axes[CV_DEPTH], *y = &at->self->axes[CV_HEIGHT];
    int64_t plane = z->outputs > 1 ? line / y->outputs : 0;
    for (int64_t i = 0; i < z->kernel; i++) {
        for (int64_t j = 0; j < y->kernel; j++) {
            int64_t depth = cv_input_cell(z, plane, i),
                    row = cv_input_cell(y, line - plane * y->outputs, j);
            bool inside = depth >= 0 && depth < z->inputs && row >= 0 && row < y->inputs;
            *lines++ = inside ? at->input + depth * z->input_stride + row * y->input_stride : NULL;
        }
    }
}

/* Fills some cells of each stack. With no `lines` they are padding. */
static void stack_lines(const strip *at, const uint8_t *const *lines, uint8_t zero, cv_range cells,
                        float *words) {
    const byte_slide *self = at->self;
    int64_t channels = cv_range_size(at->channels), each = cv_word_channels(self->word);
    cv_stacking stacking = {
        .pitch = lines ? self->axes[CV_WIDTH].input_stride : channels,
        .result = {words + cells.first * channels, channels, cv_range_size(cells), channels}};
    for (int64_t first = 0; first < self->lines && cells.first < cells.end; first += each) {
        /* A short is a byte with a zero above it. */
        for (int64_t i = 0, step = each == 4 ? 1 : 2; i < each; i++) {
            stacking.lines[i * step] = lines && first + i < self->lines ? lines[first + i] : NULL;
            stacking.fills[i * step] = zero;
        }
        at->frame->kernels->stack_bytes(&stacking);
        stacking.result.data = (float *)stacking.result.data + self->stack_words;
    }
}

static void convolve_strip(const strip *at, cv_range lines) {
    const byte_slide *self = at->self;
    const cv_image_layer *layer = &self->layer;
    const cv_axis *x = &self->axes[CV_WIDTH];
    int64_t channels = cv_range_size(at->channels), cells = cv_range_size(at->cells);
    float *sums = at->work->scratch, *words = sums + self->sum_words;
    int64_t pitch = cv_round_up(channels, self->weights.lanes);
    int32_t starts[CV_MAX_SUMMED_COLUMNS];
    cv_channel_product product = {
        self->word,
        words,
        self->weights.constant + at->channels.first * self->weights.depth,
        self->stacks,
        self->stack_words,
        x->kernel,
        x->stride,
        x->dilation,
        cells,
        channels,
        cv_starting_sums(layer->requantizer, at->frame, at->channels.first, pitch, starts),
        .pitch = pitch};
    uint8_t zero = cv_input_zero(layer->requantizer, at->frame);
    stack_lines(at, NULL, zero, (cv_range){0, at->inside.first}, words);
    stack_lines(at, NULL, zero, (cv_range){at->inside.end, at->span}, words);

    /* Whole lines follow one another in the output, and so are finished together. */
    int64_t together = cells == x->outputs ? cv_max(1, BLOCK_WORDS / (cells * pitch)) : 1;
    for (int64_t line = lines.first; line < lines.end;) {
        cv_summed block = {
            {sums, pitch, 0, channels},
            {at->work->image, line * x->outputs + at->cells.first, at->channels.first},
            1,
            at->channels.first};
        for (int64_t end = cv_min(line + together, lines.end); line < end; line++) {
            const uint8_t *sources[MAX_LINES];
            find_lines(at, line, sources);
            stack_lines(at, sources, zero, at->inside, words);
            product.sums = (int32_t *)sums + block.sums.rows * pitch;
            at->frame->kernels->multiply_channels(&product);
            block.sums.rows += cells;
        }
        cv_finish_sums(layer, at->frame, at->work, &block);
        cv_finish_table(layer, at->frame, at->work, &block);
    }
}

/* No byte is less than the 0 that stands for padding. */
static void pool_strip(const strip *at, cv_range lines) {
    const byte_slide *self = at->self;
    const cv_kernels *kernels = at->frame->kernels;
    const cv_axis *x = &self->axes[CV_WIDTH];
    int64_t channels = cv_range_size(at->channels);
    uint8_t *merged = memset(at->work->scratch, 0, (size_t)(at->span * channels));
    const uint8_t *taps[MAX_TAPS], *sources[MAX_LINES] = {0};
    for (int64_t tap = 0; tap < x->kernel; tap++)
        taps[tap] = merged + tap * x->dilation * channels;
    for (int64_t line = lines.first; line < lines.end; line++) {
        find_lines(at, line, sources);
        int64_t count = 0;
        for (int64_t i = 0; i < self->lines; i++)
            if (sources[i])
                sources[count++] = sources[i];
        kernels->largest_bytes(sources, count, x->input_stride,
                               &(cv_integer_area){merged + at->inside.first * channels, channels,
                                                  cv_range_size(at->inside), channels});
        cv_point first = {at->work->image, line * x->outputs + at->cells.first, at->channels.first};
        kernels->largest_bytes(taps, x->kernel, x->stride * channels,
                               &(cv_integer_area){cv_image_output(&self->layer, at->work, first),
                                                  self->layer.output.row_stride,
                                                  cv_range_size(at->cells), channels});
    }
}

static void compute(const cv_image_layer *layer, const cv_frame *frame, const cv_image_work *work) {
    const byte_slide *self = (const byte_slide *)layer;
    const cv_axis *x = &self->axes[CV_WIDTH];
    cv_range lines = {work->pixels.first / x->outputs, work->pixels.end / x->outputs};
    int64_t end = cv_min(work->parts.end * PART_CHANNELS, self->channels);
    strip at = {self, frame, work, .channels.end = work->parts.first * PART_CHANNELS};
    while (at.channels.end < end) {
        at.channels =
            (cv_range){at.channels.end, cv_min(at.channels.end + self->block_channels, end)};
        for (int64_t cell = 0; cell < x->outputs; cell += self->block_cells) {
            int64_t left = cv_input_cell(x, cell, 0);
            at.cells = (cv_range){cell, cv_min(cell + self->block_cells, x->outputs)};
            at.span = cv_input_span(x, cv_range_size(at.cells));
            at.inside.first = cv_min(cv_max(0, -left), at.span);
            at.inside.end = cv_min(cv_max(at.inside.first, x->inputs - left), at.span);
            at.input = (const uint8_t *)work->input + (left + at.inside.first) * x->input_stride +
                       at.channels.first;
            (layer->requantizer ? convolve_strip : pool_strip)(&at, lines);
        }
    }
}

bool cv_can_slide_bytes(const cv_node *node) {
    cv_axis axes[CV_MAX_SPATIAL];
    cv_describe_axes(node, axes);
    int64_t lines = axes[CV_DEPTH].kernel * axes[CV_HEIGHT].kernel;
    return lines <= MAX_LINES && axes[CV_WIDTH].kernel <= MAX_TAPS &&
           cv_input_span(&axes[CV_WIDTH], CV_LEAST_CELLS) <= MAX_SPAN;
}

static void choose_blocks(byte_slide *self, int64_t lanes) {
    const cv_axis *x = &self->axes[CV_WIDTH];
    int64_t words = BLOCK_WORDS / self->stacks;
    int64_t fitting = words / cv_input_span(x, x->outputs) / PART_CHANNELS * PART_CHANNELS;
    self->block_channels = cv_min(cv_max(fitting, PART_CHANNELS), CV_MAX_SUMMED_COLUMNS);
    if (self->channels <= cv_max(self->block_channels, MAX_UNCUT_CHANNELS))
        self->block_channels = self->channels;
    int64_t most = cv_max(2 * CV_LEAST_CELLS, words / self->block_channels / x->stride);
    int64_t even = cv_ceil_div(x->outputs, cv_ceil_div(x->outputs, most));
    self->block_cells = cv_min(cv_round_up(even, CV_LEAST_CELLS), x->outputs);
    int64_t cells = cv_max(self->block_cells, CV_LEAST_CELLS),
            pitch = cv_round_up(self->block_channels, lanes);
    self->stack_words = cv_round_up(cv_input_span(x, cells) * self->block_channels + lanes, lanes);
    self->sum_words = cv_max(BLOCK_WORDS, cells * pitch) + CV_LEAST_CELLS * pitch;
    self->layer.scratch_bytes =
        (self->sum_words + self->stacks * self->stack_words) * (int64_t)sizeof(float);
}

/* A product whose channels are the lines under the kernel, and whose taps run along them. */
static cv_status start_depthwise(cv_cpu_plan *plan, const cv_node *node, const cv_grid *grid,
                                 byte_slide *self) {
    int64_t width = self->axes[CV_WIDTH].kernel;
    cv_weight_layout layout = {.columns = self->channels,
                               .column_stride = self->lines * width,
                               .channels = self->lines,
                               .channel_stride = width,
                               .panel_vectors = 1};
    cv_loops_add(&layout.taps, width, 1);
    cv_choose_word(plan->cpu, node, 1, &layout);
    self->word = (cv_word)layout.word;
    self->stacks = cv_ceil_div(self->lines, cv_word_channels(self->word));
    self->layer.kernel = self->word == CV_BYTE_WORD ? "depthwise int8" : "depthwise int16";
    CV_TRY(cv_pack_weights(plan, node->inputs[CV_QUANTIZED_WEIGHTS], &layout, &self->weights));
    return cv_create_requantizer(plan, node, grid, &self->weights, self->word, &self->layer);
}

cv_status cv_create_byte_slide(cv_cpu_plan *plan, const cv_node *node, cv_image_layer **layer) {
    byte_slide *self = cv_region_alloc(&plan->region, 1, sizeof *self);
    CV_TRY_ALLOC(self);
    *layer = &self->layer;
    cv_grid input = cv_image_grid(&node->inputs[0]->shape),
            grid = cv_image_grid(&node->outputs[0]->shape);
    cv_describe_axes(node, self->axes);
    cv_view_bind(&input, node->inputs[0], &self->layer.input);
    CV_TRY(cv_image_layer_start(plan, node, &grid, NULL, CV_FINISH_WITH_BIAS, *layer));
    self->channels = grid.shape.dims[1];
    self->lines = self->axes[CV_DEPTH].kernel * self->axes[CV_HEIGHT].kernel;
    self->stacks = 1;
    self->layer.kernel = "pool int8";
    if (node->op != &cv_pool_op)
        CV_TRY(start_depthwise(plan, node, &grid, self));
    choose_blocks(self, plan->cpu->kernels->lanes);

    const cv_axis *x = &self->axes[CV_WIDTH];
    int64_t parts = cv_ceil_div(self->channels, PART_CHANNELS);
    double vectors =
        (double)(x->outputs * cv_min(self->channels, PART_CHANNELS)) / plan->cpu->kernels->lanes;
    double cost =
        node->op == &cv_pool_op ? 1 : 2 + (double)(self->stacks * (x->stride + x->kernel)) / 2;
    self->layer.granule = x->outputs;
    self->layer.work = (cv_work){self->layer.pixels / x->outputs, parts, vectors * cost,
                                 vectors * (double)parts / 2, 0};
    self->layer.compute = compute;
    return CONVOLT_OK;
}
