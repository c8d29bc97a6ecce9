/* Gives kernels aligned device memory for each of the caller's tensors. */
#pragma once

#include "backends/gpu/gpu_backend.h"

typedef struct {
    cv_gpu_backend *backend;
    const cv_gpu_executable *executable;
    const cv_run *run;
    int64_t first_row; /* of the caller's tensors, if they have more rows than the plan */
    cv_gpu_context *context;
} cv_staging;

/* The memory that the run needs of its context. */
cv_gpu_needs cv_staging_measure(const cv_staging *staging);
/* Queues the inputs' copies, and sets where kernels find each port of a binding. */
cv_status cv_staging_begin(const cv_staging *staging, char **ports);
cv_status cv_staging_queue_outputs(const cv_staging *staging);
/* If any tensor is on the host or an index might be bad, waits, and delivers them or the kernel's
 * report. */
cv_status cv_staging_end(const cv_staging *staging);

/* Queues a copy from the host by way of `pinned`, or more slowly if that is NULL. */
cv_status cv_gpu_upload(cv_gpu_backend *backend, char *device, char *pinned, const void *source,
                        size_t bytes, void *stream);
