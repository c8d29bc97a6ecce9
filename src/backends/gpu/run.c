/* Points an executable at a context and the caller's tensors, and replays it. */
#include <string.h>

#include "backends/gpu/staging.h"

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
    if ((is_first_run && executable->plan->shapes_vary) || executable->launch_count < 2) {
        for (int i = 0; i < executable->launch_count; i++)
            CV_TRY(cv_gpu_launch_kernel(gpu, &binding->launches[i], stream));
        return CONVOLT_OK;
    }
    if (!binding->graph)
        CV_TRY(
            cv_gpu_graph_create(gpu, binding->launches, executable->launch_count, &binding->graph));
    return cv_gpu_graph_replay(gpu, binding->graph, stream);
}

static cv_status run_in_context(const cv_staging *staging, cv_gpu_binding *binding) {
    cv_gpu *gpu = staging->backend->gpu;
    const cv_gpu_executable *executable = staging->executable;
    const cv_run *run = staging->run;
    bool is_first_run = !binding->launches;
    if (is_first_run)
        CV_TRY(create_binding(executable, binding));
    CV_TRY(cv_staging_begin(staging, binding->ports));
    CV_TRY(relocate(gpu, executable, staging->context->arena, binding));
    if (run->microseconds) {
        CV_TRY(
            cv_gpu_time_tasks(gpu, executable, binding->launches, run->stream, run->microseconds));
        CV_TRY(cv_staging_begin(staging, binding->ports)); /* forgets the leftovers' bad indices */
    }
    CV_TRY(launch(gpu, executable, binding, is_first_run, run->stream));
    CV_TRY(cv_staging_end(staging));
    return cv_gpu_event_record(gpu, staging->context->finished, run->stream);
}

/* After a failure, queued work may still use the context, and the graph may be half updated. */
static void recover(cv_gpu *gpu, cv_gpu_binding *binding, void *stream) {
    char cause[CV_MESSAGE_BYTES];
    memcpy(cause, convolt_error_message(), sizeof cause);
    (void)cv_gpu_stream_finish(gpu, stream);
    if (binding->graph)
        cv_gpu_graph_free(gpu, binding->graph);
    binding->graph = NULL;
    cv_set_message("%s", cause);
}

static cv_status borrow_and_run(cv_gpu_backend *backend, cv_gpu_executable *executable,
                                const cv_run *run) {
    cv_staging staging = {backend, executable, run, NULL};
    cv_gpu_context *context = NULL;
    cv_gpu_needs needs = cv_staging_measure(&staging);
    CV_TRY(cv_gpu_borrow_context(backend, run->stream, &needs, &context));
    cv_run placed = *run;
    placed.stream = context->stream;
    staging.run = &placed;
    staging.context = context;
    cv_gpu_binding *binding = &executable->bindings[context - backend->contexts];
    cv_status status = run_in_context(&staging, binding);
    if (status != CONVOLT_OK)
        recover(backend->gpu, binding, placed.stream);
    cv_gpu_return_context(backend, context);
    return status;
}

cv_status cv_gpu_run(cv_backend *base, cv_executable *executable, const cv_run *run) {
    cv_gpu_backend *backend = (cv_gpu_backend *)base;
    CV_TRY(cv_gpu_enter(backend->gpu));
    cv_status status = borrow_and_run(backend, executable, run);
    cv_gpu_leave(backend->gpu);
    return status;
}
