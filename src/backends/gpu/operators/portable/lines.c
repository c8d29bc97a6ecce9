/* Operators that work along one axis: running sums, and the best k. */
#include "backends/gpu/operators/portable/portable.h"
#include "base/numbers.h"
#include "ops/cumsum.h"
#include "ops/topk.h"

enum {
    THREADS = 256,
    SHORTEST_SHARE = 6,
    SECTOR_BYTES = 32,
    FIRST_FAN_IN = 64,
    SHORT_RUN = 16,
    FAN_IN = 8,
    ENTRY_BYTES = 16,
    MOST_HELD = 8,
    FEWEST_HOLDERS = 2048
};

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

/* Each line, cut into runs of `span` elements, of which the best `kept` are listed in order. */
typedef struct {
    int64_t span, count, kept;
    cv_address entries;
} runs;

static runs runs_of(const cv_node *node, int64_t span) {
    const cv_topk_attrs *topk = node->attrs;
    int64_t size = node->inputs[0]->shape.dims[topk->axis];
    return (runs){.span = span, .count = cv_ceil_div(size, span), .kept = cv_min(topk->k, span)};
}

static cv_status merge_runs(cv_generator *generator, const cv_node *node, int64_t lines,
                            const runs *from, const runs *to) {
    const cv_topk_attrs *topk = node->attrs;
    int axis = (int)topk->axis;
    cv_kernel *kernel = cv_kernel_begin(generator);
    CV_TRY_ALLOC(kernel);
    cv_define_result_type(kernel, node->inputs[0]->type);
    cv_define(kernel, "LARGEST", topk->largest);
    cv_define(kernel, "IS_FIRST", from->span == 1);
    bool holds = from->span == 1 && topk->k <= MOST_HELD && lines * to->count >= FEWEST_HOLDERS;
    cv_define(kernel, "HELD", holds ? topk->k : 0);
    cv_define(kernel, "IS_LAST", to->count == 1);
    cv_define(kernel, "FAN_IN", to->span / from->span);
    cv_define_size(kernel, "LINES", lines);
    cv_define_size(kernel, "SIZE", node->inputs[0]->shape.dims[axis]);
    cv_define_size(kernel, "SPAN", from->span);
    cv_define_divisor(kernel, "RUNS", from->count);
    cv_define_divisor(kernel, "KEPT", from->kept);
    cv_define_size(kernel, "FIRST_STEP",
                   INT64_C(1) << (63 - __builtin_clzll((uint64_t)from->kept | 1)));
    cv_define_divisor(kernel, "MERGED_RUNS", to->count);
    cv_define_size(kernel, "MERGED_KEPT", to->kept);
    if (from->span == 1)
        cv_define_lines(kernel, "INPUT", node->inputs[0], axis);
    else
        cv_define_pointer(kernel, "ENTRIES", from->entries, CV_UINT8);
    if (to->count == 1) {
        cv_define_lines(kernel, "VALUES", node->outputs[0], axis);
        cv_define_lines(kernel, "POSITIONS", node->outputs[1], axis);
    } else {
        cv_define_pointer(kernel, "MERGED_ENTRIES", to->entries, CV_UINT8);
    }
    return cv_kernel_end(
        kernel, "portable/topk.cuh",
        cv_ceil_div(lines * (holds ? to->count : from->count * from->kept), THREADS), THREADS);
}

static cv_status generate_topk(cv_generator *generator, const cv_node *node) {
    const cv_shape *shape = &node->inputs[0]->shape;
    int64_t lines = cv_shape_count(shape) / shape->dims[((const cv_topk_attrs *)node->attrs)->axis];
    /* A thread that holds the best few of a run takes its elements one by one, so runs are short
     * unless there are enough to fill the GPU. They are then quick to search. */
    int64_t count = cv_shape_count(shape);
    bool keeps_few = ((const cv_topk_attrs *)node->attrs)->k <= MOST_HELD;
    bool has_short_runs =
        keeps_few && count / SHORT_RUN >= FEWEST_HOLDERS &&
        count / FIRST_FAN_IN < 512 * (int64_t)generator->traits.gpu->multiprocessors;
    int64_t first_span = has_short_runs ? SHORT_RUN : FIRST_FAN_IN,
            fan_in = keeps_few ? 2 * FAN_IN : FAN_IN;
    runs from = runs_of(node, 1);
    do {
        runs to = runs_of(node, from.span == 1 ? first_span : from.span * fan_in);
        if (to.count > 1)
            to.entries =
                cv_generator_scratch(generator, (size_t)(lines * to.count * to.kept) * ENTRY_BYTES);
        CV_TRY(merge_runs(generator, node, lines, &from, &to));
        from = to;
    } while (from.count > 1);
    return CONVOLT_OK;
}

const cv_gpu_operator cv_gpu_cumsum = {
    .op = &cv_cumsum_op, .takes_epilogue = true, .generate = generate_cumsum};
const cv_gpu_operator cv_gpu_topk = {.op = &cv_topk_op, .generate = generate_topk};
