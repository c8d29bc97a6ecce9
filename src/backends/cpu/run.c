/* Runs a prepared plan in a borrowed workspace. */
#include <stdalign.h>

#include "backends/cpu/cpu.h"
#include "backends/reference/plain.h"
#include "base/clock.h"

typedef struct cv_workspace {
    size_t capacity;
    alignas(CV_DATA_ALIGNMENT) char bytes[];
} cv_workspace;

typedef struct {
    cv_frame frame;
    const cv_cpu_stage *stage;
    char *scratch;
    int64_t scratch_bytes; /* for each worker */
} job;

/* No lock guards the spare workspaces, so none can be left held in a forked child. */
static cv_workspace *borrow_workspace(cv_cpu *cpu, size_t bytes) {
    cv_workspace *workspace = NULL;
    for (int i = 0; i < CV_SPARE_WORKSPACES && !workspace; i++)
        workspace = atomic_exchange(&cpu->spare_workspaces[i], NULL);
    if (workspace && workspace->capacity >= bytes)
        return workspace;
    cv_free(workspace);
    workspace = cv_alloc_data(sizeof *workspace + bytes);
    if (!workspace)
        return NULL;
    workspace->capacity = bytes;
    return workspace;
}

static void return_workspace(cv_cpu *cpu, cv_workspace *workspace) {
    for (int i = 0; i < CV_SPARE_WORKSPACES && workspace; i++)
        workspace = atomic_exchange(&cpu->spare_workspaces[i], workspace);
    cv_free(workspace);
}

void cv_cpu_free_workspaces(cv_cpu *cpu) {
    for (int i = 0; i < CV_SPARE_WORKSPACES; i++)
        cv_free(atomic_exchange(&cpu->spare_workspaces[i], NULL));
}

static void compute_piece(void *context, int64_t piece, int worker) {
    const job *work = context;
    cv_frame frame = work->frame;
    if (work->stage->later_weights)
        frame.upcoming = work->stage->later_weights[worker];
    work->stage->compute(work->stage, &frame, piece, work->scratch + worker * work->scratch_bytes);
}

static cv_status run_tasks(const cv_cpu_plan *plan, job *work) {
    const cv_run *run = work->frame.run;
    for (int i = 0; i < plan->plan->task_count; i++) {
        CV_TRY(cv_check_stop(run->stop));
        double start = run->microseconds ? cv_microseconds() : 0;
        for (work->stage = plan->tasks[i].stages; work->stage; work->stage = work->stage->next)
            for (work->frame.round = 0; work->frame.round <= work->stage->repeats;
                 work->frame.round++)
                cv_parallel_for(plan->cpu->pool, work->stage->pieces, compute_piece, work);
        if (!plan->tasks[i].stages || atomic_load(work->frame.bad_index))
            CV_TRY(cv_run_plain(plan->plan->tasks[i].nodes[0], run, work->frame.arena));
        if (run->microseconds)
            run->microseconds[i] = cv_microseconds() - start;
    }
    return CONVOLT_OK;
}

cv_status cv_cpu_run(cv_backend *backend, cv_executable *executable, const cv_run *run) {
    cv_cpu *cpu = (cv_cpu *)backend;
    const cv_cpu_plan *plan = executable;
    int64_t arena_bytes = cv_whole_cache_lines((int64_t)plan->plan->arena_bytes);
    int64_t scratch_bytes = plan->scratch_bytes * cv_thread_pool_size(cpu->pool);
    cv_workspace *workspace =
        borrow_workspace(cpu, (size_t)(arena_bytes + plan->shared_bytes + scratch_bytes));
    CV_TRY_ALLOC(workspace);

    char *shared = workspace->bytes + arena_bytes;
    atomic_bool bad_index = false;
    job work = {.frame = {cpu->kernels, run, workspace->bytes, shared, {shared, 0}, &bad_index, 0},
                .scratch = shared + plan->shared_bytes,
                .scratch_bytes = plan->scratch_bytes};
    cv_status status = run_tasks(plan, &work);
    return_workspace(cpu, workspace);
    return status;
}
