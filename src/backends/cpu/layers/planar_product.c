/* A pointwise convolution from planes to planes. It is the usual product transposed: the filters
 * are the rows, and the lanes run along a strip of pixels, so nothing changes its layout. */
#include <string.h>

#include "backends/cpu/layers/planar_ends.h"

typedef struct {
    cv_cpu_stage stage;
    cv_view input, output;
    cv_panels filters,
        biases; /* the first in their own order; each bias is repeated across a strip */
    cv_formula epilogue;
    cv_point size;
    int64_t channels, strip_pixels;
    cv_split split;
} product_stage;

static void compute_strip(const product_stage *self, const cv_frame *frame, cv_point at,
                          float *panel) {
    int64_t pixels = cv_min(self->strip_pixels, self->size.column - at.column);
    cv_area strip = {panel, cv_round_up(pixels, frame->kernels->lanes), self->channels, pixels};
    if (strip.pitch > pixels)
        memset(panel, 0, (size_t)(strip.rows * strip.pitch) * sizeof(float));
    cv_block planes = cv_view_block(&self->input, frame, at);
    frame->kernels->copy(&planes, &strip);
    cv_area result = {cv_view_address(&self->output, frame, at), self->output.row_stride,
                      self->size.row, pixels};
    frame->kernels->multiply(&(cv_product){
        .a = self->filters.constant,
        .a_pitch = self->channels,
        .run_offsets = cv_one_run,
        .run_count = 1,
        .run_length = self->channels,
        .panel = panel,
        .result = result,
        .finish = {.residual = self->biases.constant, .residual_pitch = self->strip_pixels}});
    cv_formula_apply(&self->epilogue, frame, at, 1, NULL, &result);
}

static void compute_piece(const cv_cpu_stage *stage, const cv_frame *frame, int64_t index,
                          void *scratch) {
    const product_stage *self = (const product_stage *)stage;
    int64_t strips = cv_ceil_div(self->size.column, self->strip_pixels);
    cv_range all = cv_split_piece(&self->split, index).rows;
    for (int64_t i = all.first; i < all.end; i++)
        compute_strip(self, frame, (cv_point){i / strips, 0, i % strips * self->strip_pixels},
                      scratch);
}

static cv_status pack(cv_cpu_plan *plan, const cv_node *node, product_stage *self) {
    int64_t count = self->size.row * self->channels;
    cv_weight_layout layout = {
        .columns = count, .column_stride = 1, .channels = 1, .panel_vectors = count};
    CV_TRY(cv_pack_weights(plan, node->inputs[1], &layout, &self->filters));
    layout = (cv_weight_layout){.columns = self->strip_pixels,
                                .channels = self->size.row,
                                .channel_stride = 1,
                                .panel_vectors = self->strip_pixels};
    return cv_node_input(node, 2) ? cv_pack_weights(plan, node->inputs[2], &layout, &self->biases)
                                  : CONVOLT_OK;
}

cv_status cv_prepare_planar_product(cv_cpu_plan *plan, const cv_node *node) {
    const cv_kernels *kernels = plan->cpu->kernels;
    cv_grid grid = cv_plain_grid(&node->outputs[0]->shape, 1, 2),
            over_input = cv_plain_grid(&node->inputs[0]->shape, 1, 2);
    product_stage self = {.size = cv_grid_size(&grid),
                          .channels = over_input.shape.dims[1],
                          .strip_pixels = (int64_t)kernels->panel_vectors * kernels->lanes};
    cv_view_bind(&over_input, node->inputs[0], &self.input);
    cv_view_bind(&grid, node->outputs[0], &self.output);
    CV_TRY(pack(plan, node, &self));
    CV_TRY(cv_formula_create(plan, node, &node->epilogue, &grid, CV_NO_FINISH, &self.epilogue));
    int64_t strips = self.size.matrix * cv_ceil_div(self.size.column, self.strip_pixels);
    double cost = (double)(kernels->panel_vectors * (self.size.row + 4) * (self.channels + 4)) / 2;
    self.split = cv_split_work(plan->cpu, (cv_work){strips, 1, cost, 0, 0});
    self.stage =
        (cv_cpu_stage){.pieces = cv_split_count(&self.split),
                       .scratch_bytes = self.channels * self.strip_pixels * (int64_t)sizeof(float),
                       .compute = compute_piece};
    return cv_add_stage(plan, &self.stage, sizeof self, "direct on planes");
}
