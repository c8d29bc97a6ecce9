/* The best k along an axis, by merging runs. */
#include "ops/topk.h"

#include "backends/gpu/operators/portable/portable.h"
#include "base/numbers.h"

enum {
    THREADS = 256,
    ENTRY_BYTES = 16,
    FIRST_FAN_IN = 64,
    FAN_IN = 8,
    /* Where each thread holds the best few of a run. */
    MOST_HELD = 8,
    FEWEST_HOLDERS = 2048,
    SHORT_RUN = 16,
    /* Where a block selects the best of a run. */
    SELECTING_THREADS = 512,
    SELECTED_RUN = 16 * SELECTING_THREADS,
    MOST_SELECTED = 1024,
};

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
    int64_t fan_in = to->span / from->span;
    cv_define(kernel, "FAN_IN",
              from->span == 1 || kernel->sizes_are_arguments ? fan_in
                                                             : cv_min(fan_in, from->count));
    cv_define(kernel, "MOST_SELECTED", MOST_SELECTED);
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
    if (fan_in == SELECTED_RUN)
        return cv_kernel_end(kernel, "portable/select.cuh", lines * to->count, SELECTING_THREADS);
    return cv_kernel_end(
        kernel, "portable/topk.cuh",
        cv_ceil_div(lines * (holds ? to->count : from->count * from->kept), THREADS), THREADS);
}

static int64_t first_span(const cv_generator *generator, const cv_node *node) {
    const cv_topk_attrs *topk = node->attrs;
    const cv_value *input = node->inputs[0];
    if (topk->k > MOST_HELD)
        return topk->k <= MOST_SELECTED && input->shape.dims[topk->axis] > FIRST_FAN_IN * FAN_IN &&
                       cv_type_size(input->type) <= 4
                   ? SELECTED_RUN
                   : FIRST_FAN_IN;
    /* A thread takes its run's elements one by one, so runs are short unless they fill the GPU. */
    int64_t count = cv_shape_count(&input->shape);
    bool has_short_runs =
        count / SHORT_RUN >= FEWEST_HOLDERS &&
        count / FIRST_FAN_IN < 512 * (int64_t)generator->traits.gpu->multiprocessors;
    return has_short_runs ? SHORT_RUN : FIRST_FAN_IN;
}

static cv_status generate_topk(cv_generator *generator, const cv_node *node) {
    const cv_topk_attrs *topk = node->attrs;
    const cv_shape *shape = &node->inputs[0]->shape;
    int64_t lines = cv_shape_count(shape) / shape->dims[topk->axis];
    int64_t fan_in =
        topk->k <= MOST_HELD ? 2 * FAN_IN : FAN_IN; /* short runs are quick to search */
    runs from = runs_of(node, 1);
    do {
        runs to = runs_of(node, from.span == 1 ? first_span(generator, node) : from.span * fan_in);
        if (to.count > 1)
            to.entries =
                cv_generator_scratch(generator, (size_t)(lines * to.count * to.kept) * ENTRY_BYTES);
        CV_TRY(merge_runs(generator, node, lines, &from, &to));
        from = to;
    } while (from.count > 1);
    return CONVOLT_OK;
}

const cv_gpu_operator cv_gpu_topk = {.op = &cv_topk_op, .generate = generate_topk};
