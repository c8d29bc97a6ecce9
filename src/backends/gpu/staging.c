#include "backends/gpu/staging.h"

#include <string.h>

#include "base/numbers.h"

enum {
    KERNEL_ALIGNMENT = 16,
    LARGEST_DIRECT_OUTPUT = 32 << 10, /* kernels write these straight to pinned memory */
    COPY_PIECE = 16 << 10,
    SMALLEST_SHARED_COPY = 512 << 10,
    UPLOAD_ROUND = 4 << 20,
    MAX_COPIERS = 8,
};

typedef struct {
    const convolt_tensor *tensor;
    bool is_input;
    size_t bytes;
    char *given;  /* the caller's data */
    char *device; /* what kernels address */
    char *pinned; /* NULL for a tensor in device memory */
} staged_port;

typedef struct {
    int next_port;
    size_t arena_bytes, pinned_bytes;
} port_walk;

static char *take(char *memory, size_t *used, size_t bytes) {
    *used += (size_t)cv_round_up((int64_t)bytes, CV_ARENA_ALIGNMENT);
    return memory ? memory + *used - (size_t)cv_round_up((int64_t)bytes, CV_ARENA_ALIGNMENT) : NULL;
}

static port_walk first_port(const cv_staging *staging) {
    return (port_walk){.arena_bytes = staging->executable->arena_bytes};
}

static bool next_port(const cv_staging *staging, port_walk *walk, staged_port *port) {
    const cv_graph *graph = staging->executable->plan->graph;
    int index = walk->next_port++, output = index - graph->input_count;
    if (output >= graph->output_count)
        return false;
    const cv_value *value = output < 0 ? graph->inputs[index] : graph->outputs[output];
    const convolt_tensor *tensor =
        output < 0 ? &staging->run->inputs[index] : &staging->run->outputs[output];
    *port = (staged_port){tensor, output < 0, .given = tensor->data};
    if (output >= 0 || !value->constant)
        port->bytes = (size_t)cv_shape_count(&value->shape) * cv_type_size(value->type);
    if (staging->first_row)
        port->given += port->bytes / (size_t)value->shape.dims[0] * (size_t)staging->first_row;
    port->device = port->given;

    const cv_gpu_context *context = staging->context;
    bool on_host = tensor->memory == CONVOLT_HOST;
    if (on_host)
        port->pinned = take(context ? context->pinned : NULL, &walk->pinned_bytes, port->bytes);
    if (on_host && !port->is_input && port->bytes <= LARGEST_DIRECT_OUTPUT)
        port->device = port->pinned;
    else if (on_host || (uintptr_t)port->given % KERNEL_ALIGNMENT != 0)
        port->device = take(context ? context->arena : NULL, &walk->arena_bytes, port->bytes);
    return true;
}

/* After the last port. Like any pinned memory, it makes the run wait for the device. */
static int *take_index_report(const cv_staging *staging, port_walk *walk) {
    char *pinned = staging->context ? staging->context->pinned : NULL;
    if (!staging->executable->reports_indices)
        return NULL;
    return (int *)take(pinned, &walk->pinned_bytes, sizeof(int));
}

cv_gpu_needs cv_staging_measure(const cv_staging *staging) {
    port_walk walk = first_port(staging);
    bool all_on_host = true;
    for (staged_port port; next_port(staging, &walk, &port);)
        all_on_host &= port.tensor->memory == CONVOLT_HOST;
    take_index_report(staging, &walk);
    /* Runs that touch none of the caller's device memory need not queue on the default stream. */
    return (cv_gpu_needs){walk.arena_bytes, walk.pinned_bytes, staging->executable->counter_bytes,
                          .own_stream = all_on_host && !staging->run->stream};
}

typedef struct {
    char *target;
    const char *source;
    int64_t bytes;
} host_copy;

static void copy_piece(void *context, int64_t piece, int worker) {
    (void)worker;
    const host_copy *copy = context;
    int64_t start = piece * COPY_PIECE;
    memcpy(copy->target + start, copy->source + start,
           (size_t)cv_min(COPY_PIECE, copy->bytes - start));
}

