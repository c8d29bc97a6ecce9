/* Attention's queries, keys and values as the copy engine sees them. */
#include "backends/gpu/operators/attention.h"
#include "base/numbers.h"

static cv_layout layout_of(const cv_attention_layer *a, int input, cv_space *space) {
    cv_layout layout;
    *space = cv_attention_space(a, input);
    cv_space_layout(space, a->node->inputs[input], &layout);
    return layout;
}

bool cv_can_map_matrices(const cv_attention_layer *a, int input) {
    cv_space space;
    cv_layout layout = layout_of(a, input, &space);
    for (int axis = 0; axis < space.axis; axis++)
        if (space.shape.dims[axis] > 1 && layout.strides[axis] < (axis == space.axis - 1))
            return false;
    return layout.buffer->storage == CV_FLOAT16 && cv_aligned_run(&space, &layout) == 8;
}

static int64_t common_divisor(int64_t a, int64_t b) {
    while (b != 0) {
        int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

/* A map has too few axes for all that count matrices. The last of them, usually the heads, is its
 * inner one, and the others share its outer one. */
void cv_define_matrix_map(cv_kernel *kernel, const cv_attention_layer *a, int input, int box_rows,
                          int box_channels) {
    static const char *const names[][3] = {{"QUERY_MAP", "inner_queries", "outer_queries"},
                                           {"KEY_MAP", "inner_keys", "outer_keys"},
                                           {"VALUE_MAP", "inner_values", "outer_values"}};
    cv_space space;
    cv_layout layout = layout_of(a, input, &space);
    const int64_t *dims = space.shape.dims;
    const int rows = space.axis - 1;
    cv_tensor_map map = {.element_bytes = 2,
                         .rank = 4,
                         .sizes = {(uint64_t)dims[space.axis], (uint64_t)dims[rows]},
                         .strides = {dims[rows] > 1 ? (uint64_t)layout.strides[rows] * 2 : 16},
                         .box = {(uint32_t)box_channels, (uint32_t)box_rows, 1, 1}};
    for (int side = 0; side < 2; side++) {
        int first = side == 0 ? (int)cv_max(rows - 1, 0) : 0, end = rows - side;
        int64_t unit = 0, size = 1, steps[CV_MAX_RANK] = {0};
        for (int axis = first; axis < end; axis++)
            unit = common_divisor(unit, dims[axis] > 1 ? layout.strides[axis] : 0);
        unit = cv_max(unit, 8);
        for (int axis = first; axis < end; axis++) {
            steps[axis] = layout.strides[axis] / unit;
            size += (dims[axis] - 1) * steps[axis];
        }
        map.sizes[2 + side] = (uint64_t)size;
        map.strides[1 + side] = (uint64_t)unit * 2;
        cv_define_offset(kernel, names[input][1 + side], &space.shape, (1U << rows) - 1, steps);
    }
    cv_define_tensor_map(kernel, names[input][0], cv_address_of(a->node->inputs[input]), map);
}
