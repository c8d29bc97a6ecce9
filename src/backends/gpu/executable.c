/* Turns a plan into launches: generates and compiles its kernels, and lays out their arguments. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "backends/gpu/choose.h"
#include "backends/gpu/operators/overrides.h"
#include "backends/gpu/operators/window.h"
#include "base/numbers.h"
#include "ops/conv.h"
#include "ops/pool.h"

/* Leaves room for tiles that hang over the end of a tensor. */
#define LARGEST_NARROW_COUNT (INT64_C(1) << 30)

/* Windows index their input as if its padding were there. */
static double padded_count(const cv_node *node) {
    cv_geometry geometry = cv_window_node_geometry(node);
    const cv_window *window = &geometry.window;
    double count = (double)geometry.batch * (double)cv_round_up(geometry.in_channels, 8);
    for (int axis = 0; axis < CV_MAX_SPATIAL; axis++)
        count *= (double)geometry.in[axis] + fabs((double)window->pad_begin[axis]) +
                 fabs((double)window->pad_end[axis]);
    return count;
}

static bool needs_wide_indices(const cv_graph *graph) {
    for (const cv_node *node = graph->first; node; node = node->next)
        if ((node->op == &cv_conv_op || node->op == &cv_pool_op) &&
            padded_count(node) > (double)LARGEST_NARROW_COUNT)
            return true;
    for (const cv_value *value = graph->newest_value; value; value = value->older) {
        const cv_buffer *buffer = value->layout.buffer;
        if (buffer && (cv_shape_count(&value->shape) > LARGEST_NARROW_COUNT ||
                       buffer->bytes / cv_type_size(buffer->storage) > LARGEST_NARROW_COUNT))
            return true;
    }
    return cv_override("wide_indices", NULL, 0);
}

/* A task goes through its rows against the task that made its largest input, and so finds the first
 * of them in the L2 cache. `written` has the direction that each buffer was last written in. */
static cv_direction take_direction(const cv_generator *generator, const cv_plan_task *task,
                                   cv_direction *written) {
    /* The largest tiles on mma.sync have no registers for a direction. */
    if (!cv_gpu_has(generator->traits.gpu, CV_WARPGROUP_MMA))
        return CV_EITHER_WAY;
    const cv_buffer *largest = NULL;
    for (int n = 0; n < task->node_count; n++)
        for (int i = 0; i < task->nodes[n]->input_count; i++) {
            const cv_value *input = task->nodes[n]->inputs[i];
            const cv_buffer *buffer = input ? input->layout.buffer : NULL;
            if (buffer && buffer->home == CV_IN_ARENA &&
                (!largest || buffer->bytes > largest->bytes))
                largest = buffer;
        }
    cv_direction direction = generator->plan->shapes_vary ? CV_FORWARDS : CV_EITHER_WAY;
    if (largest && largest->bytes >= (size_t)cv_streamed_bytes(generator->traits.gpu))
        direction = written[largest->index] == CV_BACKWARDS ? CV_FORWARDS : CV_BACKWARDS;
    for (int n = 0; n < task->node_count; n++)
        written[task->nodes[n]->outputs[0]->layout.buffer->index] = direction;
    return direction;
}

static cv_status generate(cv_generator *generator, cv_region *region) {
    cv_direction *written =
        cv_region_alloc(region, (size_t)generator->plan->buffer_count, sizeof *written);
    CV_TRY_ALLOC(written);
    for (; generator->task < generator->plan->task_count; generator->task++) {
        const cv_plan_task *task = &generator->plan->tasks[generator->task];
        generator->direction = take_direction(generator, task, written);
        CV_TRY(cv_node_context(cv_gpu_emit(generator, task), task->nodes[0]));
    }
    return CONVOLT_OK;
}

