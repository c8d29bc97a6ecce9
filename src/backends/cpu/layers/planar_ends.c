#include "backends/cpu/layers/planar_ends.h"

#include "backends/cpu/layers/slide.h"
#include "ops/axes.h"
#include "ops/conv.h"
#include "ops/pool.h"

enum {
    BAND_FLOATS = 4096,
    PART_CHANNELS = 16, /* few enough planes for the processor to prefetch */
    MIN_BAND_WINDOWS = 4,
    MIN_PLANE_WIDTH = 48,
    MIN_PRODUCT_PIXELS = 384
};

typedef struct {
    cv_image_layer layer;
    cv_image_layer *inner;
    cv_axis y;
    int64_t input_width, channels, band_lines;
    int64_t part_channels; /* transposed together, and so the pitch of pixels in scratch memory */
    int64_t input_floats,
        output_floats; /* of scratch memory; 0 for an end that is not transposed */
} planar_layer;

/* The work has one part. */
static void compute_band(const planar_layer *self, const cv_frame *frame, cv_image_work work) {
    const cv_image_layer *layer = &self->layer;
    int64_t pitch = self->part_channels, width = layer->granule, channel = work.parts.first * pitch;
    int64_t channels = cv_min(pitch, self->channels - channel);
    float *input = work.scratch, *output = input + self->input_floats, *planes = work.output;
    work.scratch = output + self->output_floats;
    if (self->input_floats) {
        cv_range lines =
            cv_cells_read(&self->y, (cv_range){work.pixels.first / width, work.pixels.end / width});
        int64_t first = lines.first * self->input_width, stride = layer->input.column_stride;
        frame->kernels->copy(
            &(cv_block){(const float *)work.input + channel * stride + first, 1, stride,
                        CV_FLOAT32},
            &(cv_area){input, pitch, cv_range_size(lines) * self->input_width, channels});
        work.input = input - first * pitch - channel;
    }
    if (self->output_floats)
        work.output = output - work.pixels.first * pitch - channel;
    self->inner->compute(self->inner, frame, &work);
    int64_t stride = layer->output.column_stride;
    if (self->output_floats)
        frame->kernels->copy(&(cv_block){output, 1, pitch, CV_FLOAT32},
                             &(cv_area){planes + channel * stride + work.pixels.first, stride,
                                        channels, cv_range_size(work.pixels)});
}

static void compute(const cv_image_layer *layer, const cv_frame *frame, const cv_image_work *work) {
    const planar_layer *self = (const planar_layer *)layer;
    int64_t most = self->band_lines * layer->granule;
    cv_image_work band = *work;
    for (int64_t part = work->parts.first; part < work->parts.end; part++) {
        for (int64_t pixel = work->pixels.first; pixel < work->pixels.end; pixel += most) {
            band.pixels = (cv_range){pixel, cv_min(pixel + most, work->pixels.end)};
            band.parts = (cv_range){part, part + 1};
            compute_band(self, frame, band);
        }
    }
}

static bool is_float_image(const cv_node *node, const cv_value *end) {
    const cv_shape *shape = &end->shape;
    return cv_layer_is_usual(node) && end->type == CV_FLOAT32 && shape->rank == 4 &&
           shape->dims[1] > 1 && shape->dims[2] > 1;
}

static bool is_planar(const cv_node *node, const cv_value *end) {
    return end->layout.buffer && is_float_image(node, end) &&
           cv_layout_matches(&end->layout, &end->shape, CV_DENSE, 1);
}

/* But for where its result lies. */
static bool suits_planar_product(const cv_node *node) {
    const cv_conv_attrs *attrs = node->attrs;
    const cv_value *input = node->inputs[0];
    if (node->op != &cv_conv_op || attrs->transposed || attrs->groups > 1 ||
        node->types.operand != CV_FLOAT32 || !cv_has_no_prologue(node) || !is_planar(node, input))
        return false;
    for (int i = 1; i < node->input_count; i++)
        if (node->inputs[i] && !node->inputs[i]->constant)
            return false;
    cv_axis axes[CV_MAX_SPATIAL];
    cv_describe_axes(node, axes);
    return cv_are_pointwise(axes) && cv_shape_span(&input->shape, 2, 4) >= MIN_PRODUCT_PIXELS;
}

cv_layout_rule cv_keep_planar_ends(const cv_node *node, cv_layout_rule rule) {
    const cv_value *input = node->inputs[0], *output = node->outputs[0];
    bool multiplies = suits_planar_product(node);
    bool ends_model = is_float_image(node, output) && output->is_output && output->user_count == 0;
    /* Several users would rather share one copy. */
    if (cv_can_slide(node) ? is_planar(node, input) && input->user_count == 1
                           : multiplies && ends_model)
        rule.inputs[0] = CV_ANY_LAYOUT;
    if (ends_model && (multiplies || cv_can_slide(node)))
        rule.output = CV_DENSE;
    return rule;
}

