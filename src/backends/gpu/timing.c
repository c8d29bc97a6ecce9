/* Per-task times as they are within a real run: overlapped, and with the caches as the tasks
 * before leave them. */
#include <math.h>

#include "backends/gpu/gpu_backend.h"

enum { TRIALS = 3, MOST_REPLAYS = 16, TRIAL_MICROSECONDS = 1000 };

typedef struct {
    cv_gpu *gpu;
    void *stream, *start, *end;
} stopwatch;

/* The least of a few trials. An untimed replay goes first, so that the GPU never waits for us. */
static cv_status time_graph(const stopwatch *watch, cv_gpu_graph *graph, int replays,
                            double *microseconds) {
    *microseconds = INFINITY;
    for (int trial = 0; trial < TRIALS; trial++) {
        double elapsed = 0;
        CV_TRY(cv_gpu_graph_replay(watch->gpu, graph, watch->stream));
        CV_TRY(cv_gpu_event_record(watch->gpu, watch->start, watch->stream));
        for (int i = 0; i < replays; i++)
            CV_TRY(cv_gpu_graph_replay(watch->gpu, graph, watch->stream));
        CV_TRY(cv_gpu_event_record(watch->gpu, watch->end, watch->stream));
        CV_TRY(cv_gpu_event_wait(watch->gpu, watch->end));
        CV_TRY(cv_gpu_event_elapsed(watch->gpu, watch->start, watch->end, &elapsed));
        *microseconds = fmin(*microseconds, elapsed / replays);
    }
    return CONVOLT_OK;
}

static cv_status time_prefixes(const stopwatch *watch, const cv_gpu_executable *executable,
                               const cv_gpu_launch *launches, double *microseconds) {
    double before = 0;
    for (int task = 0; task < executable->plan->task_count; task++) {
        cv_gpu_graph *graph = NULL;
        double total = 0;
        int replays = (int)fmin(MOST_REPLAYS, 2 + TRIAL_MICROSECONDS / (before + 1));
        CV_TRY(cv_gpu_graph_create(watch->gpu, launches, executable->task_ends[task], &graph));
        cv_status status = time_graph(watch, graph, replays, &total);
        cv_gpu_graph_free(watch->gpu, graph);
        CV_TRY(status);
        microseconds[task] = fmax(total - before, 0);
        before += microseconds[task];
    }
    return CONVOLT_OK;
}

cv_status cv_gpu_time_tasks(cv_gpu *gpu, const cv_gpu_executable *executable,
                            const cv_gpu_launch *launches, void *stream, double *microseconds) {
    stopwatch watch = {.gpu = gpu, .stream = stream};
    cv_status status = cv_gpu_event_create(gpu, true, &watch.start);
    if (status == CONVOLT_OK)
        status = cv_gpu_event_create(gpu, true, &watch.end);
    if (status == CONVOLT_OK)
        status = time_prefixes(&watch, executable, launches, microseconds);
    if (watch.start)
        cv_gpu_event_free(gpu, watch.start);
    if (watch.end)
        cv_gpu_event_free(gpu, watch.end);
    return status;
}
