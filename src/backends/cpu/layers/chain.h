/* Consecutive layers that run as one stage. */
#pragma once

#include "backends/cpu/cpu.h"

void cv_list_chains(const cv_cpu *cpu, cv_node *const *nodes, int count, cv_candidates *list);
cv_status cv_prepare_chain(cv_cpu_plan *plan, const cv_plan_task *task);
