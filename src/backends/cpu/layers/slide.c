#include "backends/cpu/layers/slide.h"

#include "ops/conv.h"
#include "ops/pool.h"

enum {
    BAND_FLOATS = 8192,
    MIN_BAND_LINES = 8,
    PART_VECTORS = 2,
    SIGNAL_CELLS = 256, /* a 1D image has no lines for threads to share, so it is cut into these */
    CACHED_FLOATS = 2 * 1024 * 1024,
};

bool cv_can_slide(const cv_node *node) {
    const cv_conv_attrs *conv = node->attrs;
    if (node->op == &cv_pool_op)
        return node->output_count == 1;
    return !conv->transposed && conv->groups == node->inputs[0]->shape.dims[1] &&
           conv->groups == node->outputs[0]->shape.dims[1];
}

/* The lines lie in one plane. Only depthwise layers take fewer than all their cells, of one line.
 */
static void compute_band(const cv_slide_layer *self, const cv_frame *frame,
                         const cv_image_work *work, cv_range lines, cv_range cells,
                         cv_range channels) {
    const cv_image_layer *layer = &self->layer;
    const cv_axis *z = &self->axes[CV_DEPTH];
    int64_t plane = lines.first / self->plane_lines;
    cv_range taps = cv_taps_within(z, plane, 0, z->inputs);
    cv_slide slide = self->slide;
    cv_point at = {work->image, lines.first * slide.width + cells.first, channels.first};
    slide.width = cv_range_size(cells);
    slide.x.pad -= cells.first * slide.x.stride;
    slide.input = (const float *)work->input + at.column +
                  cv_input_cell(z, plane, taps.first) * z->input_stride;
    slide.planes = cv_range_size(taps);
    slide.plane_scale = self->plane_scales ? self->plane_scales[plane] : 1;
    if (slide.kind == CV_SLIDE_WEIGHTED)
        slide.weights = cv_panels_data(&self->weights, frame) + at.column * self->weights.depth +
                        taps.first * slide.y.kernel * slide.x.kernel * self->weights.lanes;
    slide.first_line = lines.first - plane * self->plane_lines;
    slide.lines = cv_range_size(lines);
    slide.result = (cv_area){cv_image_output(layer, work, at), layer->output.row_stride,
                             slide.lines * slide.width, cv_range_size(channels)};
    slide.finish = cv_image_finish(layer, frame, at, 1);
    if (self->patch_cells)
        cv_pool_by_axes(self, frame->kernels, &slide, work->scratch);
    else
        frame->kernels->slide(&slide);
    cv_formula_apply(&layer->epilogue, frame, at, 1, NULL, &slide.result);
}

static void compute(const cv_image_layer *layer, const cv_frame *frame, const cv_image_work *work) {
    const cv_slide_layer *self = (const cv_slide_layer *)layer;
    cv_range channels = {work->parts.first * self->part_channels,
                         cv_min(work->parts.end * self->part_channels, self->channels)};
    if (layer->granule < self->slide.width) {
        for (int64_t x = work->pixels.first; x < work->pixels.end; x += layer->granule)
            compute_band(self, frame, work, (cv_range){0, 1},
                         (cv_range){x, cv_min(x + layer->granule, work->pixels.end)}, channels);
        return;
    }
    int64_t end = work->pixels.end / layer->granule;
    for (cv_range band = {work->pixels.first / layer->granule, 0}; band.first < end;
         band.first = band.end) {
        band.end = cv_min(cv_min(band.first + self->band_lines, end),
                          cv_round_up(band.first + 1, self->plane_lines));
        compute_band(self, frame, work, band, (cv_range){0, self->slide.width}, channels);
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
        scales[cell] = 1 / (float)cv_max(1, cv_range_size(cv_taps_within(axis, cell, first, end)));
    return CONVOLT_OK;
}

static cv_status start_pooling(cv_cpu_plan *plan, const cv_node *node, const cv_grid *grid,
                               cv_slide_layer *self) {
    const cv_axis *axes = self->axes;
    if (cv_pooling_by_axes_pays(plan->cpu->kernels, node))
        cv_choose_patches(self);
    CV_TRY(cv_image_layer_start(plan, node, grid, NULL,
                                self->patch_cells ? CV_NO_FINISH : CV_FINISH, &self->layer));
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

static cv_status start_depthwise(cv_cpu_plan *plan, const cv_node *node, const cv_grid *grid,
                                 cv_slide_layer *self) {
    const cv_value *weights = node->inputs[1];
    CV_TRY(cv_image_layer_start(plan, node, grid, cv_node_input(node, 2), CV_FINISH_WITH_BIAS,
                                &self->layer));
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

int64_t cv_slide_part_channels(const cv_kernels *kernels, const cv_node *node, int64_t wanted) {
    int64_t channels = node->inputs[0]->shape.dims[1];
    return cv_pooling_by_axes_pays(kernels, node) ? channels : cv_min(channels, wanted);
}

cv_status cv_create_slide_in_parts(cv_cpu_plan *plan, const cv_node *node, int64_t part_channels,
                                   cv_image_layer **layer) {
    cv_slide_layer *self = cv_region_alloc(&plan->region, 1, sizeof *self);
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
    self->part_channels = part_channels;
    bool is_signal = grid.shape.rank == 3 && node->op == &cv_conv_op;
    self->layer.granule = is_signal ? cv_min(self->slide.width, SIGNAL_CELLS) : self->slide.width;
    self->layer.compute = compute;

    /* Cutting by channels costs the traffic of lines that other threads made or will use. */
    double vectors =
        (double)(self->layer.granule * cv_ceil_div(self->part_channels, plan->cpu->kernels->lanes));
    int64_t parts = cv_ceil_div(self->channels, self->part_channels);
    double taps =
        (double)axes[CV_DEPTH].kernel * (double)self->slide.y.kernel * (double)self->slide.x.kernel;
    self->layer.work = (cv_work){cv_ceil_div(cv_grid_size(&grid).row, self->layer.granule), parts,
                                 vectors * (taps / 2 + 3), vectors * (double)parts * 2, 0};

    CV_TRY(node->op == &cv_pool_op ? start_pooling(plan, node, &grid, self)
                                   : start_depthwise(plan, node, &grid, self));
    if (self->layer.epilogue.rest.count)
        self->band_lines =
            cv_max(MIN_BAND_LINES, BAND_FLOATS / (self->slide.width * self->channels));
    return CONVOLT_OK;
}

cv_status cv_create_slide(cv_cpu_plan *plan, const cv_node *node, cv_image_layer **layer) {
    const cv_kernels *kernels = plan->cpu->kernels;
    return cv_create_slide_in_parts(
        plan, node, cv_slide_part_channels(kernels, node, PART_VECTORS * kernels->lanes), layer);
}
