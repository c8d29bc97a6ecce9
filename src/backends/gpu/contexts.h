/* Lends working memory to runs, and to the pre-processing of images. */
#pragma once

#include <stdatomic.h>

#include "backends/gpu/drivers/gpu.h"

#define CV_GPU_CONTEXTS 8

/* The working memory of one run at a time. It grows to suit the largest plan that it has run. */
typedef struct {
    bool borrowed;
    void *finished; /* an event that follows the latest run; NULL until the first */
    /* An event adds a quarter to the cost of a launch. The default stream is never destroyed, so
     * after a run there the event is owed, and recorded only if another stream takes the context.
     */
    atomic_bool owes_event;
    void *stream; /* of the latest run */
    void *own_stream;
    char *arena, *pinned, *counters;
    size_t arena_bytes, pinned_bytes, counter_bytes;
} cv_gpu_context;

/* Guarded by the back end's lock. */
typedef struct {
    cv_gpu_context contexts[CV_GPU_CONTEXTS];
    struct cv_gpu_waiter *first, *last;
} cv_gpu_lender;

typedef struct {
    size_t arena_bytes, pinned_bytes, counter_bytes;
    bool own_stream; /* in place of the caller's */
    bool only_if_free;
} cv_gpu_needs;

typedef struct cv_gpu_backend cv_gpu_backend;

/* The work goes on the context's `stream`, which is ordered after the context's last run. Threads
 * that have to wait are served in order; with `only_if_free` they get NULL instead. */
cv_status cv_gpu_borrow_context(cv_gpu_backend *backend, cv_gpu_lender *lender, void *stream,
                                const cv_gpu_needs *needs, cv_gpu_context **context);
/* Follows the last of the work that was queued. */
cv_status cv_gpu_mark_context(cv_gpu *gpu, cv_gpu_context *context);
void cv_gpu_return_context(cv_gpu_backend *backend, cv_gpu_lender *lender, cv_gpu_context *context);
/* After a failure, whose message it keeps: waits for the work that may still use the context. */
void cv_gpu_drain_context(cv_gpu_backend *backend, const cv_gpu_context *context);
/* Waits for the runs that have been queued so far. */
void cv_gpu_wait_for_contexts(cv_gpu_backend *backend);
void cv_gpu_free_contexts(cv_gpu_backend *backend);
