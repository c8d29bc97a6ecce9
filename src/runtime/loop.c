/* Runs a Loop's body step by step. Shapes may change from one step to the next. */
#include <string.h>

#include "base/numbers.h"
#include "ops/checks.h"
#include "ops/control.h"
#include "runtime/array.h"
#include "runtime/program.h"

/* Not every caller can stop a run, so no loop may be endless. Inner loops' steps count too. */
enum { MOST_STEPS = 1 << 16 };

typedef struct {
    const cv_node *node;
    const cv_program *body;
    cv_backend *backend;
    cv_call call; /* of the body */
    int carried;
    int64_t steps;
    convolt_tensor *arguments;
    convolt_tensor *results; /* a row for each step; earlier rows keep no value that was replaced */
    size_t width;
} loop;

static convolt_tensor *row_of(const loop *run, int64_t step) {
    return run->results + (size_t)step * run->width;
}

static bool appends(const loop *run, int carried) {
    const cv_loop_attrs *attrs = run->node->attrs;
    return attrs->appends && attrs->appends[carried];
}

static void free_arrays(const loop *run, convolt_tensor *arrays, size_t count) {
    for (size_t i = 0; i < count; i++)
        cv_array_free(run->backend, &arrays[i], run->call.stream);
}

static cv_status add_row(loop *run) {
    bool is_full = (run->steps & (run->steps - 1)) == 0;
    if (is_full) {
        convolt_tensor *larger =
            cv_resize(run->results, (2 * (size_t)run->steps + 1) * run->width * sizeof *larger);
        CV_TRY_ALLOC(larger);
        run->results = larger;
    }
    convolt_tensor *row = run->call.outputs = row_of(run, run->steps++);
    for (size_t i = 0; i < run->width; i++)
        row[i] = (convolt_tensor){.memory = i > 0 && run->backend->device_memory ? CONVOLT_DEVICE
                                                                                 : CONVOLT_HOST};
    return CONVOLT_OK;
}

static cv_status take_step(loop *run, int64_t *goes_on) {
    if (++*run->call.loop_steps > MOST_STEPS)
        return cv_fail(CONVOLT_UNSUPPORTED, "it is past the limit of %d steps", MOST_STEPS);
    int64_t number = run->steps;
    run->arguments[CV_LOOP_COUNT] = (convolt_tensor){CONVOLT_INT64, .data = &number};
    run->arguments[CV_LOOP_CONDITION] =
        (convolt_tensor){CONVOLT_BOOL, .data = &(bool){*goes_on != 0}};
    CV_TRY(add_row(run));
    CV_TRY(cv_program_run(run->body, &run->call));
    const convolt_tensor *row = row_of(run, number);
    for (int i = 0; i < run->carried; i++) {
        if (appends(run, i))
            continue;
        run->arguments[CV_LOOP_CARRIED + i] = row[1 + i];
        if (number > 0)
            free_arrays(run, &row_of(run, number - 1)[1 + i], 1);
    }
    if (number > 0)
        free_arrays(run, row_of(run, number - 1), 1);
    return cv_array_read_integer(row, "the condition", goes_on);
}

/* Copies `part` to `place`, and moves that past it. */
static cv_status append(const loop *run, convolt_tensor *place, const convolt_tensor *part) {
    CV_TRY(cv_array_copy(run->backend, place, part, run->call.stream));
    place->data = (char *)place->data + cv_array_bytes(part);
    return CONVOLT_OK;
}

static cv_status join(const loop *run, int index, const convolt_tensor *first,
                      convolt_tensor *output) {
    CV_REQUIRE(first->type == CONVOLT_INT64 && first->rank == 1, "input %d is no sequence",
               CV_LOOP_CARRIED + index);
    cv_shape shape = *CV_SHAPE(first->dims[0]);
    for (int64_t step = 0; step < run->steps; step++)
        shape.dims[0] += row_of(run, step)[1 + index].dims[0];
    CV_TRY(cv_shape_check(&shape));
    cv_array_describe(output, CV_INT64, &shape);
    CV_TRY(cv_array_allocate(run->backend, output, run->call.stream));
    convolt_tensor place = *output;
    CV_TRY(append(run, &place, first));
    for (int64_t step = 0; step < run->steps; step++)
        CV_TRY(append(run, &place, &row_of(run, step)[1 + index]));
    return CONVOLT_OK;
}