/* One core cannot keep up with the bus. */
static cv_status copy_on_host(cv_gpu_backend *backend, host_copy copy) {
    if (copy.bytes < SMALLEST_SHARED_COPY) {
        memcpy(copy.target, copy.source, (size_t)copy.bytes);
        return CONVOLT_OK;
    }
    cv_status status = CONVOLT_OK;
    pthread_mutex_lock(&backend->lock);
    if (!backend->copiers) {
        int threads = backend->threads > 0 ? backend->threads : cv_usable_cpus();
        status = cv_thread_pool_create((int)cv_min(threads, MAX_COPIERS), &backend->copiers);
    }
    pthread_mutex_unlock(&backend->lock);
    CV_TRY(status);
    cv_parallel_for(backend->copiers, cv_ceil_div(copy.bytes, COPY_PIECE), copy_piece, &copy);
    return CONVOLT_OK;
}

/* The bus moves one round while the host copies the next. */
cv_status cv_gpu_upload(cv_gpu_backend *backend, char *device, char *pinned, const void *source,
                        size_t bytes, void *stream) {
    for (size_t start = 0; start < bytes; start += UPLOAD_ROUND) {
        int64_t round = cv_min(UPLOAD_ROUND, (int64_t)(bytes - start));
        const char *given = (const char *)source + start;
        if (pinned)
            CV_TRY(copy_on_host(backend, (host_copy){pinned + start, given, round}));
        CV_TRY(cv_gpu_copy(backend->gpu, device + start, CONVOLT_DEVICE,
                           pinned ? pinned + start : given, CONVOLT_HOST, (size_t)round, stream));
    }
    return CONVOLT_OK;
}

cv_status cv_staging_begin(const cv_staging *staging, char **ports) {
    port_walk walk = first_port(staging);
    for (staged_port port; next_port(staging, &walk, &port);) {
        *ports++ = port.device;
        if (!port.is_input || port.bytes == 0 || port.device == port.given)
            continue;
        if (port.pinned)
            CV_TRY(cv_gpu_upload(staging->backend, port.device, port.pinned, port.given, port.bytes,
                                 staging->context->stream));
        else
            CV_TRY(cv_gpu_copy(staging->backend->gpu, port.device, CONVOLT_DEVICE, port.given,
                               CONVOLT_DEVICE, port.bytes, staging->context->stream));
    }
    int *report = take_index_report(staging, &walk);
    if (report)
        *report = 0;
    ports[0] = (char *)report;
    ports[1] = staging->context->counters;
    return CONVOLT_OK;
}

cv_status cv_staging_queue_outputs(const cv_staging *staging) {
    cv_gpu *gpu = staging->backend->gpu;
    port_walk walk = first_port(staging);
    for (staged_port port; next_port(staging, &walk, &port);) {
        void *target = port.pinned ? port.pinned : port.given;
        if (!port.is_input && port.bytes > 0 && port.device != target)
            CV_TRY(cv_gpu_copy(gpu, target, port.tensor->memory, port.device, CONVOLT_DEVICE,
                               port.bytes, staging->context->stream));
    }
    return CONVOLT_OK;
}

cv_status cv_staging_end(const cv_staging *staging) {
    port_walk walk = first_port(staging);
    for (staged_port port; next_port(staging, &walk, &port);)
        continue;
    const int *report = take_index_report(staging, &walk);
    if (walk.pinned_bytes == 0)
        return CONVOLT_OK;
    CV_TRY(cv_gpu_stream_finish(staging->backend->gpu, staging->context->stream));
    if (report && *report > 0)
        return cv_node_context(cv_fail(CONVOLT_INVALID_ARGUMENT, "an index is out of range"),
                               staging->executable->plan->tasks[*report - 1].nodes[0]);
    walk = first_port(staging);
    for (staged_port port; next_port(staging, &walk, &port);)
        if (!port.is_input && port.pinned && port.bytes > 0)
            CV_TRY(copy_on_host(staging->backend,
                                (host_copy){port.given, port.pinned, (int64_t)port.bytes}));
    return CONVOLT_OK;
}
