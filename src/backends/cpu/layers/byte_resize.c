/* Nearest resizing of an image of bytes, a pixel at a time. */
#include <string.h>

#include "backends/cpu/layers/image.h"
#include "ops/resize.h"

typedef struct {
    cv_image_layer layer;
    int64_t channels;
    const int64_t *offsets[2]; /* in the input, for each line and for each cell of one */
} resize_layer;

static void compute(const cv_image_layer *layer, const cv_frame *frame, const cv_image_work *work) {
    (void)frame;
    const resize_layer *self = (const resize_layer *)layer;
    uint8_t *to = cv_image_output(layer, work, (cv_point){.row = work->pixels.first});
    for (int64_t y = work->pixels.first / layer->granule; y < work->pixels.end / layer->granule;
         y++) {
        const uint8_t *line = (const uint8_t *)work->input + self->offsets[0][y];
        for (int64_t x = 0; x < layer->granule; x++, to += layer->output.row_stride)
            memcpy(to, line + self->offsets[1][x], (size_t)self->channels);
    }
}

static cv_status list_offsets(cv_region *region, const cv_node *node, int axis,
                              const int64_t **result) {
    const cv_value *input = node->inputs[0];
    int64_t cells = node->outputs[0]->shape.dims[2 + axis];
    int64_t *offsets = cv_region_alloc(region, (size_t)cells, sizeof *offsets);
    CV_TRY_ALLOC(*result = offsets);
    for (int64_t cell = 0; cell < cells; cell++) {
        cv_resize_tap tap;
        cv_resize_taps(node->attrs, axis, input->shape.dims[2 + axis], cell, &tap);
        offsets[cell] = tap.index * input->layout.strides[2 + axis];
    }
    return CONVOLT_OK;
}

static cv_status prepare(cv_cpu_plan *plan, const cv_node *node) {
    const cv_value *input = node->inputs[0];
    cv_grid over_input = cv_image_grid(&input->shape),
            grid = cv_image_grid(&node->outputs[0]->shape);
    resize_layer *self = cv_region_alloc(&plan->region, 1, sizeof *self);
    CV_TRY_ALLOC(self);
    cv_image_layer *layer = &self->layer;
    cv_view_bind(&over_input, input, &layer->input);
    if (cv_type_size(input->type) != 1 || layer->input.column_stride != 1)
        return CONVOLT_OK;
    CV_TRY(cv_image_layer_start(plan, node, &grid, NULL, CV_NO_FINISH, layer));
    for (int axis = 0; axis < 2; axis++)
        CV_TRY(list_offsets(&plan->region, node, axis, &self->offsets[axis]));
    self->channels = grid.shape.dims[1];
    layer->kernel = "nearest int8";
    layer->granule = grid.shape.dims[3];
    layer->work = (cv_work){grid.shape.dims[2], 1,
                            (double)layer->granule * (8 + (double)self->channels / 16), 0, 0};
    layer->compute = compute;
    return cv_add_image_stage(plan, layer);
}

const cv_layer_kind cv_byte_resize_layer = {
    .op = &cv_resize_op, .layout_rule = cv_image_rule, .prepare = prepare, .checks_types = true};
