/* Depthwise convolution and pooling. */
#include "backends/cpu/layers/image.h"
#include "ops/conv.h"
#include "ops/pool.h"

enum {
    BAND_FLOATS = 8192,
    MIN_BAND_LINES = 8,
    PART_VECTORS = 2,
    MIN_SEPARABLE_SAVING = 12,
    SEGMENT_FLOATS = 6144,
    MIN_SEGMENT_WINDOWS = 4,
    CACHED_FLOATS = 2 * 1024 * 1024,
};

typedef struct {
    cv_image_layer layer;
    cv_slide slide; /* for a whole plane, without addresses */
    cv_axis axes[CV_MAX_SPATIAL];
    const float *plane_scales;
    cv_panels weights;
    int64_t channels, part_channels, plane_lines, band_lines;
    int64_t segment_cells; /* if set, pooling takes one axis at a time */
} slide_layer;

bool cv_can_slide(const cv_node *node) {
    const cv_conv_attrs *conv = node->attrs;
    if (node->op == &cv_pool_op)
        return node->output_count == 1;
    return !conv->transposed && conv->groups == node->inputs[0]->shape.dims[1] &&
           conv->groups == node->outputs[0]->shape.dims[1];
}

/* The taps of output `cell` that lie from `first` up to `end`. */
static cv_range taps_within(const cv_axis *axis, int64_t cell, int64_t first, int64_t end) {
    int64_t start = cell * axis->stride - axis->pad;
    int64_t high = cv_min(cv_ceil_div(cv_max(0, end - start), axis->dilation), axis->kernel);
    return (cv_range){cv_min(cv_ceil_div(cv_max(0, first - start), axis->dilation), high), high};
}

/* The outputs whose windows lie wholly within the image. */
static cv_range inner_outputs(const cv_axis *axis) {
    int64_t room = axis->inputs + axis->pad - (axis->kernel - 1) * axis->dilation;
    return (cv_range){cv_ceil_div(cv_max(0, axis->pad), axis->stride),
                      cv_ceil_div(cv_max(0, room), axis->stride)};
}

static int64_t input_cell(const cv_axis *axis, int64_t cell, int64_t tap) {
    return cell * axis->stride - axis->pad + tap * axis->dilation;
}

/* Pools the columns that `cells` of a line read into scratch memory, and then along the line. */
static void pool_separately(const slide_layer *self, const cv_kernels *kernels,
                            const cv_slide *slide, int64_t line, cv_range cells, float *scratch) {
    const cv_axis *y = &self->axes[CV_HEIGHT], *x = &self->axes[CV_WIDTH];
    int64_t channels = slide->result.columns, row = slide->first_line + line;
    int64_t left = cv_max(0, input_cell(x, cells.first, 0));
    int64_t right = cv_min(x->inputs, input_cell(x, cells.end - 1, x->kernel - 1) + 1);
    cv_range taps = taps_within(y, row, 0, y->inputs), inner = inner_outputs(x);
    kernels->pool(&(cv_pooling){slide->kind,
                                slide->input + input_cell(y, row, taps.first) * y->input_stride +
                                    left * x->input_stride,
                                x->input_stride,
                                cv_range_size(taps),
                                y->dilation * y->input_stride,
                                slide->y.scales ? slide->y.scales[row] : 1,
                                {scratch, channels, cv_max(0, right - left), channels}});

    for (int64_t cell = cells.first, count = 0; cell < cells.end; cell += count) {
        count = cell >= inner.first ? cv_max(1, cv_min(inner.end, cells.end) - cell) : 1;
        taps = taps_within(x, cell, 0, x->inputs);
        cv_area to = {slide->result.data + (line * slide->width + cell) * slide->result.pitch,
                      slide->result.pitch, count, channels};
        kernels->pool(&(cv_pooling){
            slide->kind, scratch + (input_cell(x, cell, taps.first) - left) * channels,
            x->stride * channels, cv_range_size(taps), x->dilation * channels,
            slide->x.scales ? slide->x.scales[cell] : 1, to});
    }
}

/* Long lines go in segments, so that the lines that a window covers stay in cache. */
static void pool_segments(const slide_layer *self, const cv_kernels *kernels, const cv_slide *slide,
                          float *scratch) {
    for (int64_t cell = 0; cell < slide->width; cell += self->segment_cells) {
        cv_range cells = {cell, cv_min(cell + self->segment_cells, slide->width)};
        for (int64_t line = 0; line < slide->lines; line++)
            pool_separately(self, kernels, slide, line, cells, scratch);
    }
}

