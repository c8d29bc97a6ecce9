/* Padding, as copies of blocks. A line runs along the innermost padded axis of the output, its
 * cells hold whatever lies inside that, and a plane is the lines along the next axis. */
#include "ops/pad.h"

#include "backends/cpu/layers/kind.h"

enum { BAND_ELEMENTS = 4096, USUAL_RUNS = 3 };

/* Output cells along one axis whose sources are evenly spaced. */
typedef struct {
    int64_t count, offset, step;
    bool is_fill;
} run;

typedef struct {
    cv_cpu_stage stage;
    const cv_node *node;
    cv_grid grid;
    cv_view input, output, fill; /* the input's view knows only its start and its columns */
    int64_t width, columns, element_bytes;
    int64_t lines, line_pitch, band_lines;
    run first_runs[USUAL_RUNS]; /* of every line */
    float value;                /* the fill, in the input's storage, unless a run gives it */
    cv_split split;
} pad_stage;

/* The run from `cell`, along the axis at this position of the grid. */
static run run_at(const pad_stage *self, int position, int64_t cell) {
    if (position < 0)
        return (run){.count = 1};
    const cv_pad_attrs *attrs = self->node->attrs;
    const cv_value *input = self->node->inputs[0];
    int axis = self->grid.order[position];
    int64_t size = input->shape.dims[axis], stride = input->layout.strides[axis];
    int64_t at = cell - attrs->begin[axis];
    if (at >= 0 && at < size)
        return (run){size - at, at * stride, stride, false};
    int64_t count = at < 0 ? -at : size + attrs->end[axis] - at;
    if (attrs->mode == CV_PAD_CONSTANT)
        return (run){count, .is_fill = true};
    int64_t source = cv_pad_source(attrs->mode, at, size);
    int64_t step = cv_pad_source(attrs->mode, at + 1, size) - source;
    if (attrs->mode != CV_PAD_EDGE)
        count = cv_min(count, step == 1 ? size - source : step == -1 ? source + 1 : 1);
    return (run){count, source * stride, step * stride, false};
}

static run plane_source(const pad_stage *self, int64_t plane) {
    run source = {0};
    for (int i = self->grid.first_row - 2; i >= 0; i--) {
        int64_t size = self->grid.shape.dims[self->grid.order[i]];
        run along = run_at(self, i, plane % size);
        source.offset += along.offset;
        source.is_fill |= along.is_fill;
        plane /= size;
    }
    return source;
}

static void copy(const pad_stage *self, const cv_frame *frame, cv_block from, cv_area to) {
    if (self->element_bytes == 1)
        frame->kernels->map_bytes(NULL, &from,
                                  &(cv_integer_area){to.data, to.pitch, to.rows, to.columns});
    else
        frame->kernels->copy(&from, &to);
}

/* Writes the same cells of several lines, whose first is at `to`. */
static void copy_cells(const pad_stage *self, const cv_frame *frame, cv_block from, run lines,
                       run cells, char *to) {
    int64_t pitch = self->output.row_stride, size = self->element_bytes;
    if (self->columns == 1 && pitch == 1) {
        from.row_stride = lines.step, from.column_stride = cells.step;
        copy(self, frame, from, (cv_area){(float *)to, self->line_pitch, lines.count, cells.count});
        return;
    }
    from.row_stride = cells.step;
    for (int64_t i = 0; i < lines.count; i++, to += self->line_pitch * size) {
        copy(self, frame, from, (cv_area){(float *)to, pitch, cells.count, self->columns});
        from.data = (const char *)from.data + lines.step * size;
    }
}

