/* Transposed convolution with so few filters that phases would leave most lanes empty. One
 * pointwise product gives every tap of every filter, and those are then added into place. */
#include "backends/cpu/layers/direct.h"
#include "backends/cpu/layers/transposed.h"
#include "ops/conv.h"

enum { MAX_FILTERS = 4, BAND_FLOATS = 16 * 1024, MIN_BAND_LINES = 4 };

typedef struct {
    cv_image_layer layer;
    cv_direct product;
    cv_axis y, x; /* input cell i and tap t add to output cell i * stride - pad + t * dilation */
    int64_t filters, band_lines, band_bytes;
} spread_layer;

bool cv_can_spread(const cv_node *node) {
    const cv_shape *output = &node->outputs[0]->shape;
    cv_grid grid = cv_image_grid(&node->inputs[0]->shape);
    cv_view input;
    return ((const cv_conv_attrs *)node->attrs)->groups == 1 && output->rank == 4 &&
           cv_view_bind(&grid, node->inputs[0], &input) && output->dims[1] <= MAX_FILTERS &&
           node->inputs[1]->constant;
}

/* The input cells whose taps from `first_tap` to `last_tap` reach some of `outputs`. */
static cv_range inputs_for(const cv_axis *axis, cv_range outputs, int64_t first_tap,
                           int64_t last_tap) {
    int64_t first = outputs.first + axis->pad - last_tap * axis->dilation;
    int64_t end = outputs.end + axis->pad - first_tap * axis->dilation;
    return (cv_range){cv_ceil_div(cv_max(0, first), axis->stride),
                      cv_min(cv_ceil_div(cv_max(0, end), axis->stride), axis->inputs)};
}

/* `taps` are those of one filter and kernel row, at the first pixel of an input line. */
static void add_kernel_row(const spread_layer *self, const float *taps, float *line) {
    const cv_axis *x = &self->x;
    int64_t from_pitch = self->product.layer.output.row_stride,
            pitch = self->layer.output.row_stride;
    for (int64_t tap = 0; tap < x->kernel; tap++) {
        cv_range cells = inputs_for(x, (cv_range){0, x->outputs}, tap, tap);
        int64_t to = cv_input_cell(x, cells.first, tap) * pitch;
        for (int64_t i = cells.first; i < cells.end; i++, to += x->stride * pitch)
            line[to] += taps[i * from_pitch + tap];
    }
}

/* `products` is where the image's first pixel would be. */
static void compute_line(const spread_layer *self, const cv_frame *frame, const cv_image_work *work,
                         const float *products, int64_t y) {
    const cv_image_layer *layer = &self->layer;
    cv_point at = {work->image, y * self->x.outputs, 0};
    cv_area line = {work->output + at.row * layer->output.row_stride, layer->output.row_stride,
                    self->x.outputs, self->filters};
    const float *bias = cv_panels_data(&layer->bias, frame);
    for (int64_t filter = 0; filter < self->filters; filter++) {
        float start = bias ? bias[filter] : 0;
        for (int64_t i = 0; i < line.rows; i++)
            line.data[i * line.pitch + filter] = start;
        for (int64_t tap = 0; tap < self->y.kernel; tap++) {
            cv_range source = inputs_for(&self->y, (cv_range){y, y + 1}, tap, tap);
            int64_t row = source.first * self->x.inputs * self->product.layer.output.row_stride;
            if (source.first < source.end)
                add_kernel_row(self,
                               products + row + (filter * self->y.kernel + tap) * self->x.kernel,
                               line.data + filter);
        }
    }
    cv_formula_apply(&layer->epilogue, frame, at, 1, NULL, &line);
}

static void compute(const cv_image_layer *layer, const cv_frame *frame, const cv_image_work *work) {
    const spread_layer *self = (const spread_layer *)layer;
    const cv_image_layer *product = &self->product.layer;
    int64_t end = work->pixels.end / layer->granule, width = self->x.inputs;
    for (int64_t first = work->pixels.first / layer->granule; first < end;
         first += self->band_lines) {
        cv_range band = {first, cv_min(first + self->band_lines, end)};
        cv_range lines = inputs_for(&self->y, band, 0, self->y.kernel - 1);
        float *products = (float *)work->scratch - lines.first * width * product->output.row_stride;
        product->compute(product, frame,
                         &(cv_image_work){work->image,
                                          {lines.first * width, lines.end * width},
                                          {0, product->work.parts},
                                          work->input,
                                          products,
                                          (char *)work->scratch + self->band_bytes});
        for (int64_t y = band.first; y < band.end; y++)
            compute_line(self, frame, work, products, y);
    }
}

static cv_status create_product(cv_cpu_plan *plan, const cv_node *node, spread_layer *self) {
    const cv_value *input = node->inputs[0];
    cv_direct *product = &self->product;
    cv_grid grid = cv_image_grid(&input->shape);
    cv_view_bind(&grid, input, &product->layer.input);
    int64_t columns = self->filters * self->y.kernel * self->x.kernel;
    product->layer.pixels = self->y.inputs * self->x.inputs;
    product->layer.output.row_stride = cv_round_up(columns, plan->cpu->kernels->lanes);
    product->groups = 1;
    product->channels = input->shape.dims[1];
    cv_direct_make_line(product);
    cv_weight_layout layout = {.columns = columns,
                               .column_stride = 1,
                               .channels = product->channels,
                               .channel_stride = columns,
                               .panel_vectors = plan->cpu->kernels->panel_vectors};
    return cv_direct_complete(plan, node, &grid, &layout, product);
}

cv_status cv_prepare_spread(cv_cpu_plan *plan, const cv_node *node) {
    spread_layer *self = cv_region_alloc(&plan->region, 1, sizeof *self);
    CV_TRY_ALLOC(self);
    cv_axis axes[CV_MAX_SPATIAL];
    cv_describe_axes(node, axes);
    *self = (spread_layer){
        .y = axes[CV_HEIGHT], .x = axes[CV_WIDTH], .filters = node->outputs[0]->shape.dims[1]};
    CV_TRY(create_product(plan, node, self));

    const cv_image_layer *product = &self->product.layer;
    int64_t line_floats = self->x.inputs * product->output.row_stride;
    int64_t overlap = (self->y.kernel - 1) * self->y.dilation / self->y.stride;
    int64_t lines =
        cv_min(cv_max(BAND_FLOATS / line_floats, MIN_BAND_LINES * (overlap + 1)), self->y.inputs);
    self->band_lines = lines * self->y.stride;
    self->band_bytes = cv_whole_cache_lines(cv_min(lines + overlap + 1, self->y.inputs) *
                                            line_floats * (int64_t)sizeof(float));
    double line_cost = (double)(line_floats * (self->product.channels + 32)) / 32;
    self->layer = (cv_image_layer){.kernel = "spread",
                                   .input = product->input,
                                   .granule = self->x.outputs,
                                   .work = {self->y.outputs, 1, line_cost / (double)self->y.stride,
                                            0, line_cost * (double)overlap},
                                   .scratch_bytes = self->band_bytes + product->scratch_bytes,
                                   .compute = compute};
    cv_grid grid = cv_image_grid(&node->outputs[0]->shape);
    CV_TRY(cv_image_layer_start(plan, node, &grid, cv_node_input(node, 2), CV_NO_FINISH,
                                &self->layer));
    return cv_add_image_stage(plan, &self->layer);
}
