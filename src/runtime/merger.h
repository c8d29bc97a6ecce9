/* convolt_options.max_batch: decides which waiting runs go together, and which thread runs them. */
#pragma once

#include "runtime/program.h"

#define CV_LARGEST_MAX_BATCH 1024

typedef struct cv_merger cv_merger;

/* `*result` stays NULL if the model shows that no runs can ever be merged. Otherwise the caller
 * frees it, also after a failure. */
cv_status cv_merger_create(const cv_program *program, const convolt_model_info *info, int max_batch,
                           cv_merger **result);
void cv_merger_free(cv_merger *merger);

/* Does what cv_program_run would. */
cv_status cv_merger_run(cv_merger *merger, const cv_call *call);
