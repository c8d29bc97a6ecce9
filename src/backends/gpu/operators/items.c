/* Shares an output's vectors among threads. See kernels/common/item.cuh. */
#include "backends/gpu/operators/operators.h"
#include "base/numbers.h"

enum { THREADS = 256, ROW_RUN = 32, SECTOR_BYTES = 32 };

/* Whether the value's rows are neighbours in memory, and its channels are far apart. */
static bool lies_across(const cv_space *space, const cv_value *value) {
    cv_layout layout;
    if (!value || !cv_shape_equal(&value->shape, &space->logical) ||
        !cv_space_layout(space, value, &layout))
        return false;
    int64_t pitch = cv_layout_pitch(&layout, &space->shape, space->axis);
    int64_t stride = layout.strides[space->axis];
    return pitch > 0 && pitch < stride &&
           stride * (int64_t)cv_type_size(layout.buffer->storage) >= SECTOR_BYTES;
}

cv_status cv_end_item_kernel(cv_kernel *kernel, const cv_space *space, const cv_node *node,
                             const cv_value *bias, int rows_each, const char *file) {
    int64_t row_items = cv_ceil_div(cv_space_rows(space), rows_each);
    int64_t vectors = cv_ceil_div(cv_space_channels(space), space->width);
    bool rows_first = lies_across(space, node->outputs[0]);
    for (int i = 0; i < node->input_count; i++)
        rows_first |= lies_across(space, node->inputs[i]);
    int64_t run = rows_first && row_items >= ROW_RUN ? ROW_RUN : 1;
    cv_define_space(kernel, space);
    cv_define(kernel, "ROWS_EACH", rows_each);
    cv_define(kernel, "ROW_RUN", run);
    cv_define_size(kernel, "ROW_ITEMS", row_items);
    cv_define_finish(kernel, space, node, bias);
    return cv_kernel_end(kernel, file, cv_ceil_div(cv_round_up(row_items, run) * vectors, THREADS),
                         THREADS);
}
