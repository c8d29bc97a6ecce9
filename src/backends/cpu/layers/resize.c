/* In a channels-last image, input lines are resized along their width into a ring, and each output
 * line is a blend of some of those. */
#include "backends/cpu/layers/resize.h"

#include "ops/resize.h"

enum { FEW_CHANNELS = 4, WIDE_PIXEL = 48 };

typedef struct {
    cv_cpu_stage stage;
    cv_resizing job;
    int64_t channels, line_stride, ring_lines;
    cv_split split;
} resize_stage;

typedef struct {
    float *lines;
    cv_blend_tap *taps;
    int64_t *held; /* the input line in each place */
} ring;

static int64_t line_floats(const resize_stage *self) {
    return cv_round_up(self->job.width * self->channels, CV_DATA_ALIGNMENT);
}

static void resize_width(const resize_stage *self, const cv_frame *frame, const float *line,
                         float *to, int64_t pitch) {
    frame->kernels->blend(&(cv_blend){line,
                                      self->job.horizontal.taps,
                                      self->job.horizontal.first_taps,
                                      {to, pitch, self->job.width, self->channels}});
}

static void resize_line(const resize_stage *self, const cv_frame *frame, const float *image,
                        int64_t y, const ring *cache, float *to) {
    const cv_blend_tap *taps = self->job.vertical.taps + self->job.vertical.first_taps[y];
    int64_t count = self->job.vertical.first_taps[y + 1] - self->job.vertical.first_taps[y];
    int64_t pitch = self->job.output.row_stride;
    /* Narrow pixels are slow to place, so a line of them is made once even if it is only repeated.
     */
    if (count == 1 && (self->channels >= WIDE_PIXEL || pitch != self->channels)) {
        resize_width(self, frame, image + taps->offset * self->line_stride, to, pitch);
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        int64_t line = taps[i].offset, place = line % self->ring_lines;
        cache->taps[i] = (cv_blend_tap){place * line_floats(self), taps[i].weight};
        if (cache->held[place] != line)
            resize_width(self, frame, image + line * self->line_stride,
                         cache->lines + cache->taps[i].offset, self->channels);
        cache->held[place] = line;
    }
    int64_t runs = pitch == self->channels ? 1 : self->job.width,
            length = self->job.width * self->channels / runs;
    for (int64_t run = 0; run < runs; run++)
        frame->kernels->blend(&(cv_blend){cache->lines + run * length,
                                          cache->taps,
                                          (int64_t[]){0, count},
                                          {to + run * pitch, 0, 1, length}});
}

static void compute_piece(const cv_cpu_stage *stage, const cv_frame *frame, int64_t index,
                          void *scratch) {
    const resize_stage *self = (const resize_stage *)stage;
    ring cache = {.lines = scratch};
    cache.taps = (cv_blend_tap *)(cache.lines + self->ring_lines * line_floats(self));
    cache.held = (int64_t *)(cache.taps + self->ring_lines);
    cv_range all = cv_split_piece(&self->split, index).rows, lines;
    while (all.first < all.end) {
        cv_point at = {.matrix = cv_take_matrix(&all, self->job.height, &lines)};
        const float *image = cv_view_address(&self->job.input, frame, at);
        float *output = cv_view_address(&self->job.output, frame, at);
        for (int64_t i = 0; i < self->ring_lines; i++)
            cache.held[i] = -1;
        for (int64_t y = lines.first; y < lines.end; y++) {
            at.row = y * self->job.width;
            cv_area area = {output + at.row * self->job.output.row_stride,
                            self->job.output.row_stride, self->job.width, self->channels};
            resize_line(self, frame, image, y, &cache, area.data);
            cv_formula_apply(&self->job.epilogue, frame, at, 1, NULL, &area);
        }
    }
}