static void pad_lines(const pad_stage *self, const cv_frame *frame, run lines, cv_block input,
                      cv_block fill, char *to) {
    for (int64_t cell = 0, i = 0; cell < self->width; i++) {
        run cells = lines.is_fill    ? (run){self->width, .is_fill = true}
                    : i < USUAL_RUNS ? self->first_runs[i]
                                     : run_at(self, self->grid.first_row, cell);
        cv_block from = input;
        from.data = (const char *)input.data + (lines.offset + cells.offset) * self->element_bytes;
        copy_cells(self, frame, cells.is_fill ? fill : from,
                   cells.is_fill ? (run){.count = lines.count} : lines, cells,
                   to + cell * self->output.row_stride * self->element_bytes);
        cell += cells.count;
    }
}

static void compute_piece(const cv_cpu_stage *stage, const cv_frame *frame, int64_t index,
                          void *scratch) {
    (void)scratch;
    const pad_stage *self = (const pad_stage *)stage;
    cv_block input = cv_view_block(&self->input, frame, (cv_point){0});
    cv_block fill = {&self->value, 0, 0, input.storage};
    if (self->fill.buffer)
        fill = cv_view_block(&self->fill, frame, (cv_point){0});
    cv_range all = cv_split_piece(&self->split, index).rows, left;
    while (all.first < all.end) {
        int64_t plane = cv_take_matrix(&all, self->lines, &left);
        run source = plane_source(self, plane);
        char *to = cv_view_address(&self->output, frame, (cv_point){.matrix = plane * self->lines});
        while (left.first < left.end) {
            run lines = run_at(self, self->grid.first_row - 1, left.first);
            lines.count = cv_min(cv_min(lines.count, self->band_lines), cv_range_size(left));
            lines.offset += source.offset;
            lines.is_fill |= source.is_fill;
            pad_lines(self, frame, lines, input, fill,
                      to + left.first * self->line_pitch * self->element_bytes);
            left.first += lines.count;
        }
    }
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
    const cv_value *fill = cv_node_input(node, 1), *output = node->outputs[0];
    cv_type storage = node->inputs[0]->layout.buffer->storage;
    if (output->shape.rank == 0 || (storage != CV_FLOAT32 && cv_type_size(storage) != 1))
        return CONVOLT_OK;
    pad_stage self = {.node = node,
                      .grid = choose_grid(node),
                      .element_bytes = (int64_t)cv_type_size(storage),
                      .lines = 1};
    cv_tensor_set_real(&(cv_tensor){storage, .data = &self.value}, 0,
                       ((const cv_pad_attrs *)node->attrs)->value);
    cv_view_bind(&self.grid, node->inputs[0], &self.input);
    cv_view_bind(&self.grid, output, &self.output);
    if (fill)
        self.fill = (cv_view){.buffer = fill->layout.buffer, .offset = fill->layout.offset};
    if (self.grid.first_row > 0) {
        self.lines = output->shape.dims[self.grid.order[self.grid.first_row - 1]];
        self.line_pitch = output->layout.strides[self.grid.order[self.grid.first_row - 1]];
    }

    cv_point size = cv_grid_size(&self.grid);
    self.width = size.row, self.columns = size.column;
    for (int64_t cell = 0, i = 0; cell < self.width && i < USUAL_RUNS;
         cell += self.first_runs[i++].count)
        self.first_runs[i] = run_at(&self, self.grid.first_row, cell);
    self.band_lines = cv_max(1, BAND_ELEMENTS / (size.row * size.column));
    double line_cost = 10 + (double)(size.row * size.column * self.element_bytes) / 16;
    self.split = cv_split_work(plan->cpu, (cv_work){size.matrix, 1, line_cost, 0, 0});
    self.stage = (cv_cpu_stage){.pieces = cv_split_count(&self.split), .compute = compute_piece};
    return cv_add_stage(plan, &self.stage, sizeof self, "pad");
}

static cv_layout_rule layout_rule(const cv_node *node) {
    bool is_half = node->inputs[0]->type == CV_FLOAT16;
    return (cv_layout_rule){.inputs = {is_half ? CV_CHANNELS_LAST : CV_ANY_LAYOUT}};
}

const cv_layer_kind cv_pad_layer = {
    .op = &cv_pad_op, .layout_rule = layout_rule, .prepare = prepare, .checks_types = true};
