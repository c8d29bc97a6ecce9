#include "backends/cpu/cpu.h"

cv_status cv_add_stage(cv_cpu_plan *plan, const cv_cpu_stage *stage, size_t size,
                       const char *kernel) {
    cv_cpu_stage **link = &plan->current->stages;
    while (*link)
        link = &(*link)->next;
    CV_TRY_ALLOC(*link = cv_region_copy(&plan->region, stage, size));
    if (stage->first_weights) {
        if (plan->last_with_weights)
            plan->last_with_weights->later_weights = stage->first_weights;
        plan->last_with_weights = *link;
    }
    plan->current->kernel = kernel;
    plan->scratch_bytes = cv_max(plan->scratch_bytes, cv_whole_cache_lines(stage->scratch_bytes));
    return CONVOLT_OK;
}
