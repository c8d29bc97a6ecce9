/* Running sums, down the rows of matrices. */
#include "ops/cumsum.h"

#include "backends/cpu/layers/kind.h"

typedef struct {
    cv_cpu_stage stage;
    cv_view input, output;
    cv_point size;
    cv_cumsum_attrs attrs;
    cv_split split;
} cumsum_stage;

static void compute_piece(const cv_cpu_stage *stage, const cv_frame *frame, int64_t index,
                          void *scratch) {
    (void)scratch;
    const cumsum_stage *self = (const cumsum_stage *)stage;
    int64_t direction = self->attrs.reverse ? -1 : 1;
    cv_running_sums sums = {.storage = self->input.buffer->storage,
                            .rows = self->size.row,
                            .columns = self->size.column,
                            .input_pitch = direction * self->input.row_stride,
                            .result_pitch = direction * self->output.row_stride,
                            .exclusive = self->attrs.exclusive};
    cv_range matrices = cv_split_piece(&self->split, index).rows;
    for (int64_t i = matrices.first; i < matrices.end; i++) {
        cv_point first = {i, self->attrs.reverse ? sums.rows - 1 : 0, 0};
        sums.input = cv_view_address(&self->input, frame, first);
        sums.result = cv_view_address(&self->output, frame, first);
        frame->kernels->accumulate(&sums);
    }
}

/* The columns are what lies inside the axis in memory, as far as it has no gaps. */
static cv_grid choose_grid(const cv_node *node, int axis) {
    cv_grid grid = cv_memory_order_grid(node->outputs[0]);
    int position = 0, rank = grid.shape.rank;
    while (grid.order[position] != axis)
        position++;
    int first = (int)cv_max(position + 1, cv_node_run_start(node, &grid, rank));
    if (cv_grid_loops(&grid, node->inputs[0], first, rank).strides[0] == 1 &&
        cv_grid_loops(&grid, node->outputs[0], first, rank).strides[0] == 1)
        grid.first_column = first;
    cv_grid_choose_rows(&grid, position, position + 1);
    return grid;
}

static cv_status prepare(cv_cpu_plan *plan, const cv_node *node) {
    cumsum_stage self = {.attrs = *(const cv_cumsum_attrs *)node->attrs};
    cv_grid grid = choose_grid(node, (int)self.attrs.axis);
    cv_type storage = node->inputs[0]->layout.buffer->storage;
    if ((storage != CV_FLOAT32 && storage != CV_INT32 && storage != CV_INT64) ||
        storage != node->outputs[0]->layout.buffer->storage ||
        !cv_view_bind(&grid, node->inputs[0], &self.input) ||
        !cv_view_bind(&grid, node->outputs[0], &self.output))
        return CONVOLT_OK;
    self.size = cv_grid_size(&grid);
    double cost = (double)self.size.row * (2 + (double)self.size.column / 4);
    self.split = cv_split_work(plan->cpu, (cv_work){self.size.matrix, 1, cost, 0, 0});
    self.stage = (cv_cpu_stage){.pieces = cv_split_count(&self.split), .compute = compute_piece};
    return cv_add_stage(plan, &self.stage, sizeof self, "running sums");
}

static cv_layout_rule layout_rule(const cv_node *node) {
    const cv_value *input = node->inputs[0];
    return input->type == CV_FLOAT32 && input->shape.rank > 3 ? cv_either_arrangement_rule(node)
                                                              : cv_dense_rule(node);
}

const cv_layer_kind cv_cumsum_layer = {
    .op = &cv_cumsum_op, .layout_rule = layout_rule, .prepare = prepare, .checks_types = true};
