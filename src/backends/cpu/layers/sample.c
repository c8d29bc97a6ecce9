/* Grid sampling and RoiAlign. Each output pixel is a blend of whole pixels of an image. */
#include "backends/cpu/layers/image.h"
#include "ops/grid_sample.h"
#include "ops/roi_align.h"

enum { MAX_TAPS = CV_MAX_SAMPLE_TAPS, POINTS_TOGETHER = 64 };

typedef struct {
    cv_image_layer layer;
    const cv_node *node;
    cv_view points;
} sample_layer;

typedef struct {
    cv_resize_tap *taps;
    int64_t count;
} axis_taps;

/* Lists every pair of the two axes' taps, and returns how many there are. */
static int64_t pair_taps(const cv_value *image, axis_taps down, axis_taps across,
                         cv_blend_tap *taps) {
    const int64_t *strides = image->layout.strides;
    for (const cv_resize_tap *y = down.taps; y < down.taps + down.count; y++)
        for (const cv_resize_tap *x = across.taps; x < across.taps + across.count; x++)
            *taps++ = (cv_blend_tap){y->index * strides[2] + x->index * strides[3],
                                     (float)(y->weight * x->weight)};
    return down.count * across.count;
}

/* Most points are linear samples between two cells, where the border makes no difference. */
static inline axis_taps point_taps(const cv_grid_sample_attrs *attrs, float coordinate,
                                   int64_t size, cv_resize_tap *taps) {
    double p = cv_grid_sample_position(attrs, coordinate, size);
    int64_t low = p > 0 && p < (double)(size - 1) ? (int64_t)p : -1;
    if (attrs->sampling != CV_SAMPLE_LINEAR || low < 0 || p == (double)low)
        return (axis_taps){taps, cv_grid_sample_taps(attrs, coordinate, size, taps)};
    taps[0] = (cv_resize_tap){low, 1 - (p - (double)low)};
    taps[1] = (cv_resize_tap){low + 1, p - (double)low};
    return (axis_taps){taps, 2};
}

static void sample_points(const cv_image_layer *layer, const cv_frame *frame,
                          const cv_image_work *work) {
    const sample_layer *self = (const sample_layer *)layer;
    const cv_grid_sample_attrs *attrs = self->node->attrs;
    const cv_value *image = self->node->inputs[0];
    const float *point =
        cv_view_address(&self->points, frame, (cv_point){work->image, work->pixels.first, 0});
    cv_blend_tap taps[POINTS_TOGETHER * MAX_TAPS * MAX_TAPS];
    int64_t first_taps[POINTS_TOGETHER + 1] = {0}, pitch = layer->output.row_stride;
    for (int64_t pixel = work->pixels.first; pixel < work->pixels.end; pixel += POINTS_TOGETHER) {
        int64_t count = cv_min(POINTS_TOGETHER, work->pixels.end - pixel);
        for (int64_t i = 0; i < count; i++, point += self->points.row_stride) {
            cv_resize_tap rows[MAX_TAPS], columns[MAX_TAPS];
            axis_taps down = point_taps(attrs, point[1], image->shape.dims[2], rows);
            axis_taps across = point_taps(attrs, point[0], image->shape.dims[3], columns);
            first_taps[i + 1] =
                first_taps[i] + pair_taps(image, down, across, taps + first_taps[i]);
        }
        frame->kernels->blend(
            &(cv_blend){work->input,
                        taps,
                        first_taps,
                        {work->output + pixel * pitch, pitch, count, image->shape.dims[1]}});
    }
}

