/* Turns the tasks of a plan into stages. */
#include "backends/cpu/choose.h"

static cv_status prepare_tasks(cv_cpu_plan *plan) {
    int count = plan->plan->task_count;
    CV_TRY_ALLOC(plan->tasks = cv_region_alloc(&plan->region, (size_t)count, sizeof *plan->tasks));
    for (int i = 0; i < count; i++) {
        const cv_plan_task *task = &plan->plan->tasks[i];
        plan->current = &plan->tasks[i];
        plan->choice = &task->choice;
        CV_TRY(cv_node_context(cv_prepare_task(plan, task), task->nodes[0]));
        if (plan->current->stages)
            cv_plan_release_weights(plan->plan, task);
        plan->shared_bytes = cv_max(plan->shared_bytes, plan->current->shared_bytes);
    }
    return CONVOLT_OK;
}

cv_status cv_cpu_prepare(cv_backend *backend, cv_plan *plan, cv_executable **executable) {
    cv_cpu_plan *prepared = cv_alloc(1, sizeof *prepared);
    CV_TRY_ALLOC(prepared);
    *prepared = (cv_cpu_plan){.cpu = (cv_cpu *)backend, .plan = plan};
    cv_status status = prepare_tasks(prepared);
    if (status == CONVOLT_OK)
        *executable = prepared;
    else
        cv_cpu_release(backend, prepared);
    return status;
}

void cv_cpu_release(cv_backend *backend, cv_executable *executable) {
    cv_cpu_plan *plan = executable;
    for (const cv_held_weights *held = plan->held; held; held = held->next)
        cv_free(cv_weight_cache_release(&((cv_cpu *)backend)->weights, held->packed));
    cv_region_free(&plan->region);
    cv_free(plan);
}