/* What a value would have been in a loop of no steps. */
static cv_tensor as_declared(const convolt_port *port) {
    cv_tensor value = {.type = (cv_type)port->type};
    for (; value.shape.rank < port->rank; value.shape.rank++)
        value.shape.dims[value.shape.rank] = cv_max(port->dims[value.shape.rank], 0);
    return value;
}

static cv_status stack(const loop *run, int index, convolt_tensor *output) {
    const cv_loop_attrs *attrs = run->node->attrs;
    cv_tensor first = run->steps ? cv_array_view(&row_of(run, 0)[1 + index])
                                 : as_declared(&attrs->stacked[index - run->carried]);
    cv_shape shape = *CV_SHAPE(run->steps);
    CV_TRY(cv_shape_append(&shape, &first.shape, 0, first.shape.rank));
    CV_TRY(cv_shape_check(&shape));
    cv_array_describe(output, first.type, &shape);
    CV_TRY(cv_array_allocate(run->backend, output, run->call.stream));
    convolt_tensor place = *output;
    for (int64_t step = 0; step < run->steps; step++) {
        const convolt_tensor *part = &row_of(run, step)[1 + index];
        cv_tensor view = cv_array_view(part);
        CV_REQUIRE(view.type == first.type && cv_shape_equal(&view.shape, &first.shape),
                   "the parts of output %d differ in type or shape", index);
        CV_TRY(append(run, &place, part));
    }
    return CONVOLT_OK;
}

static cv_status iterate(loop *run, const cv_call *call) {
    const cv_node *node = run->node;
    int64_t count = INT64_MAX, goes_on = true;
    bool conditional = node->inputs[CV_LOOP_CONDITION] != NULL;
    if (node->inputs[CV_LOOP_COUNT])
        CV_TRY(cv_array_read_integer(&call->inputs[CV_LOOP_COUNT], "the count", &count));
    if (conditional)
        CV_TRY(cv_array_read_integer(&call->inputs[CV_LOOP_CONDITION], "the condition", &goes_on));
    memcpy(run->arguments, call->inputs, (size_t)node->input_count * sizeof *call->inputs);
    for (int i = 0; i < run->carried; i++)
        if (appends(run, i))
            run->arguments[CV_LOOP_CARRIED + i] = (convolt_tensor){CONVOLT_INT64, .rank = 1};
    while (run->steps < count && (goes_on || !conditional))
        CV_TRY(take_step(run, &goes_on));
    for (int i = 0; i < run->carried; i++)
        CV_TRY(appends(run, i)
                   ? join(run, i, &call->inputs[CV_LOOP_CARRIED + i], &call->outputs[i])
                   : cv_array_deliver(run->backend, &call->outputs[i],
                                      &run->arguments[CV_LOOP_CARRIED + i], call->stream));
    for (int i = run->carried; i < node->output_count; i++)
        CV_TRY(stack(run, i, &call->outputs[i]));
    return CONVOLT_OK;
}

cv_status cv_loop_run(const cv_stage *stage, const cv_call *call) {
    const cv_node *node = stage->node;
    loop run = {
        .node = node,
        .body = stage->subprograms[0],
        .backend = stage->subprograms[0]->device->backend,
        .call = *call,
        .carried = ((const cv_loop_attrs *)node->attrs)->carried,
        .width = 1 + (size_t)node->output_count,
    };
    int steps = 0;
    run.call.loop_steps = call->loop_steps ? call->loop_steps : &steps;
    run.call.inputs = run.arguments = cv_alloc((size_t)node->input_count, sizeof(convolt_tensor));
    CV_TRY_ALLOC(run.arguments);
    cv_status status = iterate(&run, call);
    free_arrays(&run, run.results, (size_t)run.steps * run.width);
    cv_free(run.results);
    cv_free(run.arguments);
    return status;
}
