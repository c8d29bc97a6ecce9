/* Chooses the order in which elements are visited, and shares them among threads. */
#include "backends/cpu/layers/elementwise_stage.h"

#include <string.h>

enum { FEW_ROWS = 8, FEW_ELEMENTS = 256, TURN_ELEMENTS = 2048, LONG_ROW = 64 };

/* Stores are quickest in the order of their addresses. */
static void copy_rows_in_turn(const cv_elementwise_stage *self, const cv_frame *frame,
                              cv_point first, int64_t end, int64_t columns) {
    const char *from[FEW_ROWS];
    char *to[FEW_ROWS];
    int64_t size = (int64_t)cv_type_size(self->output.buffer->storage);
    for (int64_t i = 0; i < self->interleaved; i++, first.matrix++) {
        from[i] = cv_view_address(self->copied, frame, first);
        to[i] = cv_view_address(&self->output, frame, first);
    }
    for (int64_t row = 0; row < end - first.row; row++)
        for (int64_t i = 0; i < self->interleaved; i++)
            memcpy(to[i] + row * self->output.row_stride * size,
                   from[i] + row * self->copied->row_stride * size, (size_t)(columns * size));
}

/* Matrices whose rows lie between one another's take turns, so that memory is written in order. */
static void compute_rows(const cv_elementwise_stage *self, const cv_frame *frame, cv_point first,
                         int64_t end, int64_t columns, void *scratch) {
    if (self->copied && self->interleaved > 1 && columns >= LONG_ROW) {
        copy_rows_in_turn(self, frame, first, end, columns);
        return;
    }
    int64_t most = self->interleaved > 1 ? self->turn_rows : end;
    bool copies_floats = self->copied && self->copied->buffer->storage == CV_FLOAT32;
    for (int64_t row = first.row; row < end; row += most) {
        for (int64_t i = 0; i < self->interleaved; i++) {
            cv_point at = {first.matrix + i, row, first.column};
            cv_area result = {cv_view_address(&self->output, frame, at), self->output.row_stride,
                              cv_min(most, end - row), columns};
            if (copies_floats) {
                cv_block source = cv_view_block(self->copied, frame, at);
                frame->kernels->copy(&source, &result);
            } else {
                self->compute(self, frame, at, &result, scratch);
            }
        }
    }
}

static void compute_piece(const cv_cpu_stage *stage, const cv_frame *frame, int64_t index,
                          void *scratch) {
    const cv_elementwise_stage *self = (const cv_elementwise_stage *)stage;
    cv_piece piece = cv_split_piece(&self->split, index);
    int64_t column = piece.parts.first * CV_BLOCK_COLUMNS;
    int64_t columns = cv_min(piece.parts.end * CV_BLOCK_COLUMNS, self->size.column) - column;
    while (piece.rows.first < piece.rows.end) {
        cv_range sets;
        int64_t matrix =
            self->interleaved *
            cv_take_matrix(&piece.rows, cv_ceil_div(self->size.row, CV_BLOCK_ROWS), &sets);
        compute_rows(self, frame, (cv_point){matrix, sets.first * CV_BLOCK_ROWS, column},
                     cv_min(sets.end * CV_BLOCK_ROWS, self->size.row), columns, scratch);
    }
}

/* Whether some input has adjacent elements along these axes, and not along the columns. */
static bool transposes(const cv_node *node, const cv_grid *grid, int first, int end) {
    for (int i = 0; i < node->input_count; i++) {
        cv_loops columns =
            cv_grid_loops(grid, node->inputs[i], grid->first_column, grid->shape.rank);
        if (columns.strides[0] > 1 &&
            cv_grid_loops(grid, node->inputs[i], first, end).strides[0] == 1)
            return true;
    }
    return false;
}

/* The rows are a run that is worth transposing, or else the innermost that is long enough. */
static void choose_rows(const cv_node *node, cv_grid *grid) {
    int best_first = grid->first_column, best_end = best_first;
    for (int end = grid->first_column, first = 0; end > 0; end = first) {
        first = cv_node_run_start(node, grid, end);
        int64_t best_rows = cv_grid_span(grid, best_first, best_end);
        int64_t rows = cv_grid_span(grid, first, end);
        bool transposed =
            rows * cv_grid_size(grid).column >= FEW_ELEMENTS && transposes(node, grid, first, end);
        if (transposed || (best_rows < FEW_ROWS && rows > best_rows))
            best_first = first, best_end = end;
        if (transposed)
            break;
    }
    cv_grid_choose_rows(grid, best_first, best_end);
}

cv_grid cv_elementwise_grid(const cv_node *node) {
    cv_grid grid = cv_memory_order_grid(node->outputs[0]);
    int rank = grid.shape.rank, first = cv_node_run_start(node, &grid, rank);
    if (cv_grid_loops(&grid, node->outputs[0], first, rank).strides[0] == 1)
        grid.first_column = first;
    choose_rows(node, &grid);
    return grid;
}

void cv_share_elementwise(const cv_cpu *cpu, const cv_node *node, const cv_grid *grid, int steps,
                          cv_elementwise_stage *self) {
    self->size = cv_grid_size(grid);
    cv_view_bind(grid, node->outputs[0], &self->output);
    const cv_loops *outer = &self->output.matrices;
    bool interleaves = outer->depth > 0 && outer->counts[outer->depth - 1] < FEW_ROWS &&
                       outer->strides[outer->depth - 1] < self->output.row_stride;
    self->interleaved = interleaves ? outer->counts[outer->depth - 1] : 1;
    self->turn_rows = cv_round_up(cv_ceil_div(TURN_ELEMENTS, self->size.column), CV_BLOCK_ROWS);
    int64_t vectors = self->interleaved * cv_min(self->size.row, CV_BLOCK_ROWS) *
                      cv_ceil_div(cv_min(self->size.column, CV_BLOCK_COLUMNS), cpu->kernels->lanes);
    self->split = cv_split_work(cpu, (cv_work){self->size.matrix / self->interleaved *
                                                   cv_ceil_div(self->size.row, CV_BLOCK_ROWS),
                                               cv_ceil_div(self->size.column, CV_BLOCK_COLUMNS),
                                               (double)vectors * (2 + 2 * steps), 100, 0});
    self->stage = (cv_cpu_stage){.pieces = cv_split_count(&self->split), .compute = compute_piece};
}
