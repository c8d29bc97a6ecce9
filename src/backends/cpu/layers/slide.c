/* Depthwise convolution and pooling, in one or two dimensions. */
#include "backends/cpu/layers/image.h"
#include "ops/conv.h"
#include "ops/pool.h"

enum { EPILOGUE_LINES = 4, EPILOGUE_FLOATS = 8192, PART_VECTORS = 2 };

typedef struct {
    cv_image_layer layer;
    cv_slide slide; /* for the whole image, without addresses */
    cv_panels weights;
    int64_t channels, part_channels;
} slide_layer;

bool cv_can_slide(const cv_node *node) {
    const cv_shape *input = &node->inputs[0]->shape;
    if (input->rank > 4 || node->output_count > 1)
        return false;
    const cv_conv_attrs *conv = node->attrs;
    return node->op == &cv_pool_op || (!conv->transposed && conv->groups == input->dims[1] &&
                                       conv->groups == node->outputs[0]->shape.dims[1]);
}

static void compute_area(const slide_layer *self, const cv_frame *frame, const cv_image_work *work,
                         cv_range lines, cv_range channels) {
    const cv_image_layer *layer = &self->layer;
    cv_slide slide = self->slide;
    cv_point at = {work->image, lines.first * slide.width, channels.first};
    slide.input = (const float *)work->input + at.column;
    if (slide.kind == CV_SLIDE_WEIGHTED)
        slide.weights = cv_panels_data(&self->weights, frame) + at.column * self->weights.depth;
    slide.first_line = lines.first;
    slide.lines = cv_range_size(lines);
    slide.result =
        (cv_area){work->output + at.row * layer->output.row_stride + at.column,
                  layer->output.row_stride, slide.lines * slide.width, cv_range_size(channels)};
    slide.finish = cv_image_finish(layer, frame, at, 1);
    frame->kernels->slide(&slide);
    cv_formula_apply(&layer->epilogue, frame, at, 1, NULL, &slide.result);
}

static void compute(const cv_image_layer *layer, const cv_frame *frame, const cv_image_work *work) {
    const slide_layer *self = (const slide_layer *)layer;
    cv_range lines = {work->pixels.first / layer->granule, work->pixels.end / layer->granule};
    cv_range channels = {work->parts.first * self->part_channels,
                         cv_min(work->parts.end * self->part_channels, self->channels)};
    int64_t step = cv_range_size(lines);
    if (layer->epilogue.rest.count)
        step = cv_max(EPILOGUE_LINES, EPILOGUE_FLOATS / (layer->granule * cv_range_size(channels)));
    for (int64_t line = lines.first; line < lines.end; line += step)
        compute_area(self, frame, work, (cv_range){line, cv_min(line + step, lines.end)}, channels);
}

/* How many of the window's cells, for output `cell`, lie from `first` up to `end`. */
static int64_t cells_within(const cv_axis *axis, int64_t cell, int64_t first, int64_t end) {
    int64_t start = cell * axis->stride - axis->pad;
    int64_t low = cv_ceil_div(cv_max(0, first - start), axis->dilation);
    int64_t high = cv_ceil_div(cv_max(0, end - start), axis->dilation);
    return cv_max(0, cv_min(high, axis->kernel) - low);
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
        scales[cell] = 1 / (float)cv_max(1, cells_within(axis, cell, first, end));
    return CONVOLT_OK;
}

static cv_status start_pooling(cv_cpu_plan *plan, const cv_node *node, const cv_axis *axes,
                               slide_layer *self) {
    self->layer.kernel = "pool";
    if (((const cv_pool_attrs *)node->attrs)->kind == CV_POOL_MAX) {
        self->slide.kind = CV_SLIDE_MAX;
        return CONVOLT_OK;
    }
    self->slide.kind = CV_SLIDE_MEAN;
    CV_TRY(list_scales(plan, node, axes, CV_HEIGHT, &self->slide.y.scales));
    return list_scales(plan, node, axes, CV_WIDTH, &self->slide.x.scales);
}

static cv_status start_depthwise(cv_cpu_plan *plan, const cv_value *weights, slide_layer *self) {
    self->layer.kernel = "depthwise";
    self->slide.kind = CV_SLIDE_WEIGHTED;
    cv_weight_layout layout = {.columns = self->channels,
                               .column_stride = weights->layout.strides[0],
                               .channels = 1,
                               .channel_stride = self->slide.y.kernel * self->slide.x.kernel,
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
    cv_axis axes[CV_MAX_SPATIAL];
    cv_describe_axes(node, axes);
    cv_grid input = cv_image_grid(&node->inputs[0]->shape),
            grid = cv_image_grid(&node->outputs[0]->shape);
    cv_view_bind(&input, node->inputs[0], &self->layer.input);
    self->slide = (cv_slide){.y = slide_axis(&axes[CV_HEIGHT]),
                             .x = slide_axis(&axes[CV_WIDTH]),
                             .width = axes[CV_WIDTH].outputs};
    self->channels = grid.shape.dims[1];
    self->part_channels = PART_VECTORS * plan->cpu->kernels->lanes;
    self->layer.granule = self->slide.width;
    self->layer.compute = compute;

    /* Cutting by channels costs the traffic of lines that other threads made or will use. */
    double vectors = (double)(self->slide.width * PART_VECTORS);
    int64_t parts = cv_ceil_div(self->channels, self->part_channels);
    double taps = (double)self->slide.y.kernel * (double)self->slide.x.kernel;
    self->layer.work = (cv_work){axes[CV_HEIGHT].outputs, parts, vectors * (taps / 2 + 3),
                                 vectors * (double)parts * 2, 0};

    bool pools = node->op == &cv_pool_op;
    CV_TRY(cv_image_layer_start(plan, node, &grid, pools ? NULL : cv_node_input(node, 2),
                                pools ? CV_FINISH : CV_FINISH_WITH_BIAS, &self->layer));
    return pools ? start_pooling(plan, node, axes, self)
                 : start_depthwise(plan, node->inputs[1], self);
}