static cv_status compile(cv_gpu *gpu, const cv_generator *generator, cv_region *region,
                         cv_gpu_kernel ***compiled) {
    int count = 0;
    for (const cv_kernel *kernel = generator->first; kernel; kernel = kernel->next)
        count++;
    const char **sources = cv_region_alloc(region, (size_t)count, sizeof(char *));
    *compiled = cv_region_alloc(region, (size_t)count, sizeof(cv_gpu_kernel *));
    CV_TRY_ALLOC(sources && *compiled);
    count = 0;
    for (const cv_kernel *kernel = generator->first; kernel; kernel = kernel->next)
        sources[count++] = kernel->source.chars;
    return cv_gpu_load_kernels(gpu, sources, count, *compiled);
}

static cv_status allocate_tables(cv_gpu_executable *executable, const cv_generator *generator) {
    size_t kernels = 0, pointers = 0, sizes = 0, tasks = (size_t)executable->plan->task_count;
    for (const cv_kernel *kernel = generator->first; kernel; kernel = kernel->next) {
        kernels++;
        pointers += (size_t)kernel->pointer_count;
        sizes += (size_t)kernel->size_count;
    }
    cv_region *region = &executable->region;
    executable->launches = cv_region_alloc(region, kernels, sizeof(cv_gpu_launch));
    executable->arguments = cv_region_alloc(region, pointers + sizes, sizeof(uint64_t));
    executable->relocations = cv_region_alloc(region, pointers, sizeof(cv_gpu_relocation));
    executable->weights = cv_region_alloc(region, pointers, sizeof(cv_packed *));
    executable->task_ends = cv_region_alloc(region, tasks, sizeof(int));
    executable->kernel_names = cv_region_alloc(region, tasks, sizeof(char *));
    CV_TRY_ALLOC(executable->launches && executable->arguments && executable->relocations &&
                 executable->weights && executable->task_ends && executable->kernel_names);
    return CONVOLT_OK;
}

static cv_status add_pointer(cv_gpu_backend *backend, cv_gpu_executable *executable,
                             const cv_address *address) {
    int word = executable->argument_words++;
    if (address->kind == CV_AT_CONSTANT || address->kind == CV_AT_PACKED)
        return cv_gpu_constant_address(backend, executable, address, &executable->arguments[word]);
    const cv_graph *graph = executable->plan->graph;
    int port = address->kind == CV_AT_ARENA ? -1 : address->port;
    if (address->kind == CV_AT_OUTPUT)
        port += graph->input_count;
    if (address->kind == CV_AT_BAD_INDEX) {
        port = graph->input_count + graph->output_count;
        executable->reports_indices = true;
    }
    if (address->kind == CV_AT_COUNTERS)
        port = graph->input_count + graph->output_count + 1;
    executable->relocations[executable->relocation_count++] =
        (cv_gpu_relocation){executable->launch_count, word, port, address->offset};
    return CONVOLT_OK;
}

/* A task's first launch waits for the tasks before it, and each other for the launch before. */
static cv_status order_launch(cv_gpu_executable *executable, int task, cv_gpu_launch *launch) {
    const cv_plan_task *planned = &executable->plan->tasks[task];
    bool is_first = executable->task_ends[task] == 0;
    launch->after_count = is_first ? planned->after_count : 1;
    int *after = cv_region_alloc(&executable->region, (size_t)launch->after_count, sizeof(int));
    CV_TRY_ALLOC(launch->after = after);
    for (int i = 0; i < launch->after_count; i++)
        after[i] = executable->task_ends[is_first ? planned->after[i] : task] - 1;
    executable->task_ends[task] = ++executable->launch_count;
    return CONVOLT_OK;
}