bool cv_is_planar_slide(const cv_node *node) {
    return cv_can_slide(node) &&
           (is_planar(node, node->inputs[0]) || is_planar(node, node->outputs[0]));
}

bool cv_is_planar_product(const cv_node *node) {
    return suits_planar_product(node) && is_planar(node, node->outputs[0]);
}

/* Stands for a band of one part of the value, in scratch memory. */
static cv_value as_pixels(cv_value value, int64_t part_channels) {
    static cv_buffer nowhere = {CV_ON_CHIP, .storage = CV_FLOAT32};
    cv_shape part = value.shape;
    part.dims[1] = part_channels;
    value.layout = (cv_layout){.buffer = &nowhere};
    cv_layout_arrange(&value.layout, &part, CV_CHANNELS_LAST, 1);
    return value;
}

static cv_status create_inner(cv_cpu_plan *plan, const cv_node *node, int64_t part_channels,
                              cv_image_layer **inner) {
    cv_value input = as_pixels(*node->inputs[0], part_channels),
             output = as_pixels(*node->outputs[0], part_channels);
    cv_node transposed = *node;
    CV_TRY_ALLOC(transposed.inputs = cv_region_copy(
                     &plan->region, node->inputs, (size_t)node->input_count * sizeof(cv_value *)));
    transposed.inputs[0] = is_planar(node, node->inputs[0]) ? &input : node->inputs[0];
    transposed.outputs =
        (cv_value *[]){is_planar(node, node->outputs[0]) ? &output : node->outputs[0]};
    return cv_create_slide_in_parts(plan, &transposed, part_channels, inner);
}

static cv_value as_single_planes(cv_value value) {
    value.shape.dims[0] *= value.shape.dims[1];
    value.shape.dims[1] = 1;
    value.layout.strides[0] = value.layout.strides[1];
    return value;
}

/* Wide planes need no transposing to be pooled: each is an image of one channel. */
static bool pools_planes(const cv_node *node) {
    if (node->op != &cv_pool_op || node->input_count > 1 || !is_planar(node, node->inputs[0]) ||
        !is_planar(node, node->outputs[0]))
        return false;
    return ((const cv_pool_attrs *)node->attrs)->window.stride[1] <= 2 &&
           node->inputs[0]->shape.dims[3] >= MIN_PLANE_WIDTH;
}

static cv_status create_plane_pool(cv_cpu_plan *plan, cv_node node, cv_image_layer **layer) {
    cv_value input = as_single_planes(*node.inputs[0]), output = as_single_planes(*node.outputs[0]);
    node.inputs = (cv_value *[]){&input};
    node.outputs = (cv_value *[]){&output};
    return cv_create_slide(plan, &node, layer);
}

cv_status cv_create_planar_slide(cv_cpu_plan *plan, const cv_node *node, cv_image_layer **layer) {
    if (pools_planes(node))
        return create_plane_pool(plan, *node, layer);
    planar_layer *self = cv_region_alloc(&plan->region, 1, sizeof *self);
    CV_TRY_ALLOC(self);
    self->part_channels = cv_slide_part_channels(plan->cpu->kernels, node, PART_CHANNELS);
    CV_TRY(create_inner(plan, node, self->part_channels, &self->inner));
    cv_axis axes[CV_MAX_SPATIAL];
    cv_describe_axes(node, axes);
    const cv_axis *y = &axes[CV_HEIGHT], *x = &axes[CV_WIDTH];
    self->y = *y, self->input_width = x->inputs, self->channels = node->inputs[0]->shape.dims[1];
    int64_t line_floats = x->inputs * self->part_channels, lanes = plan->cpu->kernels->lanes;
    int64_t lines = cv_max(BAND_FLOATS / line_floats, MIN_BAND_WINDOWS * cv_input_span(y, 1));
    self->band_lines = cv_min(cv_ceil_div(lines, y->stride), y->outputs);
    if (is_planar(node, node->inputs[0]))
        self->input_floats =
            cv_round_up(cv_min(cv_input_span(y, self->band_lines), y->inputs) * line_floats, lanes);
    if (is_planar(node, node->outputs[0]))
        self->output_floats =
            cv_round_up(self->band_lines * x->outputs * self->part_channels, lanes);

    cv_image_layer *outer = *layer = &self->layer;
    *outer = *self->inner;
    cv_grid over_input = cv_image_grid(&node->inputs[0]->shape),
            grid = cv_image_grid(&node->outputs[0]->shape);
    cv_view_bind(&over_input, node->inputs[0], &outer->input);
    cv_view_bind(&grid, node->outputs[0], &outer->output);
    double cost = outer->work.cell_cost + (double)(y->stride * line_floats) / 8;
    double overlap = (double)(cv_input_span(y, 1) * line_floats) / 4;
    outer->work = (cv_work){y->outputs, outer->work.parts, cost, 0, overlap};
    outer->scratch_bytes += (self->input_floats + self->output_floats) * (int64_t)sizeof(float);
    outer->compute = compute;
    return CONVOLT_OK;
}
