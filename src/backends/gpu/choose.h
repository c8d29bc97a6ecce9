/* The GPU's part in the planner's Choose step, and the Emit step that follows from it. */
#pragma once

#include "backends/gpu/gpu_backend.h"

/* As the members of cv_backend. */
void cv_gpu_list_candidates(const cv_backend *backend, const cv_plan *plan, cv_node *const *nodes,
                            int count, cv_candidates *list);
cv_status cv_gpu_settle(cv_backend *backend, cv_plan *plan, cv_plan_task *task);

/* The microseconds that a candidate for these nodes would take; infinite if it is not one. */
double cv_gpu_estimate(const cv_gpu_traits *traits, cv_node *const *nodes, int count,
                       const cv_candidate *candidate);

/* Writes the kernels of a settled task. */
cv_status cv_gpu_emit(cv_generator *generator, const cv_plan_task *task);
