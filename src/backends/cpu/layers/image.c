#include "backends/cpu/layers/image.h"

#include "ops/conv.h"
#include "ops/pool.h"

enum { MAX_FETCHED_SHARE = 37 }; /* of the L2 cache, in percent */

typedef struct {
    cv_cpu_stage stage;
    const cv_image_layer *layer;
    cv_split split;
} image_stage;

void cv_describe_axes(const cv_node *node, cv_axis *axes) {
    const cv_window *window = node->op == &cv_pool_op
                                  ? &((const cv_pool_attrs *)node->attrs)->window
                                  : &((const cv_conv_attrs *)node->attrs)->window;
    cv_geometry geometry = cv_window_geometry(window, node);
    const cv_value *input = node->inputs[0];
    for (int i = 0; i < CV_MAX_SPATIAL; i++) {
        int axis = input->shape.rank - CV_MAX_SPATIAL + i;
        axes[i] = (cv_axis){geometry.in[i],
                            geometry.out[i],
                            geometry.window.kernel[i],
                            geometry.window.stride[i],
                            geometry.window.dilation[i],
                            geometry.window.pad_begin[i],
                            axis >= 2 && geometry.in[i] > 1 ? input->layout.strides[axis] : 0};
    }
}

bool cv_are_pointwise(const cv_axis *axes) {
    for (int i = 0; i < CV_MAX_SPATIAL; i++)
        if (axes[i].kernel != 1 || axes[i].stride != 1 || axes[i].pad != 0 ||
            axes[i].inputs != axes[i].outputs)
            return false;
    return true;
}

bool cv_has_adjacent_channels(const cv_value *image) {
    return (image->layout.buffer->storage == CV_FLOAT32 || image->type == CV_UINT8) &&
           (image->shape.dims[1] == 1 || image->layout.strides[1] == 1);
}

bool cv_image_layer_fits(const cv_node *node, const cv_grid *grid) {
    cv_view output, operand;
    const cv_value *other = cv_is_quantized_product(node) ? cv_quantized_operand(node) : NULL;
    return cv_view_bind(grid, node->outputs[0], &output) && output.column_stride == 1 &&
           output.buffer->storage != CV_FLOAT16 &&
           (!other || (cv_view_bind(grid, other, &operand) && operand.column_stride == 1)) &&
           cv_formula_fits(node, &node->epilogue, grid);
}

cv_status cv_image_layer_start(cv_cpu_plan *plan, const cv_node *node, const cv_grid *grid,
                               const cv_value *bias, cv_finishing finishing,
                               cv_image_layer *layer) {
    cv_point size = cv_grid_size(grid);
    layer->images = size.matrix;
    layer->pixels = size.row;
    cv_view_bind(grid, node->outputs[0], &layer->output);
    layer->writes_bytes = cv_type_size(node->outputs[0]->type) == 1;
    CV_TRY(cv_pack_vector(plan, bias, &layer->bias));
    if (bias && finishing == CV_FINISH_WITH_BIAS)
        finishing = CV_FINISH;
    return cv_formula_create(plan, node, &node->epilogue, grid, finishing, &layer->epilogue);
}

cv_finish cv_image_finish(const cv_image_layer *layer, const cv_frame *frame, cv_point at,
                          int64_t row_step) {
    cv_finish finish = cv_formula_finish(&layer->epilogue, frame, at, row_step);
    const float *bias = cv_panels_data(&layer->bias, frame);
    if (bias)
        finish.bias = bias + at.column;
    return finish;
}

void cv_compute_pixels(const cv_image_layer *layer, const cv_frame *frame, int64_t image,
                       cv_range pixels, cv_range parts, void *scratch) {
    cv_point origin = {.matrix = image};
    layer->compute(layer, frame,
                   &(cv_image_work){image, pixels, parts,
                                    cv_view_address(&layer->input, frame, origin),
                                    cv_view_address(&layer->output, frame, origin), scratch});
}

static void compute_piece(const cv_cpu_stage *stage, const cv_frame *frame, int64_t index,
                          void *scratch) {
    const image_stage *self = (const image_stage *)stage;
    const cv_image_layer *layer = self->layer;
    cv_piece piece = cv_split_piece(&self->split, index);
    while (piece.rows.first < piece.rows.end) {
        cv_range granules;
        int64_t image = cv_take_matrix(&piece.rows, layer->work.rows, &granules);
        cv_range pixels = {granules.first * layer->granule,
                           cv_min(granules.end * layer->granule, layer->pixels)};
        cv_compute_pixels(layer, frame, image, pixels, piece.parts, scratch);
    }
}

static cv_status list_first_weights(cv_cpu_plan *plan, image_stage *self) {
    const cv_panels *weights = self->layer->weights;
    int threads = cv_thread_pool_size(plan->cpu->pool);
    cv_upcoming *first = cv_region_alloc(&plan->region, (size_t)threads, sizeof *first);
    CV_TRY_ALLOC(self->stage.first_weights = first);
    for (int i = 0; i < threads; i++) {
        cv_range pieces = cv_range_share((cv_range){0, self->stage.pieces}, threads, i);
        first[i].data = weights->constant;
        if (pieces.first == pieces.end)
            continue;
        cv_panel panel =
            cv_panel_at(weights, cv_split_piece(&self->split, pieces.first).parts.first);
        int64_t bytes = panel.width * weights->depth * (int64_t)sizeof(float);
        first[i] = (cv_upcoming){weights->constant + panel.offset,
                                 cv_min(bytes, cv_cache_share(plan->cpu, MAX_FETCHED_SHARE))};
    }
    return CONVOLT_OK;
}

cv_status cv_add_image_stage(cv_cpu_plan *plan, const cv_image_layer *layer) {
    cv_work work = layer->work;
    work.rows *= layer->images;
    image_stage self = {.layer = layer, .split = cv_split_work(plan->cpu, work)};
    self.stage = (cv_cpu_stage){.pieces = cv_split_count(&self.split),
                                .scratch_bytes = layer->scratch_bytes,
                                .compute = compute_piece};
    if (layer->weights && layer->weights->constant)
        CV_TRY(list_first_weights(plan, &self));
    return cv_add_stage(plan, &self.stage, sizeof self, layer->kernel);
}
