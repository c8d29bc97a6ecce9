/* The order that a plan's tasks must keep, and the arena that follows from it. */
#pragma once

#include "runtime/plan.h"

/* Sets each task's `after`, each arena buffer's offset, and `arena_bytes`. If tasks may `overlap`,
 * memory passes from one buffer to another only along dependencies. */
cv_status cv_schedule(cv_plan *plan, bool overlap);