static cv_status list_taps(cv_region *region, const cv_node *node, int axis, int64_t stride,
                           cv_tap_table *table) {
    const cv_resize_attrs *attrs = node->attrs;
    size_t cells = (size_t)attrs->axes[axis].size, limit = (size_t)cv_resize_tap_limit(attrs, axis);
    cv_resize_tap *found = cv_region_alloc(region, limit, sizeof *found);
    CV_TRY_ALLOC(found);
    table->taps = cv_region_alloc(region, cells, limit * sizeof *table->taps);
    table->first_taps = cv_region_alloc(region, cells + 1, sizeof *table->first_taps);
    CV_TRY_ALLOC(table->taps && table->first_taps);
    for (size_t cell = 0; cell < cells; cell++) {
        int64_t first = table->first_taps[cell];
        int64_t count = cv_resize_taps(attrs, axis, node->inputs[0]->shape.dims[2 + axis],
                                       (int64_t)cell, found);
        for (int64_t i = 0; i < count; i++)
            table->taps[first + i] =
                (cv_blend_tap){found[i].index * stride, (float)found[i].weight};
        table->first_taps[cell + 1] = first + count;
    }
    return CONVOLT_OK;
}

static bool is_planar(const cv_node *node) {
    return node->outputs[0]->is_output || node->outputs[0]->shape.dims[1] < FEW_CHANNELS;
}

static cv_grid grid_for(const cv_shape *shape, bool planar) {
    return planar ? cv_plain_grid(shape, 2, 3) : cv_image_grid(shape);
}

static cv_status add_pixel_stage(cv_cpu_plan *plan, const cv_node *node, const cv_resizing *job) {
    const cv_value *input = node->inputs[0];
    resize_stage self = {.job = *job,
                         .channels = input->shape.dims[1],
                         .line_stride = input->layout.strides[2],
                         .ring_lines = cv_resize_tap_limit(node->attrs, 0)};
    double line_cost = (double)line_floats(&self) / 2;
    self.split = cv_split_work(
        plan->cpu, (cv_work){input->shape.dims[0] * job->height, 1, line_cost, 0, line_cost});
    int64_t place_bytes = line_floats(&self) * (int64_t)sizeof(float) +
                          (int64_t)(sizeof(cv_blend_tap) + sizeof(int64_t));
    self.stage = (cv_cpu_stage){.pieces = cv_split_count(&self.split),
                                .scratch_bytes = self.ring_lines * place_bytes,
                                .compute = compute_piece};
    return cv_add_stage(plan, &self.stage, sizeof self, "blend");
}

static cv_status prepare(cv_cpu_plan *plan, const cv_node *node) {
    const cv_value *input = node->inputs[0];
    const cv_shape *shape = &node->outputs[0]->shape;
    bool planar = is_planar(node);
    cv_resizing job = {.height = shape->dims[2], .width = shape->dims[3]};
    cv_grid grid = grid_for(shape, planar), over_input = grid_for(&input->shape, planar);
    cv_view_bind(&over_input, input, &job.input);
    if (job.input.buffer->storage != CV_FLOAT32 || (!planar && job.input.column_stride != 1) ||
        !cv_view_bind(&grid, node->outputs[0], &job.output) ||
        !cv_view_is_adjacent_floats(&job.output) || !cv_formula_fits(node, &node->epilogue, &grid))
        return CONVOLT_OK;
    CV_TRY(list_taps(&plan->region, node, 0, 1, &job.vertical));
    CV_TRY(
        list_taps(&plan->region, node, 1, planar ? 1 : input->layout.strides[3], &job.horizontal));
    CV_TRY(cv_formula_create(plan, node, &node->epilogue, &grid, CV_NO_FINISH, &job.epilogue));
    return (planar ? cv_add_plane_resizing : add_pixel_stage)(plan, node, &job);
}

static cv_layout_rule layout_rule(const cv_node *node) {
    if (is_planar(node))
        return (cv_layout_rule){.inputs = {cv_any_single_layout(node->inputs[0], CV_DENSE)},
                                .output = CV_DENSE};
    return cv_image_rule(node);
}

const cv_layer_kind cv_resize_layer = {.op = &cv_resize_op,
                                       .layout_rule = layout_rule,
                                       .accepts_fusion = cv_has_image_epilogue,
                                       .prepare = prepare};
