/* Grid sampling of images. Each point is a blend of whole pixels. */
#include "backends/cpu/layers/image.h"
#include "ops/grid_sample.h"

enum { MAX_TAPS = CV_MAX_SAMPLE_TAPS, POINTS_TOGETHER = 64 };

typedef struct {
    cv_image_layer layer;
    const cv_node *node;
    cv_view points;
} sample_layer;

/* Returns how many taps there are. */
static int64_t list_taps(const cv_node *node, const float *point, cv_blend_tap *taps) {
    const cv_value *image = node->inputs[0];
    cv_resize_tap across[MAX_TAPS], down[MAX_TAPS];
    int64_t columns = cv_grid_sample_taps(node->attrs, point[0], image->shape.dims[3], across);
    int64_t rows = cv_grid_sample_taps(node->attrs, point[1], image->shape.dims[2], down);
    const int64_t *strides = image->layout.strides;
    for (int64_t y = 0; y < rows; y++)
        for (int64_t x = 0; x < columns; x++)
            *taps++ = (cv_blend_tap){down[y].index * strides[2] + across[x].index * strides[3],
                                     (float)(down[y].weight * across[x].weight)};
    return rows * columns;
}

static void compute(const cv_image_layer *layer, const cv_frame *frame, const cv_image_work *work) {
    static const float zero = 0;
    const sample_layer *self = (const sample_layer *)layer;
    const float *points = cv_view_address(&self->points, frame, (cv_point){.matrix = work->image});
    for (int64_t pixel = work->pixels.first; pixel < work->pixels.end; pixel++) {
        cv_blend_tap taps[MAX_TAPS * MAX_TAPS];
        int64_t count = list_taps(self->node, points + pixel * self->points.row_stride, taps);
        cv_area result = {work->output + pixel * layer->output.row_stride, 0, 1,
                          self->node->outputs[0]->shape.dims[1]};
        if (count > 0)
            frame->kernels->blend(&(cv_blend){work->input, taps, (int64_t[]){0, count}, result});
        else
            frame->kernels->copy(&(cv_block){&zero, 0, 0, CV_FLOAT32}, &result);
    }
}

static cv_status prepare(cv_cpu_plan *plan, const cv_node *node) {
    const cv_value *image = node->inputs[0], *points = node->inputs[1];
    if (image->shape.rank != 4 || !cv_has_adjacent_channels(image))
        return CONVOLT_OK;
    sample_layer *self = cv_region_alloc(&plan->region, 1, sizeof *self);
    CV_TRY_ALLOC(self);
    cv_grid grid = cv_image_grid(&node->outputs[0]->shape),
            over_image = cv_image_grid(&image->shape);
    cv_grid over_points = cv_plain_grid(&points->shape, 1, 3);
    if (!cv_view_bind(&over_points, points, &self->points) ||
        !cv_view_is_adjacent_floats(&self->points) || !cv_image_layer_fits(node, &grid))
        return CONVOLT_OK;
    self->node = node;
    cv_image_layer *layer = &self->layer;
    cv_view_bind(&over_image, image, &layer->input);
    CV_TRY(cv_image_layer_start(plan, node, &grid, NULL, CV_NO_FINISH, layer));
    layer->kernel = "blend";
    layer->granule = POINTS_TOGETHER;
    layer->work = (cv_work){cv_ceil_div(layer->pixels, POINTS_TOGETHER), 1,
                            POINTS_TOGETHER * (200 + (double)image->shape.dims[1]), 0, 0};
    layer->compute = compute;
    return cv_add_image_stage(plan, layer);
}

static cv_layout_rule layout_rule(const cv_node *node) {
    (void)node;
    return (cv_layout_rule){.inputs = {CV_CHANNELS_LAST, CV_DENSE}, .output = CV_CHANNELS_LAST};
}

const cv_layer_kind cv_sample_layer = {&cv_grid_sample_op, layout_rule, NULL, prepare};
