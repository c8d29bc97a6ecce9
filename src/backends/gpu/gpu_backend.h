/* The state of the GPU back end, shared by its files. */
#pragma once

#include <pthread.h>

#include "backends/gpu/operators/reuse.h"
#include "base/thread_pool.h"
#include "runtime/backend.h"
#include "runtime/weight_cache.h"

#define CV_GPU_CONTEXTS 8
/* Every allocation has this much room after its end, for the rest of a vector or a tile. */
#define CV_GPU_SLACK 256

/* The working memory of one run at a time. It grows to suit the largest plan that it has run. */
typedef struct {
    bool borrowed;
    void *finished; /* an event, recorded after each run; NULL until the first */
    void *stream;   /* of the latest run */
    void *own_stream;
    char *arena, *pinned, *counters;
    size_t arena_bytes, pinned_bytes, counter_bytes;
} cv_gpu_context;

typedef struct {
    cv_backend base;
    cv_gpu *gpu;
    cv_gpu_traits traits;
    cv_weight_cache weights;
    cv_kept_tilings tilings;
    void *packing_stream;
    int threads;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t context_returned;
    cv_gpu_context contexts[CV_GPU_CONTEXTS];
    cv_thread_pool *copiers; /* made for the first large copy from or to the host */
} cv_gpu_backend;

/* Launches with their arguments, as one context last bound them. */
typedef struct {
    cv_gpu_launch *launches;
    uint64_t *arguments;
    char **ports; /* inputs, outputs, the word for a bad index, and the counters */
    cv_gpu_graph *graph;
} cv_gpu_binding;

/* A pointer among the arguments that is known only when running. */
typedef struct {
    int launch;
    int word; /* in the arguments */
    int port; /* as in a binding; -1 for the arena */
    int64_t offset;
} cv_gpu_relocation;

typedef struct {
    cv_plan *plan;
    cv_region region;
    cv_gpu_launch *launches; /* their `arguments` point into `arguments` */
    int launch_count;
    uint64_t *arguments;
    int argument_words;
    cv_gpu_relocation *relocations; /* in the order of their launches */
    int relocation_count;
    int *task_ends; /* by task: one past its last launch */
    const char **kernel_names;
    size_t arena_bytes, counter_bytes;
    bool reports_indices, slows_on_nan;
    cv_packed **weights;
    int weight_count;
    cv_gpu_binding bindings[CV_GPU_CONTEXTS];
} cv_gpu_executable;

cv_status cv_gpu_prepare(cv_backend *backend, cv_plan *plan, cv_executable **executable);
void cv_gpu_release(cv_backend *backend, cv_executable *executable);
cv_status cv_gpu_run(cv_backend *backend, cv_executable *executable, const cv_run *run);
cv_status cv_gpu_preprocess(cv_backend *backend, const cv_image_job *job, void *stream);

/* Runs a packing kernel, unless the session has its result already, and sets its `packed`. */
cv_status cv_gpu_pack_weights(cv_gpu_backend *backend, cv_gpu_executable *executable,
                              cv_kernel *packer, cv_gpu_kernel *compiled);
/* Resolves a CV_AT_CONSTANT or CV_AT_PACKED address, uploading the constant if need be. */
cv_status cv_gpu_constant_address(cv_gpu_backend *backend, cv_gpu_executable *executable,
                                  const cv_address *address, uint64_t *word);
void cv_gpu_release_weights(cv_gpu_backend *backend, cv_gpu_executable *executable);

typedef struct {
    size_t arena_bytes, pinned_bytes, counter_bytes;
    bool own_stream; /* in place of the caller's */
} cv_gpu_needs;

/* The run goes on the context's `stream`, which is ordered after the context's last run. */
cv_status cv_gpu_borrow_context(cv_gpu_backend *backend, void *stream, const cv_gpu_needs *needs,
                                cv_gpu_context **context);
void cv_gpu_return_context(cv_gpu_backend *backend, cv_gpu_context *context);
/* Waits for the runs that have been queued so far. */
void cv_gpu_wait_for_contexts(cv_gpu_backend *backend);
void cv_gpu_free_contexts(cv_gpu_backend *backend);

/* Times each task as what it adds to a graph of the few tasks before it. */
cv_status cv_gpu_time_tasks(cv_gpu *gpu, const cv_gpu_executable *executable,
                            const cv_gpu_launch *launches, void *stream, double *microseconds);

extern const cv_device_memory cv_gpu_device_memory;
