/* What tuning found for a plan, kept in the kernel cache. A record is only advice: each pick is
 * looked for among the back end's candidates of the day. */
#pragma once

#include "runtime/backend.h"

/* A pick for each of the plan's nodes, for the caller to free; NULL if there is no record. */
cv_pick *cv_read_tuning_record(const cv_backend *backend, const cv_plan *plan);
void cv_write_tuning_record(const cv_backend *backend, const cv_plan *plan, const cv_pick *picks);
