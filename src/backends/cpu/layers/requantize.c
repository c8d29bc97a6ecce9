/* Quantised nodes that compute each element by itself: Q, DQ, sums and products, and tables. */
#include "backends/cpu/layers/elementwise_stage.h"
#include "backends/cpu/layers/requantizer.h"

typedef float float_block[CV_BLOCK_ROWS][CV_BLOCK_COLUMNS];

typedef struct {
    cv_elementwise_stage base;
    cv_view inputs[2];
    const cv_table *table; /* may be NULL */
    cv_requantizing job;   /* without addresses; it has no steps if there is only the table */
} requantize_stage;

static cv_integer_area as_bytes(const cv_area *area) {
    return (cv_integer_area){area->data, area->pitch, area->rows, area->columns};
}

/* An input whose columns are not adjacent is copied to floats first. */
static cv_block adjacent_block(const cv_view *view, const cv_frame *frame, cv_point at,
                               const cv_area *result, float *room) {
    cv_block block = cv_view_block(view, frame, at);
    if (block.column_stride == 1)
        return block;
    frame->kernels->copy(&block, &(cv_area){room, result->columns, result->rows, result->columns});
    return (cv_block){room, result->columns, 1, CV_FLOAT32};
}

static void requantize_block(const cv_elementwise_stage *stage, const cv_frame *frame, cv_point at,
                             const cv_area *result, void *scratch) {
    const requantize_stage *self = (const requantize_stage *)stage;
    float_block *rooms = scratch;
    cv_requantizing job = self->job;
    job.source = adjacent_block(&self->inputs[0], frame, at, result, rooms[0][0]);
    if (self->inputs[1].buffer)
        job.operand = adjacent_block(&self->inputs[1], frame, at, result, rooms[1][0]);
    job.result = as_bytes(result);
    frame->kernels->requantize(&job);
    if (self->table)
        frame->kernels->map_bytes(self->table->entries,
                                  &(cv_block){result->data, result->pitch, 1, CV_UINT8},
                                  &job.result);
}

static void requantize(const cv_elementwise_stage *stage, const cv_frame *frame, cv_point first,
                       const cv_area *result, void *scratch) {
    int64_t rows = CV_BLOCK_ROWS * cv_max(1, CV_BLOCK_COLUMNS / result->columns);
    for (int64_t row = 0; row < result->rows; row += rows) {
        for (int64_t column = 0; column < result->columns; column += CV_BLOCK_COLUMNS) {
            cv_point at = {first.matrix, first.row + row, first.column + column};
            requantize_block(stage, frame, at,
                             &(cv_area){cv_view_address(&stage->output, frame, at), result->pitch,
                                        cv_min(rows, result->rows - row),
                                        cv_min(CV_BLOCK_COLUMNS, result->columns - column)},
                             scratch);
        }
    }
}

static void look_up(const cv_elementwise_stage *stage, const cv_frame *frame, cv_point at,
                    const cv_area *result, void *scratch) {
    (void)scratch;
    const requantize_stage *self = (const requantize_stage *)stage;
    cv_block source = cv_view_block(&self->inputs[0], frame, at);
    cv_integer_area bytes = as_bytes(result);
    frame->kernels->map_bytes(self->table->entries, &source, &bytes);
}

static cv_status prepare(cv_cpu_plan *plan, const cv_node *node) {
    cv_grid grid = cv_elementwise_grid(node);
    requantize_stage self = {.base.compute = look_up, .table = node->attrs};
    for (int i = 0; i < node->input_count; i++)
        cv_view_bind(&grid, node->inputs[i], &self.inputs[i]);
    cv_share_elementwise(plan->cpu, node, &grid, node->op == &cv_requantize_op, &self.base);
    if (node->op == &cv_look_up_op)
        return cv_add_stage(plan, &self.base.stage, sizeof self, "table");

    const cv_quantized_attrs *attrs = node->attrs;
    self.base.compute = requantize;
    self.base.stage.scratch_bytes = 2 * sizeof(float_block);
    self.table = attrs->steps.has_table ? &attrs->steps.table : NULL;
    self.job = (cv_requantizing){&attrs->steps, cv_quantized_factors_of(node),
                                 .source_zero = attrs->input.zero,
                                 .operand_zero = attrs->steps.operand.zero};
    self.job.is_bounded = cv_bounds_bytes(self.job.factors);
    return cv_add_stage(plan, &self.base.stage, sizeof self, "requantize");
}

const cv_layer_kind cv_requantize_layer = {.op = &cv_requantize_op,
                                           .layout_rule = cv_any_layout_rule,
                                           .prepare = prepare,
                                           .checks_types = true};
const cv_layer_kind cv_look_up_layer = {.op = &cv_look_up_op,
                                        .layout_rule = cv_any_layout_rule,
                                        .prepare = prepare,
                                        .checks_types = true};
