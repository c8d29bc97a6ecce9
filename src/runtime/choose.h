/* The planner's Choose step: which nodes run as one task, on which kernel, with which tiling. */
#pragma once

#include "runtime/backend.h"

/* Forms the plan's tasks. `picks` (may be NULL) has an entry for each node; where one is empty or
 * is not among the back end's candidates, the estimates decide. */
cv_status cv_choose_tasks(cv_plan *plan, cv_backend *backend, const cv_pick *picks);

/* Fills `nodes` with the longest run from `first` that one kernel might take, and returns its
 * length. It ends before any other node needs a value from within it. */
int cv_find_chain(cv_node *first, const cv_target *target, cv_node *nodes[CV_MAX_CHAIN]);

/* The same for nodes that should take the same time: it covers operators, shapes, types and
 * layouts, and no weights or names. */
uint64_t cv_hash_layers(uint64_t hash, cv_node *const *nodes, int count);
