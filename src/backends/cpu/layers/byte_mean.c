/* The mean of each channel of an image of bytes. */
#include <string.h>

#include "backends/cpu/layers/requantizer.h"
#include "ops/axes.h"

enum { PART_CHANNELS = 64, BAND_BYTES = 16 * 1024, MIN_BAND_ROWS = 16 };

typedef struct {
    cv_image_layer layer;
    int64_t channels, rows;
} mean_layer;

static void compute(const cv_image_layer *layer, const cv_frame *frame, const cv_image_work *work) {
    const mean_layer *self = (const mean_layer *)layer;
    int64_t first = work->parts.first * PART_CHANNELS, pitch = layer->input.row_stride;
    int64_t count = cv_min(work->parts.end * PART_CHANNELS, self->channels) - first;
    int32_t *sums = memcpy(work->scratch, layer->requantizer->starts + first,
                           (size_t)cv_round_up(count, frame->kernels->lanes) * sizeof *sums);
    int64_t band = cv_max(MIN_BAND_ROWS, BAND_BYTES / count);
    for (int64_t row = 0; row < self->rows; row += band)
        frame->kernels->sum_bytes(
            &(cv_block){(const uint8_t *)work->input + row * pitch + first, pitch, 1, CV_UINT8},
            cv_min(band, self->rows - row), count, sums);
    cv_summed block = {{work->scratch, 0, 1, count}, {work->image, 0, first}, 1, first};
    cv_finish_sums(layer, frame, work, &block);
    cv_finish_table(layer, frame, work, &block);
}

static cv_status prepare(cv_cpu_plan *plan, const cv_node *node) {
    const cv_shape *shape = &node->inputs[0]->shape;
    cv_grid input = cv_image_grid(shape), grid = cv_image_grid(&node->outputs[0]->shape);
    mean_layer *self = cv_region_alloc(&plan->region, 1, sizeof *self);
    CV_TRY_ALLOC(self);
    cv_image_layer *layer = &self->layer;
    cv_view_bind(&input, node->inputs[0], &layer->input);
    CV_TRY(cv_image_layer_start(plan, node, &grid, NULL, CV_NO_FINISH, layer));
    CV_TRY(cv_create_requantizer(plan, node, &grid, NULL, CV_SHORT_WORD, layer));
    self->channels = shape->dims[1];
    self->rows = cv_shape_span(shape, 2, shape->rank);
    int64_t parts = cv_ceil_div(self->channels, PART_CHANNELS);
    layer->kernel = "mean int8";
    layer->granule = 1;
    layer->work = (cv_work){1, parts, 4 * (double)self->rows, 0, 0};
    layer->scratch_bytes = parts * PART_CHANNELS * (int64_t)sizeof(int32_t);
    layer->compute = compute;
    return cv_add_image_stage(plan, layer);
}

const cv_layer_kind cv_quantized_mean_layer = {.op = &cv_quantized_mean_op,
                                               .layout_rule = cv_image_rule,
                                               .prepare = prepare,
                                               .checks_types = true};
