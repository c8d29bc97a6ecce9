/* The state of the GPU back end, shared by its files. */
#pragma once

#include <pthread.h>

#include "backends/gpu/contexts.h"
#include "backends/gpu/drivers/nvjpeg.h"
#include "backends/gpu/operators/reuse.h"
#include "base/thread_pool.h"
#include "runtime/backend.h"
#include "runtime/weight_cache.h"

/* Every allocation has this much room after its end, for the rest of a vector or a tile. */
#define CV_GPU_SLACK 256

struct cv_gpu_backend {
    cv_backend base;
    cv_gpu *gpu;
    cv_gpu_traits traits;
    cv_weight_cache weights;
    cv_kept_tilings tilings;
    void *packing_stream;
    int threads;
    cv_nvjpeg nvjpeg;

    pthread_mutex_t lock; /* guards the rest */
    cv_gpu_lender for_runs, for_images;
    cv_thread_pool *copiers; /* made for the first large copy from or to the host */
};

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
/* As cv_device_memory.preprocess, with the GPU entered. */
cv_status cv_gpu_preprocess_images(cv_gpu_backend *backend, const convolt_image *images,
                                   cv_image_job *jobs, size_t count, void *stream);

/* Runs a packing kernel, unless the session has its result already, and sets its `packed`. */
cv_status cv_gpu_pack_weights(cv_gpu_backend *backend, cv_gpu_executable *executable,
                              cv_kernel *packer, cv_gpu_kernel *compiled);
/* Resolves a CV_AT_CONSTANT or CV_AT_PACKED address, uploading the constant if need be. */
cv_status cv_gpu_constant_address(cv_gpu_backend *backend, cv_gpu_executable *executable,
                                  const cv_address *address, uint64_t *word);
void cv_gpu_release_weights(cv_gpu_backend *backend, cv_gpu_executable *executable);

/* Times each task as what it adds to a graph of the few tasks before it. */
cv_status cv_gpu_time_tasks(cv_gpu *gpu, const cv_gpu_executable *executable,
                            const cv_gpu_launch *launches, void *stream, double *microseconds);

extern const cv_device_memory cv_gpu_device_memory;
