/* Running sums. */
#include "ops/cumsum.h"
#include "backends/gpu/operators/portable/portable.h"
#include "base/numbers.h"

enum { THREADS = 256, SHORTEST_SHARE = 6, SECTOR_BYTES = 32 };

/* With vectors across the lines. */
static cv_space space_across(const cv_value *value, int axis) {
    cv_space space = cv_natural_space(value);
    if (space.axis != axis)
        return space;
    if (space.shape.rank == 1)
        space.shape = (cv_shape){2, {value->shape.dims[0], 1}};
    space.axis = axis > 0 ? axis - 1 : 1;
    space.width = 1;
    return space;
}

/* Threads that take a line's positions in turn, where those are closer than a sector. */
static int count_neighbours(const cv_generator *generator, const cv_value *input, int axis) {
    int64_t step =
        input->layout.strides[axis] * (int64_t)cv_type_size(input->layout.buffer->storage);
    bool can_shuffle = cv_gpu_has(generator->traits.gpu, CV_WARP_MMA) &&
                       cv_working_type(input->type) == CV_FLOAT32;
    int neighbours = 1;
    while (can_shuffle && step > 0 && step < SECTOR_BYTES && neighbours * step < 2 * SECTOR_BYTES &&
           neighbours < input->shape.dims[axis])
        neighbours *= 2;
    return neighbours;
}

static cv_status generate_cumsum(cv_generator *generator, const cv_node *node) {
    const cv_cumsum_attrs *cumsum = node->attrs;
    const cv_value *input = node->inputs[0];
    int axis = (int)cumsum->axis;
    cv_space space = space_across(input, axis);
    /* A thread is slow by itself, so a small input is spread thinly. */
    int64_t multiprocessors = generator->traits.gpu->multiprocessors;
    while (space.width > 2 && !generator->plan->shapes_vary &&
           cv_shape_count(&input->shape) / space.width < 512 * multiprocessors * SHORTEST_SHARE)
        space.width /= 2;
    int64_t size = input->shape.dims[axis];
    int64_t lines =
        cv_space_rows(&space) / size * cv_ceil_div(cv_space_channels(&space), space.width);
    int neighbours = count_neighbours(generator, input, axis), threads = neighbours; /* a line's */
    int growth = generator->plan->shapes_vary ? 4 : 2;
    while (threads * growth <= THREADS && size >= SHORTEST_SHARE * (int64_t)threads * growth &&
           lines * threads * growth <= 2048 * multiprocessors)
        threads *= growth;
    int parts = threads / neighbours;

    cv_kernel *kernel = cv_kernel_begin(generator);
    CV_TRY_ALLOC(kernel);
    cv_layout layout;
    int64_t row_strides[CV_MAX_RANK];
    unsigned line_axes = ~(1U << axis | 1U << space.axis);
    cv_space_layout(&space, input, &layout);
    cv_space_row_strides(&space, row_strides);
    cv_define_space(kernel, &space);
    cv_define_tensor(kernel, "Input", &space, input);
    cv_define_finish(kernel, &space, node, NULL);
    cv_define_offset(kernel, "first_row_of", &space.shape, line_axes, row_strides);
    cv_define_offset(kernel, "start_of", &space.shape, line_axes, layout.strides);
    cv_define_size(kernel, "INPUT_STEP", layout.strides[axis]);
    cv_define_size(kernel, "ROW_STEP", row_strides[axis]);
    cv_define_size(kernel, "LINES", lines);
    cv_define_size(kernel, "SIZE", size);
    cv_define_size(kernel, "SHARE", cv_ceil_div(size, parts));
    cv_define(kernel, "PARTS", parts);
    cv_define(kernel, "NEIGHBOURS", neighbours);
    cv_define(kernel, "EXCLUSIVE", cumsum->exclusive);
    cv_define(kernel, "REVERSE", cumsum->reverse);
    return cv_kernel_end(kernel, "portable/cumsum.cuh", cv_ceil_div(lines, THREADS / threads),
                         THREADS);
}

const cv_gpu_operator cv_gpu_cumsum = {
    .op = &cv_cumsum_op, .takes_epilogue = true, .generate = generate_cumsum};
