#include "runtime/stack.h"

#include <string.h>

#include "runtime/array.h"
#include "runtime/rows.h"
#include "runtime/widen.h"

typedef struct {
    convolt_tensor *inputs, *outputs; /* with room for the largest batch */
    void *stream;
} lane;

struct cv_stack {
    cv_device *device;
    cv_program *program;
    int max_batch, input_count, output_count;
    size_t row_bytes;
    cv_region region;
    lane lanes[CV_LANES];

    /* Guarded by the device's `lookup`. */
    char **spare_pinned;
    int spare_count, pinned_count;
};

/* Enough for the rows of every lane, and for a batch that waits. */
static int most_pinned(const cv_stack *stack) {
    return (CV_LANES + 1) * stack->max_batch;
}

int cv_stack_fit(const cv_stack *stack, int rows) {
    int size = 1;
    while (2 * size <= rows)
        size *= 2;
    return rows >= stack->max_batch ? stack->max_batch : size;
}

static cv_call call_of(const cv_stack *stack, const lane *own, int rows) {
    for (int i = 0; i < stack->input_count; i++)
        own->inputs[i].dims[0] = rows;
    return (cv_call){.inputs = own->inputs, .outputs = own->outputs, .stream = own->stream};
}

static cv_status describe_lanes(cv_stack *stack, const convolt_tensor *row) {
    for (lane *own = stack->lanes; own < stack->lanes + CV_LANES; own++) {
        CV_TRY_ALLOC(own->inputs = cv_region_alloc(
                         &stack->region, (size_t)stack->input_count + (size_t)stack->output_count,
                         sizeof *own->inputs));
        own->outputs = own->inputs + stack->input_count;
        for (int i = 0; i < stack->input_count; i++) {
            own->inputs[i] = row[i];
            own->inputs[i].data = NULL;
            own->inputs[i].memory =
                stack->device->backend->device_memory ? CONVOLT_DEVICE : CONVOLT_HOST;
        }
    }
    for (int i = 0; i < stack->input_count; i++)
        stack->row_bytes += cv_array_bytes(&row[i]);
    CV_TRY_ALLOC(stack->spare_pinned = (char **)cv_region_alloc(
                     &stack->region, (size_t)most_pinned(stack), sizeof(char *)));
    return CONVOLT_OK;
}

static cv_status open_lane(const cv_stack *stack, lane *own) {
    cv_backend *backend = stack->device->backend;
    if (backend->device_memory)
        CV_TRY(backend->device_memory->stream_create(backend, &own->stream));
    cv_call call = call_of(stack, own, stack->max_batch);
    call.plan_only = true;
    CV_TRY(cv_program_run(stack->program, &call));
    for (int i = 0; i < stack->input_count + stack->output_count; i++)
        CV_TRY(cv_array_allocate(backend, &own->inputs[i], own->stream));
    return CONVOLT_OK;
}

static cv_status prove_and_plan(cv_stack *stack, bool *apart) {
    *apart = stack->program->whole && cv_segment_is_fixed(stack->program->whole);
    for (int rows = stack->max_batch; rows > 1 && *apart; rows = cv_stack_fit(stack, rows - 1))
        CV_TRY(cv_program_keeps_rows(stack->program, call_of(stack, stack->lanes, rows).inputs,
                                     apart));
    for (int rows = stack->max_batch; rows > 1 && *apart; rows = cv_stack_fit(stack, rows - 1)) {
        cv_call call = call_of(stack, stack->lanes, rows);
        call.plan_only = true;
        CV_TRY(cv_add_context(cv_program_run(stack->program, &call), "a batch of %d", rows));
    }
    for (int i = 0; i < cv_count_lanes(stack->device) && *apart; i++)
        CV_TRY(open_lane(stack, &stack->lanes[i]));
    return CONVOLT_OK;
}

cv_status cv_stack_create(const cv_program *usual, bool widens, const convolt_tensor *row,
                          int max_batch, cv_stack **result) {
    cv_stack *stack = cv_alloc(1, sizeof *stack);
    CV_TRY_ALLOC(stack);
    *stack = (cv_stack){.device = usual->device,
                        .max_batch = max_batch,
                        .input_count = usual->graph->input_count,
                        .output_count = usual->graph->output_count};
    bool apart = false;
    cv_status status = describe_lanes(stack, row);
    if (status == CONVOLT_OK) /* the sizes are few, so each gets kernels of its own */
        status = cv_widen(usual, widens ? 1 : 0, true, &stack->program);
    if (status == CONVOLT_OK)
        status = prove_and_plan(stack, &apart);
    if (status == CONVOLT_OK && apart)
        *result = stack;
    else
        cv_stack_free(stack);
    return status;
}

