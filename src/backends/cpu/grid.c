#include "backends/cpu/grid.h"

#include <stdlib.h>

#include "backends/reference/plain.h"

cv_grid cv_plain_grid(const cv_shape *shape, int first_row, int first_column) {
    cv_grid grid = {.shape = *shape, .first_row = first_row, .first_column = first_column};
    for (int i = 0; i < shape->rank; i++)
        grid.order[i] = i;
    return grid;
}

cv_grid cv_image_grid(const cv_shape *shape) {
    cv_grid grid = cv_plain_grid(shape, 1, shape->rank - 1);
    for (int i = 1; i < shape->rank; i++)
        grid.order[i] = i + 1 < shape->rank ? i + 1 : 1;
    return grid;
}

/* Axes of one element, and those that repeat, count as outermost. */
static int64_t reach(const cv_value *value, int axis) {
    int64_t stride = llabs(value->layout.strides[axis]);
    return value->shape.dims[axis] == 1 || stride == 0 ? INT64_MAX : stride;
}

cv_grid cv_memory_order_grid(const cv_value *value) {
    cv_grid grid = cv_plain_grid(&value->shape, value->shape.rank, value->shape.rank);
    for (int axis = 1; axis < value->shape.rank; axis++) {
        int i = axis;
        for (; i > 0 && reach(value, grid.order[i - 1]) < reach(value, axis); i--)
            grid.order[i] = grid.order[i - 1];
        grid.order[i] = axis;
    }
    return grid;
}

void cv_grid_choose_rows(cv_grid *grid, int first, int end) {
    cv_grid before = *grid;
    grid->first_row = grid->first_column - (end - first);
    for (int i = first; i < grid->first_column; i++)
        grid->order[i < end ? grid->first_row + i - first : i - (end - first)] = before.order[i];
}

int64_t cv_grid_span(const cv_grid *grid, int first, int end) {
    int64_t span = 1;
    for (int i = first; i < end; i++)
        span *= grid->shape.dims[grid->order[i]];
    return span;
}

cv_point cv_grid_size(const cv_grid *grid) {
    return (cv_point){cv_grid_span(grid, 0, grid->first_row),
                      cv_grid_span(grid, grid->first_row, grid->first_column),
                      cv_grid_span(grid, grid->first_column, grid->shape.rank)};
}

void cv_loops_add(cv_loops *loops, int64_t count, int64_t stride) {
    if (count == 1)
        return;
    if (loops->depth == 0 || loops->strides[loops->depth - 1] != stride * count)
        loops->counts[loops->depth++] = 1;
    loops->counts[loops->depth - 1] *= count;
    loops->strides[loops->depth - 1] = stride;
}

int64_t cv_loops_count(const cv_loops *loops) {
    int64_t count = 1;
    for (int i = 0; i < loops->depth; i++)
        count *= loops->counts[i];
    return count;
}

int64_t cv_loops_offset(const cv_loops *loops, int64_t index) {
    int64_t offset = 0;
    for (int64_t i = loops->depth - 1; i > 0; i--) {
        offset += index % loops->counts[i] * loops->strides[i];
        index /= loops->counts[i];
    }
    return offset + index * loops->strides[0];
}

cv_loops cv_grid_loops(const cv_grid *grid, const cv_value *value, int first, int end) {
    cv_layout layout = cv_layout_broadcast(&value->layout, &value->shape, &grid->shape);
    cv_loops loops = {0};
    for (int i = first; i < end; i++)
        cv_loops_add(&loops, grid->shape.dims[grid->order[i]], layout.strides[grid->order[i]]);
    return loops;
}

bool cv_grid_merges(const cv_grid *grid, cv_value *const *values, int count, int first, int end) {
    for (int i = 0; i < count; i++)
        if (cv_grid_loops(grid, values[i], first, end).depth > 1)
            return false;
    return true;
}

int cv_grid_run_start(const cv_grid *grid, cv_value *const *values, int count, int end) {
    int first = end;
    while (first > 0 && cv_grid_merges(grid, values, count, first - 1, end))
        first--;
    return first;
}

int cv_node_run_start(const cv_node *node, const cv_grid *grid, int end) {
    return (int)cv_max(cv_grid_run_start(grid, node->inputs, node->input_count, end),
                       cv_grid_run_start(grid, node->outputs, 1, end));
}

bool cv_view_bind(const cv_grid *grid, const cv_value *value, cv_view *view) {
    cv_loops rows = cv_grid_loops(grid, value, grid->first_row, grid->first_column);
    cv_loops columns = cv_grid_loops(grid, value, grid->first_column, grid->shape.rank);
    *view = (cv_view){value->layout.buffer, value->layout.offset,
                      cv_grid_loops(grid, value, 0, grid->first_row), rows.strides[0],
                      columns.depth ? columns.strides[0] : 1};
    return rows.depth <= 1 && columns.depth <= 1;
}

void *cv_matrix_address(const cv_view *view, const cv_frame *frame, int64_t matrix,
                        int64_t offset) {
    offset += view->offset + cv_loops_offset(&view->matrices, matrix);
    return (char *)cv_buffer_address(view->buffer, frame->run, frame->arena) +
           offset * (int64_t)cv_type_size(view->buffer->storage);
}

void *cv_value_address(const cv_value *value, const cv_frame *frame) {
    cv_view view = {.buffer = value->layout.buffer, .offset = value->layout.offset};
    return cv_matrix_address(&view, frame, 0, 0);
}