static cv_status add_launch(cv_gpu_backend *backend, cv_gpu_executable *executable,
                            const cv_kernel *kernel, cv_gpu_kernel *compiled) {
    cv_gpu_launch *launch = &executable->launches[executable->launch_count];
    *launch = (cv_gpu_launch){
        .kernel = compiled,
        .grid = {kernel->blocks, 1, kernel->depth},
        .threads = kernel->threads,
        .shared_bytes = kernel->shared_bytes,
        .arguments = executable->arguments + executable->argument_words,
        .argument_bytes = (size_t)(kernel->pointer_count + kernel->size_count) * sizeof(uint64_t),
        .map_count = kernel->map_count,
        .may_start_early = true};
    if (kernel->map_count > 0)
        CV_TRY_ALLOC(launch->maps =
                         cv_region_copy(&executable->region, kernel->maps, sizeof kernel->maps));
    for (int i = 0; i < kernel->pointer_count; i++)
        CV_TRY(add_pointer(backend, executable, &kernel->pointers[i]));
    for (int i = 0; i < kernel->size_count; i++)
        executable->arguments[executable->argument_words++] = (uint64_t)kernel->sizes[i];
    executable->slows_on_nan |= kernel->slows_on_nan;
    const char **name = &executable->kernel_names[kernel->task];
    char names[2 * sizeof kernel->name];
    snprintf(names, sizeof names, "%.40s%s%s", *name ? *name : "", *name ? " + " : "",
             kernel->name);
    CV_TRY_ALLOC(*name = cv_region_string(&executable->region, names, strlen(names)));
    return order_launch(executable, kernel->task, launch);
}

static cv_status build(cv_gpu_backend *backend, cv_generator *generator,
                       cv_gpu_executable *executable) {
    cv_gpu_kernel **compiled = NULL;
    CV_TRY(generate(generator, &executable->region));
    CV_TRY(compile(backend->gpu, generator, &executable->region, &compiled));
    CV_TRY(allocate_tables(executable, generator));
    executable->arena_bytes = generator->arena_bytes;
    executable->counter_bytes = (size_t)generator->counters * sizeof(int);
    for (cv_kernel *kernel = generator->first; kernel; kernel = kernel->next, compiled++) {
        if (kernel->packed_bytes > 0)
            CV_TRY(cv_gpu_pack_weights(backend, executable, kernel, *compiled));
        else
            CV_TRY(add_launch(backend, executable, kernel, *compiled));
    }
    CV_TRY(cv_gpu_stream_finish(backend->gpu, backend->packing_stream));
    for (int task = 0; task < executable->plan->task_count; task++)
        cv_plan_release_weights(executable->plan, &executable->plan->tasks[task]);
    return CONVOLT_OK;
}

cv_status cv_gpu_prepare(cv_backend *base, cv_plan *plan, cv_executable **result) {
    cv_gpu_backend *backend = (cv_gpu_backend *)base;
    cv_gpu_executable *executable = cv_alloc(1, sizeof *executable);
    CV_TRY_ALLOC(executable);
    executable->plan = plan;
    cv_generator generator = {.traits = backend->traits,
                              .plan = plan,
                              .wide_indices = needs_wide_indices(plan->graph),
                              .arena_bytes = plan->arena_bytes};
    cv_status status = cv_gpu_enter(backend->gpu);
    if (status == CONVOLT_OK) {
        status = build(backend, &generator, executable);
        cv_gpu_leave(backend->gpu);
    }
    cv_generator_free_kernels(&generator);
    if (status == CONVOLT_OK) {
        *result = executable;
    } else {
        char cause[CV_MESSAGE_BYTES];
        memcpy(cause, convolt_error_message(), sizeof cause);
        cv_gpu_release(base, executable);
        cv_set_message("%s", cause);
    }
    return status;
}

void cv_gpu_release(cv_backend *base, cv_executable *released) {
    cv_gpu_backend *backend = (cv_gpu_backend *)base;
    cv_gpu_executable *executable = released;
    if (cv_gpu_enter(backend->gpu) == CONVOLT_OK) {
        cv_gpu_wait_for_contexts(backend);
        for (int i = 0; i < CV_GPU_CONTEXTS; i++)
            if (executable->bindings[i].graph)
                cv_gpu_graph_free(backend->gpu, executable->bindings[i].graph);
        cv_gpu_release_weights(backend, executable);
        cv_gpu_leave(backend->gpu);
    }
    for (int i = 0; i < CV_GPU_CONTEXTS; i++)
        cv_free(executable->bindings[i].launches);
    cv_region_free(&executable->region);
    cv_free(executable);
}
