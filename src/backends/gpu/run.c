/* Points an executable at a context and the caller's tensors, and replays it. */
#include <string.h>

#include "backends/gpu/staging.h"
#include "base/numbers.h"

/* One part of a batch is copied while the kernels of the two before it overlap. */
enum { PARTS_AT_ONCE = 3 };

/* One allocation holds the launches, their arguments and the ports. */
static cv_status create_binding(const cv_gpu_executable *executable, cv_gpu_binding *binding) {
    const cv_graph *graph = executable->plan->graph;
    size_t launch_bytes = (size_t)executable->launch_count * sizeof(cv_gpu_launch);
    size_t argument_bytes = (size_t)executable->argument_words * sizeof(uint64_t);
    size_t port_bytes = (size_t)(graph->input_count + graph->output_count + 2) * sizeof(char *);
    CV_TRY_ALLOC(binding->launches = cv_alloc(1, launch_bytes + argument_bytes + port_bytes));
    binding->arguments = (uint64_t *)(binding->launches + executable->launch_count);
    binding->ports = (char **)(binding->arguments + executable->argument_words);
    memcpy(binding->arguments, executable->arguments, argument_bytes);
    for (int i = 0; i < executable->launch_count; i++) {
        binding->launches[i] = executable->launches[i];
        const uint64_t *original = executable->launches[i].arguments;
        binding->launches[i].arguments = binding->arguments + (original - executable->arguments);
    }
    return CONVOLT_OK;
}

/* Only the launches whose pointers have moved are updated in the graph. */
static cv_status relocate(cv_gpu *gpu, const cv_gpu_executable *executable, char *arena,
                          cv_gpu_binding *binding) {
    bool moved = false;
    for (int i = 0; i < executable->relocation_count; i++) {
        const cv_gpu_relocation *entry = &executable->relocations[i];
        char *base = entry->port < 0 ? arena : binding->ports[entry->port];
        uint64_t word = (uint64_t)(uintptr_t)base + (uint64_t)entry->offset;
        moved |= binding->arguments[entry->word] != word;
        binding->arguments[entry->word] = word;
        if (i + 1 < executable->relocation_count && entry[1].launch == entry->launch)
            continue;
        if (moved && binding->graph)
            CV_TRY(cv_gpu_graph_update(gpu, binding->graph, entry->launch,
                                       binding->launches[entry->launch].arguments));
        moved = false;
    }
    return CONVOLT_OK;
}

static cv_status launch(cv_gpu *gpu, const cv_gpu_executable *executable, cv_gpu_binding *binding,
                        bool is_first_run, void *stream) {
    /* A graph costs more to build than one run saves, and this size may never come again. */
    if ((is_first_run && executable->plan->shapes_vary) || executable->launch_count == 0) {
        for (int i = 0; i < executable->launch_count; i++)
            CV_TRY(cv_gpu_launch_kernel(gpu, &binding->launches[i], stream));
        return CONVOLT_OK;
    }
    if (!binding->graph)
        CV_TRY(
            cv_gpu_graph_create(gpu, binding->launches, executable->launch_count, &binding->graph));
    return cv_gpu_graph_replay(gpu, binding->graph, stream);
}

static cv_status queue_in_context(const cv_staging *part, cv_gpu_binding *binding) {
    cv_gpu *gpu = part->backend->gpu;
    const cv_gpu_executable *executable = part->executable;
    void *stream = part->context->stream;
    bool is_first_run = !binding->launches;
    if (is_first_run)
        CV_TRY(create_binding(executable, binding));
    CV_TRY(cv_staging_begin(part, binding->ports));
    CV_TRY(relocate(gpu, executable, part->context->arena, binding));
    if (part->run->microseconds) {
        CV_TRY(
            cv_gpu_time_tasks(gpu, executable, binding->launches, stream, part->run->microseconds));
        CV_TRY(cv_staging_begin(part, binding->ports)); /* forgets the leftovers' bad indices */
    }
    CV_TRY(launch(gpu, executable, binding, is_first_run, stream));
    CV_TRY(cv_staging_queue_outputs(part));
    return cv_gpu_mark_context(gpu, part->context);
}

/* The part has a context afterwards, even after a failure, unless none was to be had. */
static cv_status start_part(cv_staging *part, cv_gpu_executable *executable, bool only_if_free) {
    cv_gpu_backend *backend = part->backend;
    cv_gpu_needs needs = cv_staging_measure(part);
    needs.only_if_free = only_if_free;
    CV_TRY(cv_gpu_borrow_context(backend, &backend->for_runs, part->run->stream, &needs,
                                 &part->context));
    if (!part->context)
        return CONVOLT_OK;
    cv_gpu_binding *binding = &executable->bindings[part->context - backend->for_runs.contexts];
    cv_status status = queue_in_context(part, binding);
    if (status != CONVOLT_OK && binding->graph) { /* it may be half updated */
        cv_gpu_drain_context(backend, part->context);
        cv_gpu_graph_free(backend->gpu, binding->graph);
        binding->graph = NULL;
    }
    return status;
}

/* `status` is that of the run so far. */
static cv_status end_part(const cv_staging *part, cv_status status) {
    if (status == CONVOLT_OK)
        status = cv_staging_end(part);
    if (status != CONVOLT_OK)
        cv_gpu_drain_context(part->backend, part->context);
    cv_gpu_return_context(part->backend, &part->backend->for_runs, part->context);
    return status;
}

/* Most runs are one part. A thread that holds a context never waits for another. */
static cv_status run_parts(cv_gpu_backend *backend, cv_gpu_executable *executable,
                           const cv_run *run) {
    int64_t rows = cv_max(run->rows, 1);
    int64_t step = run->rows ? executable->plan->graph->inputs[0]->shape.dims[0] : 1;
    cv_staging parts[PARTS_AT_ONCE];
    cv_status status = CONVOLT_OK;
    int64_t started = 0, ended = 0;
    do {
        cv_staging *part = &parts[started % PARTS_AT_ONCE];
        if (status == CONVOLT_OK && started * step < rows && started < ended + PARTS_AT_ONCE) {
            /* The last part may repeat rows of the one before it. */
            *part = (cv_staging){backend, executable, run,
                                 .first_row = cv_min(started * step, rows - step)};
            status = start_part(part, executable, started > ended);
            started += part->context != NULL;
            if (part->context)
                continue;
        }
        if (started > ended)
            status = end_part(&parts[ended++ % PARTS_AT_ONCE], status);
    } while (started > ended || (status == CONVOLT_OK && started * step < rows));
    return status;
}

cv_status cv_gpu_run(cv_backend *base, cv_executable *executable, const cv_run *run) {
    cv_gpu_backend *backend = (cv_gpu_backend *)base;
    CV_TRY(cv_gpu_enter(backend->gpu));
    cv_status status = run_parts(backend, executable, run);
    cv_gpu_leave(backend->gpu);
    return status;
}
