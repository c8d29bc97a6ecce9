/* Depthwise convolution and pooling. */
#include "backends/cpu/layers/image.h"
#include "ops/conv.h"
#include "ops/pool.h"

enum {
    BAND_FLOATS = 8192,
    MIN_BAND_LINES = 8,
    PART_VECTORS = 2,
    MIN_SEPARABLE_SAVING = 12,
    PATCH_FLOATS = 6144,
    MIN_PATCH_WINDOWS = 4,
    CACHED_FLOATS = 2 * 1024 * 1024,
};

typedef struct {
    cv_image_layer layer;
    cv_slide slide; /* for a whole plane, without addresses */
    cv_axis axes[CV_MAX_SPATIAL];
    const float *plane_scales;
    cv_panels weights;
    int64_t channels, part_channels, plane_lines, band_lines;
    int64_t patch_lines, patch_cells; /* if set, pooling takes one axis at a time */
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

/* Some lines and cells of a band, and what they read once that is pooled down its columns. */
typedef struct {
    cv_range lines, cells;
    cv_range inputs; /* along the width */
    float *columns;  /* [line][input][channel] */
} patch;

static void pool_down(const slide_layer *self, const cv_kernels *kernels, const cv_slide *slide,
                      const patch *at) {
    const cv_axis *y = &self->axes[CV_HEIGHT], *x = &self->axes[CV_WIDTH];
    const float *left = slide->input + at->inputs.first * x->input_stride;
    cv_area to = {at->columns, self->channels, cv_range_size(at->inputs), self->channels};
    for (int64_t i = at->lines.first; i < at->lines.end; i++, to.data += to.rows * to.pitch) {
        int64_t line = slide->first_line + i;
        cv_range taps = taps_within(y, line, 0, y->inputs);
        kernels->pool(
            &(cv_pooling){slide->kind, left + input_cell(y, line, taps.first) * y->input_stride,
                          x->input_stride, cv_range_size(taps), y->dilation * y->input_stride,
                          slide->y.scales ? slide->y.scales[line] : 1, to});
    }
}

/* Inner cells go a line at a time. Each of the others has taps of its own, and goes as a column. */
static void pool_along(const slide_layer *self, const cv_kernels *kernels, const cv_slide *slide,
                       const patch *at) {
    const cv_axis *x = &self->axes[CV_WIDTH];
    cv_range inner = inner_outputs(x);
    int64_t line_floats = cv_range_size(at->inputs) * self->channels;
    int64_t pitch = slide->result.pitch, lines = cv_range_size(at->lines);
    for (int64_t cell = at->cells.first, count = 0; cell < at->cells.end; cell += count) {
        count = cell >= inner.first ? cv_max(1, cv_min(inner.end, at->cells.end) - cell) : 1;
        cv_range taps = taps_within(x, cell, 0, x->inputs);
        cv_pooling column = {slide->kind,
                             at->columns + (input_cell(x, cell, taps.first) - at->inputs.first) *
                                               self->channels,
                             line_floats,
                             cv_range_size(taps),
                             x->dilation * self->channels,
                             slide->x.scales ? slide->x.scales[cell] : 1,
                             {slide->result.data + (at->lines.first * slide->width + cell) * pitch,
                              slide->width * pitch, lines, self->channels}};
        if (count == 1) {
            kernels->pool(&column);
            continue;
        }
        cv_pooling line = column;
        line.pitch = x->stride * self->channels;
        line.result.pitch = pitch;
        line.result.rows = count;
        for (int64_t i = 0; i < lines; i++) {
            kernels->pool(&line);
            line.input += column.pitch, line.result.data += column.result.pitch;
        }
    }
}

/* Long lines go in segments, so that the lines that a window covers stay in cache. */
static void pool_by_axes(const slide_layer *self, const cv_kernels *kernels, const cv_slide *slide,
                         float *scratch) {
    const cv_axis *x = &self->axes[CV_WIDTH];
    for (patch at = {.columns = scratch}; at.cells.end < slide->width;) {
        at.cells = (cv_range){at.cells.end, cv_min(at.cells.end + self->patch_cells, slide->width)};
        at.inputs.first = cv_max(0, input_cell(x, at.cells.first, 0));
        at.inputs.end = cv_max(
            at.inputs.first, cv_min(x->inputs, input_cell(x, at.cells.end - 1, x->kernel - 1) + 1));
        for (at.lines.end = 0; at.lines.end < slide->lines;) {
            at.lines =
                (cv_range){at.lines.end, cv_min(at.lines.end + self->patch_lines, slide->lines)};
            pool_down(self, kernels, slide, &at);
            pool_along(self, kernels, slide, &at);
        }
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
    if (self->patch_cells)
        pool_by_axes(self, frame->kernels, &slide, work->scratch);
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
    int64_t cells = cv_max(PATCH_FLOATS / self->channels, MIN_PATCH_WINDOWS * reach);
    self->patch_cells = cv_ceil_div(cells, x->stride);
    int64_t line_floats = cv_min(cells + reach, x->inputs) * self->channels;
    self->patch_lines = cv_max(1, PATCH_FLOATS / line_floats);
    self->layer.scratch_bytes = self->patch_lines * line_floats * (int64_t)sizeof(float);
    self->part_channels = self->channels;
    self->layer.work.cell_cost *= (double)self->layer.work.parts;
    self->layer.work.parts = 1;
}

static cv_status start_pooling(cv_cpu_plan *plan, const cv_node *node, slide_layer *self) {
    const cv_axis *axes = self->axes;
    self->layer.kernel = self->patch_cells ? "pool by axes" : "pool";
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
    cv_finishing finishing = self->patch_cells ? CV_NO_FINISH
                             : pools           ? CV_FINISH
                                               : CV_FINISH_WITH_BIAS;
    CV_TRY(cv_image_layer_start(plan, node, &grid, pools ? NULL : cv_node_input(node, 2), finishing,
                                &self->layer));
    if (self->layer.epilogue.rest.count)
        self->band_lines =
            cv_max(MIN_BAND_LINES, BAND_FLOATS / (self->slide.width * self->channels));
    return pools ? start_pooling(plan, node, self) : start_depthwise(plan, node->inputs[1], self);
}
