/* Hands each node to the kind of layer that runs it. */
#pragma once

#include "backends/cpu/cpu.h"

cv_layout_rule cv_cpu_layout_rule(const cv_target *target, const cv_node *node);
bool cv_cpu_accepts_fusion(const cv_target *target, const cv_node *node);
void cv_cpu_list_candidates(const cv_backend *backend, const cv_plan *plan, cv_node *const *nodes,
                            int count, cv_candidates *list);
cv_status cv_cpu_settle(cv_backend *backend, cv_plan *plan, cv_plan_task *task);
/* Adds the task's stages, or none to leave it to its plain implementation. */
cv_status cv_prepare_task(cv_cpu_plan *plan, const cv_plan_task *task);