/* The lines lie in one plane. */
static void compute_band(const slide_layer *self, const cv_frame *frame, const cv_image_work *work,
                         cv_range lines, cv_range channels) {
    const cv_image_layer *layer = &self->layer;
    const cv_axis *z = &self->axes[CV_DEPTH];
    int64_t plane = lines.first / self->plane_lines;
    cv_range taps = taps_within(z, plane, 0, z->inputs);
    cv_slide slide = self->slide;
    cv_point at = {work->image, lines.first * slide.width, channels.first};
    slide.input = (const float *)work->input + at.column +
                  (plane * z->stride - z->pad + taps.first * z->dilation) * z->input_stride;
    slide.planes = cv_range_size(taps);
    slide.plane_scale = self->plane_scales ? self->plane_scales[plane] : 1;
    if (slide.kind == CV_SLIDE_WEIGHTED)
        slide.weights = cv_panels_data(&self->weights, frame) + at.column * self->weights.depth +
                        taps.first * slide.y.kernel * slide.x.kernel * self->weights.lanes;
    slide.first_line = lines.first - plane * self->plane_lines;
    slide.lines = cv_range_size(lines);
    slide.result =
        (cv_area){work->output + at.row * layer->output.row_stride + at.column,
                  layer->output.row_stride, slide.lines * slide.width, cv_range_size(channels)};
    slide.finish = cv_image_finish(layer, frame, at, 1);
    if (self->segment_cells)
        pool_segments(self, frame->kernels, &slide, work->scratch);
    else
        frame->kernels->slide(&slide);
    cv_formula_apply(&layer->epilogue, frame, at, 1, NULL, &slide.result);
}

static void compute(const cv_image_layer *layer, const cv_frame *frame, const cv_image_work *work) {
    const slide_layer *self = (const slide_layer *)layer;
    cv_range channels = {work->parts.first * self->part_channels,
                         cv_min(work->parts.end * self->part_channels, self->channels)};
    int64_t end = work->pixels.end / layer->granule;
    for (cv_range band = {work->pixels.first / layer->granule, 0}; band.first < end;
         band.first = band.end) {
        band.end = cv_min(cv_min(band.first + self->band_lines, end),
                          cv_round_up(band.first + 1, self->plane_lines));
        compute_band(self, frame, work, band, channels);
    }
}

static cv_status list_scales(cv_cpu_plan *plan, const cv_node *node, const cv_axis *axes, int index,
                             const float **result) {
    const cv_pool_attrs *attrs = node->attrs;
    const cv_axis *axis = &axes[index];
    int64_t pad_end = cv_window_geometry(&attrs->window, node).window.pad_end[index];
    int64_t first = attrs->count_padding ? -axis->pad : 0;
    int64_t end = axis->inputs + (attrs->count_padding ? pad_end : 0);
    float *scales = cv_region_alloc(&plan->region, (size_t)axis->outputs, sizeof *scales);
    CV_TRY_ALLOC(*result = scales);
    for (int64_t cell = 0; cell < axis->outputs; cell++)
        scales[cell] = 1 / (float)cv_max(1, cv_range_size(taps_within(axis, cell, first, end)));
    return CONVOLT_OK;
}

static bool separating_pays(const cv_kernels *kernels, const slide_layer *self) {
    const cv_axis *z = &self->axes[CV_DEPTH], *y = &self->axes[CV_HEIGHT],
                  *x = &self->axes[CV_WIDTH];
    double saving = (double)y->kernel * (double)(x->kernel - x->stride) - (double)x->kernel;
    bool fills_lanes = x->stride == 1 && self->channels < kernels->lanes;
    return z->inputs == 1 && z->kernel == 1 && z->outputs == 1 && z->pad == 0 &&
           (saving >= MIN_SEPARABLE_SAVING || fills_lanes);
}

static void separate(slide_layer *self) {
    const cv_axis *x = &self->axes[CV_WIDTH];
    int64_t reach = (x->kernel - 1) * x->dilation + 1;
    int64_t cells = cv_max(SEGMENT_FLOATS / self->channels, MIN_SEGMENT_WINDOWS * reach);
    self->segment_cells = cv_ceil_div(cells, x->stride);
    self->layer.scratch_bytes =
        cv_min(cells + reach, x->inputs) * self->channels * (int64_t)sizeof(float);
    self->part_channels = self->channels;
    self->layer.work.cell_cost *= (double)self->layer.work.parts;
    self->layer.work.parts = 1;
}

