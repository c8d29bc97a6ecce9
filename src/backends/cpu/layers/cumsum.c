/* Running sums of a dense value. */
#include "ops/cumsum.h"

#include "backends/cpu/layers/layers.h"
#include "ops/axes.h"

typedef struct {
    cv_cpu_stage stage;
    const cv_node *node;
    cv_running_sums sums; /* for one matrix, without addresses */
    cv_split split;
} cumsum_stage;

static void compute_piece(const cv_cpu_stage *stage, const cv_frame *frame, int64_t index,
                          void *scratch) {
    (void)scratch;
    const cumsum_stage *self = (const cumsum_stage *)stage;
    cv_running_sums sums = self->sums;
    const char *input = cv_value_address(self->node->inputs[0], frame);
    char *output = cv_value_address(self->node->outputs[0], frame);
    int64_t row_bytes = sums.columns * (int64_t)cv_type_size(sums.storage);
    cv_range matrices = cv_split_piece(&self->split, index).rows;
    for (int64_t i = matrices.first; i < matrices.end; i++) {
        int64_t first_row = sums.pitch < 0 ? (i + 1) * sums.rows - 1 : i * sums.rows;
        sums.input = input + first_row * row_bytes;
        sums.result = output + first_row * row_bytes;
        frame->kernels->accumulate(&sums);
    }
}

static cv_status prepare(cv_cpu_plan *plan, const cv_node *node) {
    const cv_cumsum_attrs *attrs = node->attrs;
    const cv_shape *shape = &node->inputs[0]->shape;
    cv_type storage = node->inputs[0]->layout.buffer->storage;
    if ((storage != CV_FLOAT32 && storage != CV_INT32 && storage != CV_INT64) ||
        storage != node->outputs[0]->layout.buffer->storage)
        return CONVOLT_OK;
    int axis = (int)attrs->axis;
    int64_t rows = shape->dims[axis], columns = cv_shape_span(shape, axis + 1, shape->rank);
    cumsum_stage self = {.node = node,
                         .sums = {storage, NULL, NULL, rows, columns,
                                  attrs->reverse ? -columns : columns, attrs->exclusive}};
    double cost = (double)rows * (2 + (double)columns / 4);
    self.split = cv_split_work(plan->cpu, (cv_work){cv_shape_span(shape, 0, axis), 1, cost, 0, 0});
    self.stage = (cv_cpu_stage){.pieces = cv_split_count(&self.split), .compute = compute_piece};
    return cv_add_stage(plan, &self.stage, sizeof self, "running sums");
}

const cv_layer_kind cv_cumsum_layer = {
    .op = &cv_cumsum_op, .layout_rule = cv_dense_rule, .prepare = prepare, .checks_types = true};
