/* Per-task times as they are within a real run: overlapped, and with the caches as the tasks
 * before leave them. */
#include <math.h>

#include "backends/gpu/gpu_backend.h"

enum { TRIALS = 3, REPLAYS = 6, RUN_UP_MICROSECONDS = 50 };

typedef struct {
    cv_gpu *gpu;
    void *stream, *start, *end;
} stopwatch;

typedef struct {
    cv_gpu_launch *launches;
    int *after;
} window_scratch;

/* The least of a few trials. An untimed replay goes first, so that the GPU never waits for us. */
static cv_status time_graph(const stopwatch *watch, cv_gpu_graph *graph, double *microseconds) {
    *microseconds = INFINITY;
    for (int trial = 0; trial < TRIALS; trial++) {
        double elapsed = 0;
        CV_TRY(cv_gpu_graph_replay(watch->gpu, graph, watch->stream));
        CV_TRY(cv_gpu_event_record(watch->gpu, watch->start, watch->stream));
        for (int i = 0; i < REPLAYS; i++)
            CV_TRY(cv_gpu_graph_replay(watch->gpu, graph, watch->stream));
        CV_TRY(cv_gpu_event_record(watch->gpu, watch->end, watch->stream));
        CV_TRY(cv_gpu_event_wait(watch->gpu, watch->end));
        CV_TRY(cv_gpu_event_elapsed(watch->gpu, watch->start, watch->end, &elapsed));
        *microseconds = fmin(*microseconds, elapsed / REPLAYS);
    }
    return CONVOLT_OK;
}

/* Launches [first, end) by themselves. `scratch` has room for them and for their dependencies. */
static cv_status time_launches(const stopwatch *watch, const cv_gpu_launch *launches, int first,
                               int end, const window_scratch *scratch, double *microseconds) {
    *microseconds = 0;
    if (first == end)
        return CONVOLT_OK;
    int *after = scratch->after;
    for (int i = first; i < end; i++) {
        cv_gpu_launch *launch = &scratch->launches[i - first];
        *launch = launches[i];
        launch->after = after;
        for (int j = 0; j < launches[i].after_count; j++)
            if (launches[i].after[j] >= first)
                *after++ = launches[i].after[j] - first;
        launch->after_count = (int)(after - launch->after);
    }
    cv_gpu_graph *graph = NULL;
    CV_TRY(cv_gpu_graph_create(watch->gpu, scratch->launches, end - first, &graph));
    cv_status status = time_graph(watch, graph, microseconds);
    cv_gpu_graph_free(watch->gpu, graph);
    return status;
}

/* A short run-up puts the caches in the right state; a long one would only add its noise. But
 * it runs on leftovers, which may be NaN, so kernels that mind that are run from the start. */
static cv_status time_tasks(const stopwatch *watch, const cv_gpu_executable *executable,
                            const cv_gpu_launch *launches, const window_scratch *scratch,
                            double *microseconds) {
    const int *ends = executable->task_ends;
    for (int task = 0; task < executable->plan->task_count; task++) {
        int start = executable->slows_on_nan ? 0 : task;
        for (double run_up = 0; start > 0 && run_up < RUN_UP_MICROSECONDS;)
            run_up += microseconds[--start] + 1;
        int first = start > 0 ? ends[start - 1] : 0;
        double without = 0, with = 0;
        CV_TRY(time_launches(watch, launches, first, task > 0 ? ends[task - 1] : 0, scratch,
                             &without));
        CV_TRY(time_launches(watch, launches, first, ends[task], scratch, &with));
        microseconds[task] = fmax(with - without, 0);
    }
    return CONVOLT_OK;
}

cv_status cv_gpu_time_tasks(cv_gpu *gpu, const cv_gpu_executable *executable,
                            const cv_gpu_launch *launches, void *stream, double *microseconds) {
    stopwatch watch = {.gpu = gpu, .stream = stream};
    size_t dependencies = 0;
    for (int i = 0; i < executable->launch_count; i++)
        dependencies += (size_t)launches[i].after_count;
    window_scratch scratch = {cv_alloc((size_t)executable->launch_count, sizeof *launches),
                              cv_alloc(dependencies, sizeof(int))};
    cv_status status = scratch.launches && scratch.after
                           ? cv_gpu_event_create(gpu, true, &watch.start)
                           : CONVOLT_OUT_OF_MEMORY;
    if (status == CONVOLT_OK)
        status = cv_gpu_event_create(gpu, true, &watch.end);
    if (status == CONVOLT_OK)
        status = time_tasks(&watch, executable, launches, &scratch, microseconds);
    cv_free(scratch.launches);
    cv_free(scratch.after);
    if (watch.start)
        cv_gpu_event_free(gpu, watch.start);
    if (watch.end)
        cv_gpu_event_free(gpu, watch.end);
    return status;
}
