/* The caller's samples, as the inputs of runs. A model whose batch is fixed takes that many samples
 * of one row each in a run. */
#pragma once

#include "base/memory.h"

typedef struct {
    const convolt_samples *samples;
    const convolt_model_info *model;
    size_t samples_in_run, run_count;
    convolt_tensor *inputs; /* of the latest run */
    convolt_tensor *stacks; /* for each input; those without data take a sample as it is */
} cv_feeder;

/* Reads the first sample. What the feeder needs comes from `region`. */
cv_status cv_feeder_start(cv_feeder *feeder, const convolt_samples *samples,
                          const convolt_model_info *model, cv_region *region);
cv_status cv_feeder_read(cv_feeder *feeder, size_t run);