static cv_status start_pooling(cv_cpu_plan *plan, const cv_node *node, slide_layer *self) {
    const cv_axis *axes = self->axes;
    self->layer.kernel = self->segment_cells ? "pool by axes" : "pool";
    if (((const cv_pool_attrs *)node->attrs)->kind == CV_POOL_MAX) {
        self->slide.kind = CV_SLIDE_MAX;
        return CONVOLT_OK;
    }
    self->slide.kind = CV_SLIDE_MEAN;
    CV_TRY(list_scales(plan, node, axes, CV_DEPTH, &self->plane_scales));
    CV_TRY(list_scales(plan, node, axes, CV_HEIGHT, &self->slide.y.scales));
    return list_scales(plan, node, axes, CV_WIDTH, &self->slide.x.scales);
}

static cv_status start_depthwise(cv_cpu_plan *plan, const cv_value *weights, slide_layer *self) {
    self->layer.kernel = "depthwise";
    self->slide.kind = CV_SLIDE_WEIGHTED;
    cv_weight_layout layout = {.columns = self->channels,
                               .column_stride = weights->layout.strides[0],
                               .channels = 1,
                               .channel_stride = self->axes[CV_DEPTH].kernel *
                                                 self->slide.y.kernel * self->slide.x.kernel,
                               .panel_vectors = 1};
    for (int axis = 2; axis < weights->shape.rank; axis++)
        cv_loops_add(&layout.taps, weights->shape.dims[axis], weights->layout.strides[axis]);
    return cv_pack_weights(plan, weights, &layout, &self->weights);
}

static cv_slide_axis slide_axis(const cv_axis *axis) {
    return (cv_slide_axis){axis->inputs, axis->kernel,       axis->stride, axis->dilation,
                           axis->pad,    axis->input_stride, NULL};
}

cv_status cv_create_slide(cv_cpu_plan *plan, const cv_node *node, cv_image_layer **layer) {
    slide_layer *self = cv_region_alloc(&plan->region, 1, sizeof *self);
    CV_TRY_ALLOC(self);
    *layer = &self->layer;
    cv_axis *axes = self->axes;
    cv_describe_axes(node, axes);
    cv_grid input = cv_image_grid(&node->inputs[0]->shape),
            grid = cv_image_grid(&node->outputs[0]->shape);
    cv_view_bind(&input, node->inputs[0], &self->layer.input);
    self->slide = (cv_slide){.y = slide_axis(&axes[CV_HEIGHT]),
                             .x = slide_axis(&axes[CV_WIDTH]),
                             .width = axes[CV_WIDTH].outputs,
                             .depth = axes[CV_DEPTH].kernel,
                             .plane_stride = axes[CV_DEPTH].dilation * axes[CV_DEPTH].input_stride};
    self->slide.fetches = cv_shape_count(&input.shape) > CACHED_FLOATS &&
                          node->inputs[0]->layout.buffer->home != CV_ON_CHIP;
    self->band_lines = self->plane_lines = axes[CV_HEIGHT].outputs;
    self->channels = grid.shape.dims[1];
    self->part_channels = PART_VECTORS * plan->cpu->kernels->lanes;
    self->layer.granule = self->slide.width;
    self->layer.compute = compute;

    /* Cutting by channels costs the traffic of lines that other threads made or will use. */
    double vectors = (double)(self->slide.width * PART_VECTORS);
    int64_t parts = cv_ceil_div(self->channels, self->part_channels);
    double taps =
        (double)axes[CV_DEPTH].kernel * (double)self->slide.y.kernel * (double)self->slide.x.kernel;
    self->layer.work = (cv_work){axes[CV_DEPTH].outputs * self->plane_lines, parts,
                                 vectors * (taps / 2 + 3), vectors * (double)parts * 2, 0};

    bool pools = node->op == &cv_pool_op;
    if (pools && separating_pays(plan->cpu->kernels, self))
        separate(self);
    cv_finishing finishing = self->segment_cells ? CV_NO_FINISH
                             : pools             ? CV_FINISH
                                                 : CV_FINISH_WITH_BIAS;
    CV_TRY(cv_image_layer_start(plan, node, &grid, pools ? NULL : cv_node_input(node, 2), finishing,
                                &self->layer));
    if (self->layer.epilogue.rest.count)
        self->band_lines =
            cv_max(MIN_BAND_LINES, BAND_FLOATS / (self->slide.width * self->channels));
    return pools ? start_pooling(plan, node, self) : start_depthwise(plan, node->inputs[1], self);
}