/* Each box is an image of the output. */
static void pool_box(const cv_image_layer *layer, const cv_frame *frame,
                     const cv_image_work *work) {
    const cv_node *node = ((const sample_layer *)layer)->node;
    const cv_value *image = node->inputs[0], *numbers = node->inputs[2];
    cv_tensor all = {.type = numbers->type, .data = cv_value_address(numbers, frame)};
    int64_t number = cv_tensor_integer(&all, work->image), width = node->outputs[0]->shape.dims[3];
    if (number < 0 || number >= image->shape.dims[0]) {
        atomic_store(frame->bad_index, true);
        return;
    }
    const float *source = (const float *)work->input + number * image->layout.strides[0];
    const float *box = (const float *)cv_value_address(node->inputs[1], frame) + 4 * work->image;
    axis_taps down = {work->scratch, 0}, across = {down.taps + image->shape.dims[2], 0};
    for (int64_t pixel = work->pixels.first; pixel < work->pixels.end; pixel++) {
        if (pixel % width == 0)
            down.count = cv_roi_align_taps(node, box, 0, pixel / width, down.taps);
        across.count = cv_roi_align_taps(node, box, 1, pixel % width, across.taps);
        cv_blend_tap *taps = (cv_blend_tap *)(across.taps + image->shape.dims[3]);
        frame->kernels->blend(&(cv_blend){
            source,
            taps,
            (int64_t[]){0, pair_taps(image, down, across, taps)},
            {work->output + pixel * layer->output.row_stride, 0, 1, image->shape.dims[1]}});
    }
}

static bool fits(const cv_node *node) {
    cv_grid grid = cv_image_grid(&node->outputs[0]->shape);
    return node->inputs[0]->shape.rank == 4 && cv_has_adjacent_channels(node->inputs[0]) &&
           node->inputs[1]->layout.buffer->storage == CV_FLOAT32 &&
           cv_image_layer_fits(node, &grid);
}

/* The layer has its input, granule, scratch and `compute`. */
static cv_status add_stage(cv_cpu_plan *plan, sample_layer self) {
    cv_image_layer *layer = &self.layer;
    cv_grid grid = cv_image_grid(&self.node->outputs[0]->shape);
    CV_TRY(cv_image_layer_start(plan, self.node, &grid, NULL, CV_NO_FINISH, layer));
    layer->kernel = "blend";
    layer->work = (cv_work){cv_ceil_div(layer->pixels, layer->granule), 1,
                            (double)layer->granule * (50 + (double)grid.shape.dims[1]), 0, 0};
    CV_TRY_ALLOC(layer = cv_region_copy(&plan->region, &self, sizeof self));
    return cv_add_image_stage(plan, layer);
}

static cv_status prepare_sampling(cv_cpu_plan *plan, const cv_node *node) {
    const cv_value *image = node->inputs[0], *points = node->inputs[1];
    sample_layer self = {{.granule = POINTS_TOGETHER, .compute = sample_points}, .node = node};
    cv_grid over_image = cv_image_grid(&image->shape);
    cv_grid over_points = cv_plain_grid(&points->shape, 1, 3);
    if (!fits(node) || !cv_view_bind(&over_points, points, &self.points) ||
        self.points.column_stride != 1)
        return CONVOLT_OK;
    cv_view_bind(&over_image, image, &self.layer.input);
    return add_stage(plan, self);
}

static cv_status prepare_boxes(cv_cpu_plan *plan, const cv_node *node) {
    const cv_roi_align_attrs *attrs = node->attrs;
    const cv_value *image = node->inputs[0];
    if (attrs->maximum || !fits(node))
        return CONVOLT_OK;
    int64_t height = image->shape.dims[2], width = image->shape.dims[3];
    cv_image_layer layer = {
        .input = {.buffer = image->layout.buffer, .offset = image->layout.offset},
        .granule = attrs->width,
        .scratch_bytes = (height + width) * (int64_t)sizeof(cv_resize_tap) +
                         height * width * (int64_t)sizeof(cv_blend_tap),
        .compute = pool_box};
    return add_stage(plan, (sample_layer){layer, .node = node});
}

static cv_layout_rule layout_rule(const cv_node *node) {
    (void)node;
    return (cv_layout_rule){.inputs = {CV_CHANNELS_LAST, CV_DENSE, CV_DENSE},
                            .output = CV_CHANNELS_LAST};
}

const cv_layer_kind cv_sample_layer = {
    .op = &cv_grid_sample_op, .layout_rule = layout_rule, .prepare = prepare_sampling};
const cv_layer_kind cv_roi_align_layer = {
    .op = &cv_roi_align_op, .layout_rule = layout_rule, .prepare = prepare_boxes};
