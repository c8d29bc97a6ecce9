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
    void *upload_stream;

    /* Guarded by the device's `lookup`. A buffer gets its memory when it is first used. */
    cv_row_buffer **spare_buffers;
    int spare_count;
};

/* Enough for the rows of every lane, and for a batch that waits. */
static int count_buffers(const cv_stack *stack) {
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
    return CONVOLT_OK;
}

static cv_status open_uploads(cv_stack *stack) {
    cv_backend *backend = stack->device->backend;
    size_t count = (size_t)count_buffers(stack);
    cv_row_buffer *buffers = cv_region_alloc(&stack->region, count, sizeof *buffers);
    stack->spare_buffers = cv_region_alloc(&stack->region, count, sizeof(cv_row_buffer *));
    CV_TRY_ALLOC(buffers && stack->spare_buffers);
    CV_TRY(backend->device_memory->stream_create(backend, &stack->upload_stream));
    for (size_t i = 0; i < count; i++)
        stack->spare_buffers[stack->spare_count++] = &buffers[i];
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
    for (int i = 0; i < CV_LANES && *apart; i++)
        CV_TRY(open_lane(stack, &stack->lanes[i]));
    return *apart && stack->device->backend->device_memory ? open_uploads(stack) : CONVOLT_OK;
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
    if (stack->upload_stream)
        (void)backend->device_memory->stream_finish(backend, stack->upload_stream);
    for (int i = 0; i < stack->spare_count && stack->upload_stream; i++) {
        backend->device_memory->free_pinned(backend, stack->spare_buffers[i]->pinned);
        backend->device_memory->free(backend, stack->spare_buffers[i]->device,
                                     stack->upload_stream);
    }
    if (stack->upload_stream)
        backend->device_memory->stream_free(backend, stack->upload_stream);
    cv_program_free(stack->program);
    cv_region_free(&stack->region);
    cv_free(stack);
}

static cv_status upload(const cv_stack *stack, const cv_row *row) {
    cv_backend *backend = stack->device->backend;
    const cv_device_memory *memory = backend->device_memory;
    cv_row_buffer *buffer = row->buffer;
    if (!buffer->pinned)
        CV_TRY(memory->allocate_pinned(backend, stack->row_bytes, (void **)&buffer->pinned));
    if (!buffer->device)
        CV_TRY(memory->allocate(backend, stack->row_bytes, stack->upload_stream,
                                (void **)&buffer->device));
    const convolt_tensor *inputs = row->call->inputs;
    char *next = buffer->pinned;
    for (int i = 0; i < stack->input_count; next += cv_array_bytes(&inputs[i++]))
        if (inputs[i].memory == CONVOLT_HOST)
            memcpy(next, inputs[i].data, cv_array_bytes(&inputs[i]));
    return memory->queue_copy(
        backend, &(convolt_tensor){.memory = CONVOLT_DEVICE, .data = buffer->device},
        &(convolt_tensor){.data = buffer->pinned}, stack->row_bytes, stack->upload_stream);
}

/* Each waiting thread sends its own row to the device, so the batch itself starts at once. A row
 * that gets no buffer is only slower. */
cv_status cv_stack_stage(cv_stack *stack, cv_row *row) {
    cv_backend *backend = stack->device->backend;
    const convolt_tensor *inputs = row->call->inputs;
    bool any_on_host = false, any_on_device = false;
    for (int i = 0; i < stack->input_count; i++)
        *(inputs[i].memory == CONVOLT_HOST ? &any_on_host : &any_on_device) = true;
    if (any_on_device)
        CV_TRY(backend->device_memory->stream_finish(backend, row->call->stream));
    pthread_mutex_lock(&stack->device->lookup);
    if (any_on_host && stack->spare_count > 0)
        row->buffer = stack->spare_buffers[--stack->spare_count];
    pthread_mutex_unlock(&stack->device->lookup);
    if (row->buffer && upload(stack, row) != CONVOLT_OK)
        cv_stack_unstage(stack, row);
    return CONVOLT_OK;
}

void cv_stack_unstage(cv_stack *stack, cv_row *row) {
    if (!row->buffer)
        return;
    pthread_mutex_lock(&stack->device->lookup);
    stack->spare_buffers[stack->spare_count++] = row->buffer;
    pthread_mutex_unlock(&stack->device->lookup);
    row->buffer = NULL;
}

static cv_status follow_uploads(const cv_stack *stack, const lane *own) {
    cv_backend *backend = stack->device->backend;
    convolt_event *uploaded = NULL;
    CV_TRY(backend->device_memory->event_record(backend, stack->upload_stream, &uploaded));
    cv_status status = backend->device_memory->stream_wait(backend, own->stream, uploaded);
    backend->device_memory->event_free(backend, uploaded);
    return status;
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
        if (row->buffer && source.memory == CONVOLT_HOST)
            source =
                (convolt_tensor){.memory = CONVOLT_DEVICE, .data = row->buffer->device + offset};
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
    cv_status status = own->stream ? follow_uploads(stack, own) : CONVOLT_OK;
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
