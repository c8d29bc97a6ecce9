/* Reading by index, in any layout and type. Where the index is the same along a row of the output,
 * the row is one copy. */
#include "ops/gather.h"

#include <string.h>

#include "backends/cpu/layers/indices.h"

enum { JOINED_ELEMENTS = CV_INDICES_TOGETHER / 2, CACHED_ELEMENTS = 32 * 1024 };

typedef struct {
    cv_cpu_stage stage;
    cv_point size;
    cv_view data, indices, output; /* the data's view stays at index 0 */
    int64_t axis_size, axis_stride, element_bytes;
    cv_split split;
} gather_stage;

static inline void gather_sized(size_t size, char *to, int64_t to_stride, const char *from,
                                const int64_t *offsets, int64_t count) {
#pragma GCC unroll 8
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * to_stride * (int64_t)size, from + offsets[i] * (int64_t)size, size);
}

static void gather_elements(size_t size, char *to, int64_t to_stride, const char *from,
                            const int64_t *offsets, int64_t count) {
    if (size == sizeof(float) && to_stride == 1)
        gather_sized(sizeof(float), to, 1, from, offsets, count);
    else if (size == sizeof(float))
        gather_sized(sizeof(float), to, to_stride, from, offsets, count);
    else if (size == sizeof(int64_t))
        gather_sized(sizeof(int64_t), to, to_stride, from, offsets, count);
    else
        gather_sized(size, to, to_stride, from, offsets, count);
}

static bool copies_rows(const gather_stage *self) {
    return self->indices.column_stride == 0 && self->data.column_stride == 1 &&
           self->output.column_stride == 1;
}

/* The data's offsets for `count` columns from `at`, or for as many rows if it copies rows. */
static bool find_offsets(const gather_stage *self, const cv_frame *frame, cv_point at,
                         int64_t count, int64_t *offsets) {
    cv_block indices = cv_view_block(&self->indices, frame, at);
    int64_t step = copies_rows(self) ? self->data.row_stride : self->data.column_stride;
    indices.column_stride = copies_rows(self) ? indices.row_stride : indices.column_stride;
    if (!cv_resolve_indices(frame, &indices, count, self->axis_size, self->axis_stride, offsets))
        return false;
    for (int64_t i = 0; step && i < count; i++)
        offsets[i] += i * step;
    return true;
}

static void copy_rows(const gather_stage *self, const cv_frame *frame, cv_point at, int64_t end) {
    int64_t offsets[CV_INDICES_TOGETHER], size = self->element_bytes;
    for (; at.row < end; at.row += CV_INDICES_TOGETHER) {
        int64_t count = cv_min(CV_INDICES_TOGETHER, end - at.row);
        if (!find_offsets(self, frame, at, count, offsets))
            return;
        const char *from = cv_view_address(&self->data, frame, at);
        char *to = cv_view_address(&self->output, frame, at);
        for (int64_t i = 0; i < count; i++)
            memcpy(to + i * self->output.row_stride * size, from + offsets[i] * size,
                   (size_t)(self->size.column * size));
    }
}

/* Up to CV_INDICES_TOGETHER columns from `at`, of rows that have the same indices. Short rows with
 * no gaps between them go several at a time. */
static void gather_columns(const gather_stage *self, const cv_frame *frame, cv_point at,
                           int64_t rows) {
    int64_t offsets[CV_INDICES_TOGETHER], size = self->element_bytes;
    int64_t count = cv_min(CV_INDICES_TOGETHER, self->size.column - at.column);
    if (!find_offsets(self, frame, at, count, offsets))
        return;
    bool gapless = self->output.row_stride == count * self->output.column_stride;
    int64_t joined = gapless ? cv_min(rows, cv_ceil_div(JOINED_ELEMENTS, count)) : 1;
    for (int64_t i = count; i < joined * count; i++)
        offsets[i] = offsets[i - count] + self->data.row_stride;
    const char *from = cv_view_address(&self->data, frame, at);
    char *to = cv_view_address(&self->output, frame, at);
    for (int64_t row = 0; row < rows; row += joined)
        gather_elements((size_t)size, to + row * self->output.row_stride * size,
                        self->output.column_stride, from + row * self->data.row_stride * size,
                        offsets, cv_min(joined, rows - row) * count);
}

static void compute_piece(const cv_cpu_stage *stage, const cv_frame *frame, int64_t index,
                          void *scratch) {
    (void)scratch;
    const gather_stage *self = (const gather_stage *)stage;
    int64_t together =
        self->indices.row_stride ? 1 : cv_ceil_div(CACHED_ELEMENTS, self->size.column);
    cv_range all = cv_split_piece(&self->split, index).rows, rows;
    while (all.first < all.end) {
        cv_point at = {.matrix = cv_take_matrix(&all, self->size.row, &rows)};
        at.row = rows.first;
        if (copies_rows(self)) {
            copy_rows(self, frame, at, rows.end);
            continue;
        }
        for (; at.row < rows.end; at.row += together)
            for (at.column = 0; at.column < self->size.column; at.column += CV_INDICES_TOGETHER)
                gather_columns(self, frame, at, cv_min(together, rows.end - at.row));
    }
}

static cv_status prepare(cv_cpu_plan *plan, const cv_node *node) {
    int axis = ((const cv_gather_attrs *)node->attrs)->axis;
    cv_value data = *node->inputs[0], *output = node->outputs[0];
    if (data.layout.buffer->storage != output->layout.buffer->storage)
        return CONVOLT_OK;
    gather_stage self = {.axis_size = data.shape.dims[axis],
                         .axis_stride = data.layout.strides[axis],
                         .element_bytes = (int64_t)cv_type_size(data.layout.buffer->storage)};
    data.shape = output->shape;
    data.layout.strides[axis] = 0;

    cv_value *values[] = {&data, node->inputs[1], output};
    cv_grid grid = cv_memory_order_grid(output);
    grid.first_column = cv_grid_run_start(&grid, values, CV_COUNT(values), grid.shape.rank);
    grid.first_row = cv_grid_run_start(&grid, values, CV_COUNT(values), grid.first_column);
    cv_view_bind(&grid, &data, &self.data);
    cv_view_bind(&grid, node->inputs[1], &self.indices);
    cv_view_bind(&grid, output, &self.output);
    self.size = cv_grid_size(&grid);

    double row_cost = 10 + (double)self.size.column * (copies_rows(&self) ? 0.2 : 2);
    self.split =
        cv_split_work(plan->cpu, (cv_work){self.size.matrix * self.size.row, 1, row_cost, 0, 0});
    self.stage = (cv_cpu_stage){.pieces = cv_split_count(&self.split), .compute = compute_piece};
    return cv_add_stage(plan, &self.stage, sizeof self, "gather");
}

const cv_layer_kind cv_gather_layer = {.op = &cv_gather_op,
                                       .layout_rule = cv_any_layout_rule,
                                       .prepare = prepare,
                                       .checks_types = true};
