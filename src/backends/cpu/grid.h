/* Kernels work on matrices. A grid sorts the axes of a shape into those that number matrices, rows
 * and columns, and a view says where a value's elements lie on that grid. */
#pragma once

#include "backends/cpu/cpu.h"

typedef struct {
    cv_shape shape;
    int order[CV_MAX_RANK];      /* the axes, outermost first */
    int first_row, first_column; /* positions in `order` */
} cv_grid;

typedef struct {
    int64_t matrix, row, column;
} cv_point;

/* Nested loops, outermost first. */
typedef struct {
    int64_t depth;
    int64_t counts[CV_MAX_RANK], strides[CV_MAX_RANK];
} cv_loops;

typedef struct {
    const cv_buffer *buffer;
    int64_t offset;
    cv_loops matrices;
    int64_t row_stride, column_stride; /* a single column has stride 1 */
} cv_view;

/* Axes in their own order. */
cv_grid cv_plain_grid(const cv_shape *shape, int first_row, int first_column);
/* A matrix for each image, a row for each pixel and a column for each channel. */
cv_grid cv_image_grid(const cv_shape *shape);
/* Axes by falling stride, with no rows or columns yet. */
cv_grid cv_memory_order_grid(const cv_value *value);
/* Moves the axes at positions `first` up to `end` to just before the columns, as the rows. */
void cv_grid_choose_rows(cv_grid *grid, int first, int end);
/* The product of the sizes at positions `first` up to `end`. */
int64_t cv_grid_span(const cv_grid *grid, int first, int end);
cv_point cv_grid_size(const cv_grid *grid);

/* The value's strides once broadcast to the grid's shape, as loops over positions `first` up to
 * `end`. Loops are merged where they can be. */
cv_loops cv_grid_loops(const cv_grid *grid, const cv_value *value, int first, int end);
/* Whether one stride steps through those positions in each of `values`. */
bool cv_grid_merges(const cv_grid *grid, cv_value *const *values, int count, int first, int end);
/* Where the longest run of positions starts that ends at `end` and that one stride covers in each.
 */
int cv_grid_run_start(const cv_grid *grid, cv_value *const *values, int count, int end);
/* The same for all of a node's inputs, and its output. */
int cv_node_run_start(const cv_node *node, const cv_grid *grid, int end);
/* False if the value's rows or columns are not evenly spaced. */
bool cv_view_bind(const cv_grid *grid, const cv_value *value, cv_view *view);

void cv_loops_add(cv_loops *loops, int64_t count, int64_t stride);
int64_t cv_loops_count(const cv_loops *loops);
int64_t cv_loops_offset(const cv_loops *loops, int64_t index);

/* Of the element `offset` from the start of a matrix. */
void *cv_matrix_address(const cv_view *view, const cv_frame *frame, int64_t matrix, int64_t offset);
/* Of its first element. */
void *cv_value_address(const cv_value *value, const cv_frame *frame);

/* Inline, since a point that passes through memory waits for all earlier stores. */
static inline void *cv_view_address(const cv_view *view, const cv_frame *frame, cv_point at) {
    return cv_matrix_address(view, frame, at.matrix,
                             at.row * view->row_stride + at.column * view->column_stride);
}

static inline cv_block cv_view_block(const cv_view *view, const cv_frame *frame, cv_point at) {
    return (cv_block){cv_view_address(view, frame, at), view->row_stride, view->column_stride,
                      view->buffer->storage};
}

static inline bool cv_view_is_adjacent_floats(const cv_view *view) {
    return view->buffer->storage == CV_FLOAT32 && view->column_stride == 1;
}
