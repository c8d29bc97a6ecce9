/* Reading by index, in any layout and type. Where the index is the same along a row of the output,
 * the row is one copy. */
#include "ops/gather.h"

#include <string.h>

#include "backends/cpu/layers/indices.h"

enum { JOINED_ELEMENTS = CV_INDICES_TOGETHER / 2, CACHED_ELEMENTS = 4096 };

typedef struct {
    cv_cpu_stage stage;
    cv_point size;
    cv_view data, indices, output; /* the data's view stays at index 0 */
    int64_t axis_size, axis_stride, element_bytes;
    const int64_t *bases; /* if rows are joined: each element's offset in the data, at index 0 */
    cv_formula epilogue;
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
    if (!cv_resolve_indices(frame, &indices, count, self->axis_size, self->axis_stride, NULL,
                            offsets))
        return false;
    for (int64_t i = 0; step && i < count; i++)
        offsets[i] += i * step;
    return true;
}

static void copy_rows(const gather_stage *self, const cv_frame *frame, cv_point at, int64_t rows) {
    int64_t offsets[CV_INDICES_TOGETHER], size = self->element_bytes;
    for (int64_t end = at.row + rows; at.row < end; at.row += CV_INDICES_TOGETHER) {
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

/* Whether it takes a good share of each row of adjacent floats, such as a pixel's channels. */
static bool picks_columns(const gather_stage *self, int64_t count) {
    return self->data.buffer->storage == CV_FLOAT32 && self->axis_stride == 1 &&
           self->data.column_stride == 0 && self->output.column_stride == 1 &&
           self->axis_size <= cv_min(2 * count, CV_MAX_PICKED_FROM);
}

/* Up to CV_INDICES_TOGETHER columns from `at`, of rows that have the same indices. Short rows with
 * no gaps between them go several at a time. */
static void gather_columns(const gather_stage *self, const cv_frame *frame, cv_point at,
                           int64_t rows) {
    int64_t offsets[CV_INDICES_TOGETHER], size = self->element_bytes;
    int64_t count = cv_min(CV_INDICES_TOGETHER, self->size.column - at.column);
    if (!find_offsets(self, frame, at, count, offsets))
        return;
    const char *from = cv_view_address(&self->data, frame, at);
    char *to = cv_view_address(&self->output, frame, at);
    int lanes = frame->kernels->lanes;
    bool permutes = self->axis_size <= CV_PERMUTED_VECTORS * lanes;
    if (picks_columns(self, count) && (permutes || count >= lanes) && rows >= lanes) {
        memset(offsets + count, 0, (size_t)(cv_round_up(count, lanes) - count) * sizeof *offsets);
        frame->kernels->pick_columns(&(cv_block){from, self->data.row_stride, 1, CV_FLOAT32},
                                     self->axis_size, offsets,
                                     &(cv_area){(float *)to, self->output.row_stride, rows, count});
        return;
    }
    bool gapless = self->output.row_stride == count * self->output.column_stride;
    int64_t joined = gapless ? cv_min(rows, cv_ceil_div(JOINED_ELEMENTS, count)) : 1;
    for (int64_t i = count; i < joined * count; i++)
        offsets[i] = offsets[i - count] + self->data.row_stride;
    for (int64_t row = 0; row < rows; row += joined)
        gather_elements((size_t)size, to + row * self->output.row_stride * size,
                        self->output.column_stride, from + row * self->data.row_stride * size,
                        offsets, cv_min(joined, rows - row) * count);
}

/* Short rows that have indices of their own, with no gaps between them, go several at a time. */
static void gather_joined_rows(const gather_stage *self, const cv_frame *frame, cv_point at,
                               int64_t rows) {
    int64_t offsets[CV_INDICES_TOGETHER], most = CV_INDICES_TOGETHER / self->size.column;
    for (int64_t end = at.row + rows; at.row < end; at.row += most) {
        int64_t count = cv_min(most, end - at.row) * self->size.column;
        cv_block indices = cv_view_block(&self->indices, frame, at);
        if (!cv_resolve_indices(frame, &indices, count, self->axis_size, self->axis_stride,
                                self->bases, offsets))
            return;
        gather_elements((size_t)self->element_bytes, cv_view_address(&self->output, frame, at),
                        self->output.column_stride, cv_view_address(&self->data, frame, at),
                        offsets, count);
    }
}

static void gather_rows(const gather_stage *self, const cv_frame *frame, cv_point at,
                        int64_t rows) {
    if (copies_rows(self) || self->bases) {
        (self->bases ? gather_joined_rows : copy_rows)(self, frame, at, rows);
        return;
    }
    int64_t alike = self->indices.row_stride ? 1 : rows;
    for (int64_t end = at.row + rows; at.row < end; at.row += alike)
        for (at.column = 0; at.column < self->size.column; at.column += CV_INDICES_TOGETHER)
            gather_columns(self, frame, at, alike);
}

static void compute_piece(const cv_cpu_stage *stage, const cv_frame *frame, int64_t index,
                          void *scratch) {
    (void)scratch;
    const gather_stage *self = (const gather_stage *)stage;
    int64_t together =
        cv_round_up(cv_ceil_div(CACHED_ELEMENTS, self->size.column), frame->kernels->lanes);
    cv_range all = cv_split_piece(&self->split, index).rows, rows;
    while (all.first < all.end) {
        cv_point at = {.matrix = cv_take_matrix(&all, self->size.row, &rows)};
        for (at.row = rows.first; at.row < rows.end; at.row += together) {
            cv_area result = {cv_view_address(&self->output, frame, at), self->output.row_stride,
                              cv_min(together, rows.end - at.row), self->size.column};
            gather_rows(self, frame, at, result.rows);
            cv_formula_apply(&self->epilogue, frame, at, 1, NULL, &result);
        }
    }
}

/* Where the longest run of positions starts that one stride covers in every value. */
static int run_start(const cv_node *node, cv_value *data, const cv_grid *grid, int end) {
    cv_value *own[] = {data, node->outputs[0]};
    return (int)cv_max(cv_grid_run_start(grid, own, CV_COUNT(own), end),
                       cv_grid_run_start(grid, node->inputs + 1, node->input_count - 1, end));
}

static cv_status join_rows(cv_region *region, gather_stage *self) {
    int64_t columns = self->size.column;
    if (columns > JOINED_ELEMENTS || self->indices.row_stride == 0 || copies_rows(self) ||
        self->indices.row_stride != columns * self->indices.column_stride ||
        self->output.row_stride != columns * self->output.column_stride)
        return CONVOLT_OK;
    int64_t *bases = cv_region_alloc(region, CV_INDICES_TOGETHER, sizeof *bases);
    CV_TRY_ALLOC(self->bases = bases);
    for (int64_t i = 0; i < CV_INDICES_TOGETHER; i++)
        bases[i] = i / columns * self->data.row_stride + i % columns * self->data.column_stride;
    return CONVOLT_OK;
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

    cv_grid grid = cv_memory_order_grid(output);
    grid.first_column = run_start(node, &data, &grid, grid.shape.rank);
    if (node->epilogue.count &&
        cv_grid_loops(&grid, output, grid.first_column, grid.shape.rank).strides[0] != 1)
        grid.first_column = grid.shape.rank;
    grid.first_row = run_start(node, &data, &grid, grid.first_column);
    CV_TRY(cv_formula_create(plan, node, &node->epilogue, &grid, CV_NO_FINISH, &self.epilogue));
    cv_view_bind(&grid, &data, &self.data);
    cv_view_bind(&grid, node->inputs[1], &self.indices);
    cv_view_bind(&grid, output, &self.output);
    self.size = cv_grid_size(&grid);
    CV_TRY(join_rows(&plan->region, &self));

    double row_cost = 10 + (double)self.size.column * (copies_rows(&self) ? 0.2 : 2);
    self.split =
        cv_split_work(plan->cpu, (cv_work){self.size.matrix * self.size.row, 1, row_cost, 0, 0});
    self.stage = (cv_cpu_stage){.pieces = cv_split_count(&self.split), .compute = compute_piece};
    return cv_add_stage(plan, &self.stage, sizeof self, "gather");
}

const cv_layer_kind cv_gather_layer = {.op = &cv_gather_op,
                                       .layout_rule = cv_any_layout_rule,
                                       .accepts_fusion = cv_takes_float_epilogue,
                                       .prepare = prepare,
                                       .checks_types = true};
