/* Padding, a line at a time. A line runs along the innermost padded axis of the output, and its
 * cells hold whatever lies inside that. */
#include "ops/pad.h"

#include "backends/cpu/layers/kind.h"

typedef struct {
    cv_cpu_stage stage;
    const cv_node *node;
    cv_grid grid;
    cv_view input, output, fill; /* the input's view knows only its start and its columns */
    int64_t columns;
    float value;
    cv_split split;
} pad_stage;

/* False if the line is all fill. */
static bool find_source_line(const pad_stage *self, int64_t line, int64_t *offset) {
    const cv_pad_attrs *attrs = self->node->attrs;
    const cv_value *input = self->node->inputs[0];
    *offset = 0;
    for (int i = self->grid.first_row - 1; i >= 0; i--) {
        int axis = self->grid.order[i];
        int64_t size = self->grid.shape.dims[axis];
        int64_t cell =
            cv_pad_source(attrs->mode, line % size - attrs->begin[axis], input->shape.dims[axis]);
        if (cell < 0)
            return false;
        *offset += cell * input->layout.strides[axis];
        line /= size;
    }
    return true;
}

static void copy_cells(const cv_frame *frame, cv_block from, cv_area to) {
    if (to.columns == 1 && to.pitch == 1) {
        from.column_stride = from.row_stride;
        to = (cv_area){to.data, to.rows, 1, to.rows};
    }
    frame->kernels->copy(&from, &to);
}

static void pad_line(const pad_stage *self, const cv_frame *frame, int64_t line, cv_block fill) {
    const cv_pad_attrs *attrs = self->node->attrs;
    const cv_value *input = self->node->inputs[0];
    int axis = self->grid.order[self->grid.first_row];
    int64_t size = self->grid.shape.dims[axis], stride = input->layout.strides[axis], offset = 0;
    cv_area to = {cv_view_address(&self->output, frame, (cv_point){.matrix = line}),
                  self->output.row_stride, size, self->columns};
    if (!find_source_line(self, line, &offset)) {
        copy_cells(frame, fill, to);
        return;
    }
    const float *source =
        (const float *)cv_view_address(&self->input, frame, (cv_point){0}) + offset;
    for (int64_t i = 0; i < size; i += to.rows, to.data += to.rows * to.pitch) {
        int64_t position = i - attrs->begin[axis];
        int64_t cell = cv_pad_source(attrs->mode, position, input->shape.dims[axis]);
        if (cell < 0) {
            to.rows = position < 0 ? -position : size - i;
            copy_cells(frame, fill, to);
        } else {
            to.rows = position == 0 ? input->shape.dims[axis] : 1;
            copy_cells(
                frame,
                (cv_block){source + cell * stride, stride, self->input.column_stride, CV_FLOAT32},
                to);
        }
    }
}

static void compute_piece(const cv_cpu_stage *stage, const cv_frame *frame, int64_t index,
                          void *scratch) {
    (void)scratch;
    const pad_stage *self = (const pad_stage *)stage;
    cv_block fill = {&self->value, 0, 0, CV_FLOAT32};
    if (self->fill.buffer)
        fill = cv_view_block(&self->fill, frame, (cv_point){0});
    cv_range lines = cv_split_piece(&self->split, index).rows;
    for (int64_t line = lines.first; line < lines.end; line++)
        pad_line(self, frame, line, fill);
}

/* The columns are the innermost axes that have no padding, if their elements are adjacent. */
static cv_grid choose_grid(const cv_node *node) {
    const cv_pad_attrs *attrs = node->attrs;
    cv_grid grid = cv_memory_order_grid(node->outputs[0]);
    int rank = grid.shape.rank;
    for (int first = rank - 1; first > 0; first--) {
        int axis = grid.order[first];
        cv_loops written = cv_grid_loops(&grid, node->outputs[0], first, rank);
        if (attrs->begin[axis] || attrs->end[axis] || written.depth != 1 ||
            written.strides[0] != 1 || !cv_grid_merges(&grid, node->inputs, 1, first, rank))
            break;
        grid.first_column = first;
    }
    grid.first_row = grid.first_column - 1;
    return grid;
}

static cv_status prepare(cv_cpu_plan *plan, const cv_node *node) {
    const cv_value *fill = cv_node_input(node, 1);
    if (node->inputs[0]->shape.rank == 0 || node->inputs[0]->layout.buffer->storage != CV_FLOAT32)
        return CONVOLT_OK;
    pad_stage self = {.node = node, .grid = choose_grid(node)};
    self.value = (float)((const cv_pad_attrs *)node->attrs)->value;
    cv_view_bind(&self.grid, node->inputs[0], &self.input);
    cv_view_bind(&self.grid, node->outputs[0], &self.output);
    if (fill)
        self.fill = (cv_view){.buffer = fill->layout.buffer, .offset = fill->layout.offset};

    cv_point size = cv_grid_size(&self.grid);
    self.columns = size.column;
    double line_cost = 100 + (double)(size.row * size.column) / 4;
    self.split = cv_split_work(plan->cpu, (cv_work){size.matrix, 1, line_cost, 0, 0});
    self.stage = (cv_cpu_stage){.pieces = cv_split_count(&self.split), .compute = compute_piece};
    return cv_add_stage(plan, &self.stage, sizeof self, "pad");
}

static cv_layout_rule layout_rule(const cv_node *node) {
    return (cv_layout_rule){.inputs = {cv_any_single_layout(node->inputs[0], CV_CHANNELS_LAST)}};
}

const cv_layer_kind cv_pad_layer = {
    .op = &cv_pad_op, .layout_rule = layout_rule, .prepare = prepare};