void cv_stack_free(cv_stack *stack) {
    if (!stack)
        return;
    cv_backend *backend = stack->device->backend;
    for (lane *own = stack->lanes; own < stack->lanes + CV_LANES && own->inputs; own++) {
        for (int i = 0; i < stack->input_count + stack->output_count; i++)
            cv_array_free(backend, &own->inputs[i], own->stream);
        if (own->stream)
            backend->device_memory->stream_free(backend, own->stream);
    }
    for (int i = 0; i < stack->spare_count; i++)
        backend->device_memory->free_pinned(backend, stack->spare_pinned[i]);
    cv_program_free(stack->program);
    cv_region_free(&stack->region);
    cv_free(stack);
}

/* NULL if there is none to be had; the copy to the device is then only slower. */
static char *borrow_pinned(cv_stack *stack) {
    cv_backend *backend = stack->device->backend;
    pthread_mutex_lock(&stack->device->lookup);
    void *pinned = stack->spare_count > 0 ? stack->spare_pinned[--stack->spare_count] : NULL;
    bool allocates = !pinned && stack->pinned_count < most_pinned(stack);
    stack->pinned_count += allocates;
    pthread_mutex_unlock(&stack->device->lookup);
    if (allocates)
        (void)backend->device_memory->allocate_pinned(backend, stack->row_bytes, &pinned);
    return pinned;
}

/* Each waiting thread copies its own row, so the batch itself has only the bus to wait for. */
cv_status cv_stack_stage(cv_stack *stack, cv_row *row) {
    cv_backend *backend = stack->device->backend;
    const convolt_tensor *inputs = row->call->inputs;
    bool any_on_host = false, any_on_device = false;
    for (int i = 0; i < stack->input_count; i++)
        *(inputs[i].memory == CONVOLT_HOST ? &any_on_host : &any_on_device) = true;
    if (any_on_device)
        CV_TRY(backend->device_memory->stream_finish(backend, row->call->stream));
    char *next = row->pinned = backend->device_memory && any_on_host ? borrow_pinned(stack) : NULL;
    for (int i = 0; next && i < stack->input_count; next += cv_array_bytes(&inputs[i++]))
        if (inputs[i].memory == CONVOLT_HOST)
            memcpy(next, inputs[i].data, cv_array_bytes(&inputs[i]));
    return CONVOLT_OK;
}

void cv_stack_unstage(cv_stack *stack, cv_row *row) {
    if (!row->pinned)
        return;
    pthread_mutex_lock(&stack->device->lookup);
    stack->spare_pinned[stack->spare_count++] = row->pinned;
    pthread_mutex_unlock(&stack->device->lookup);
}

static convolt_tensor row_of(const convolt_tensor *batch, int index) {
    convolt_tensor row = *batch;
    row.dims[0] = 1;
    row.data = (char *)batch->data + (size_t)index * cv_array_bytes(&row);
    return row;
}

static cv_status gather(const cv_stack *stack, const lane *own, const cv_row *row, int index) {
    cv_backend *backend = stack->device->backend;
    size_t offset = 0;
    for (int i = 0; i < stack->input_count; i++) {
        convolt_tensor source = row->call->inputs[i], target = row_of(&own->inputs[i], index);
        size_t bytes = cv_array_bytes(&source);
        if (row->pinned && source.memory == CONVOLT_HOST)
            source.data = row->pinned + offset;
        offset += bytes;
        if (backend->device_memory)
            CV_TRY(
                backend->device_memory->queue_copy(backend, &target, &source, bytes, own->stream));
        else
            memcpy(target.data, source.data, bytes);
    }
    return CONVOLT_OK;
}

static cv_status scatter(const cv_stack *stack, const lane *own, const cv_row *row, int index) {
    for (int i = 0; i < stack->output_count; i++) {
        convolt_tensor result = row_of(&own->outputs[i], index);
        CV_TRY(cv_array_deliver(stack->device->backend, &row->call->outputs[i], &result, NULL));
    }
    return CONVOLT_OK;
}

void cv_stack_run(cv_stack *stack, int lane_index, cv_row *rows, int count) {
    cv_backend *backend = stack->device->backend;
    const lane *own = &stack->lanes[lane_index];
    cv_call call = call_of(stack, own, count);
    cv_status status = CONVOLT_OK;
    const cv_row *member = rows;
    for (int i = 0; i < count && status == CONVOLT_OK; i++, member = member->next)
        status = gather(stack, own, member, i);
    if (status == CONVOLT_OK)
        status = cv_program_run(stack->program, &call);
    for (int i = 0; i < count && status == CONVOLT_OK; i++, rows = rows->next)
        rows->is_done = scatter(stack, own, rows, i) == CONVOLT_OK;
    if (status != CONVOLT_OK && own->stream) /* queued copies may still be reading the rows */
        (void)backend->device_memory->stream_finish(backend, own->stream);
}
