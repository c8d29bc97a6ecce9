/* One GPU, whatever its vendor: memory, streams, run-time compilation, launches and graphs.
 *
 * Calls other than open and close are made between cv_gpu_enter and cv_gpu_leave. All are safe
 * from several threads. A failure names the driver call and its error. */
#pragma once

#include "backends/gpu/drivers/capabilities.h"
#include "backends/gpu/drivers/tensor_map.h"
#include "base/error.h"

typedef enum { CV_VENDOR_CUDA, CV_VENDOR_MUSA } cv_gpu_vendor;

typedef struct {
    char name[128];
    int architecture; /* 10 * major + minor */
    /* The card's own, less what CONVOLT_GPU_TIER or an old compiler takes away. */
    const char *tier;
    unsigned capabilities;
    int multiprocessors;
    int warp_size;
    int shared_bytes; /* the most that one block can have */
    size_t l2_bytes;
    bool has_graphs;
} cv_gpu_info;

static inline bool cv_gpu_has(const cv_gpu_info *gpu, cv_gpu_capability capability) {
    return gpu->capabilities & capability;
}

typedef struct cv_gpu cv_gpu;

/* Fails, with what was looked for, if the driver is missing or has no card. */
cv_status cv_gpu_count(cv_gpu_vendor vendor, int *count);
/* As that, but 0 with no driver or no card, and 1 with a driver that fails to start. */
int cv_gpu_count_present(cv_gpu_vendor vendor);
/* Whether the vendor's driver is installed, and a forked child could start it: nothing in this
 * process has, and Convolt has started no other. */
bool cv_gpu_driver_is_dormant(cv_gpu_vendor vendor);
/* Fails if the card is too old, there is no compiler, or a MUSA card fails a self-test. */
cv_status cv_gpu_open(cv_gpu_vendor vendor, int ordinal, cv_gpu **gpu);
void cv_gpu_close(cv_gpu *gpu);
const cv_gpu_info *cv_gpu_describe(const cv_gpu *gpu);

/* Make the primary context current, and put back the caller's. Entering fails in a forked child. */
cv_status cv_gpu_enter(cv_gpu *gpu);
void cv_gpu_leave(cv_gpu *gpu);

/* Memory */

cv_status cv_gpu_allocate(cv_gpu *gpu, size_t bytes, void **memory);
void cv_gpu_free(cv_gpu *gpu, void *memory);
/* In stream order, from a pool, with no wait on the host where the driver can. */
cv_status cv_gpu_allocate_on(cv_gpu *gpu, size_t bytes, void *stream, void **memory);
void cv_gpu_free_on(cv_gpu *gpu, void *memory, void *stream);
/* Page-locked host memory, which kernels can also address directly. */
cv_status cv_gpu_allocate_pinned(cv_gpu *gpu, size_t bytes, void **memory);
void cv_gpu_free_pinned(cv_gpu *gpu, void *memory);
/* Both are queued on `stream`. Only NVIDIA's cards can zero. */
cv_status cv_gpu_zero(cv_gpu *gpu, void *memory, size_t bytes, void *stream);
cv_status cv_gpu_copy(cv_gpu *gpu, void *target, convolt_memory target_memory, const void *source,
                      convolt_memory source_memory, size_t bytes, void *stream);

/* Streams and events */

/* The stream does not synchronise with the default one. */
cv_status cv_gpu_stream_create(cv_gpu *gpu, void **stream);
void cv_gpu_stream_free(cv_gpu *gpu, void *stream);
cv_status cv_gpu_stream_query(cv_gpu *gpu, void *stream, bool *is_idle);
cv_status cv_gpu_stream_finish(cv_gpu *gpu, void *stream);
/* Waits for every stream of the context. */
cv_status cv_gpu_finish(cv_gpu *gpu);
cv_status cv_gpu_stream_wait(cv_gpu *gpu, void *stream, void *event);

cv_status cv_gpu_event_create(cv_gpu *gpu, bool timed, void **event);
void cv_gpu_event_free(cv_gpu *gpu, void *event);
cv_status cv_gpu_event_record(cv_gpu *gpu, void *event, void *stream);
cv_status cv_gpu_event_query(cv_gpu *gpu, void *event, bool *reached);
cv_status cv_gpu_event_wait(cv_gpu *gpu, void *event);
cv_status cv_gpu_event_elapsed(cv_gpu *gpu, void *start, void *end, double *microseconds);

/* Kernels */

typedef struct cv_gpu_kernel cv_gpu_kernel;

/* Compiles the sources, in parallel, unless they are already loaded or in the disk cache. Kernels
 * last until the GPU is closed.
 *
 * Each source is compiled after a definition of each capability, and the vendor's prelude. It may
 * #include any file of kernels/, by its path there, and defines one KERNEL. */
cv_status cv_gpu_load_kernels(cv_gpu *gpu, const char *const *sources, int count,
                              cv_gpu_kernel **kernels);

typedef struct {
    cv_gpu_kernel *kernel;
    unsigned grid[3];
    unsigned threads;
    unsigned shared_bytes; /* dynamic; the kernel's limit is raised as needed */
    const void *arguments; /* the kernel's parameter, a struct that starts with its pointers */
    size_t argument_bytes;
    const cv_tensor_map *maps; /* encoded for those pointers, they are a second parameter */
    int map_count;
    bool may_start_early; /* with dependent launch, since it calls wait_for_inputs() */
    const int *after;     /* in a graph: the earlier launches that it waits for */
    int after_count;
} cv_gpu_launch;

cv_status cv_gpu_launch_kernel(cv_gpu *gpu, const cv_gpu_launch *launch, void *stream);

/* Launches to replay. Without driver graphs they are launched in order. */
typedef struct cv_gpu_graph cv_gpu_graph;

/* Copies what it needs of `launches`, but for their maps. */
cv_status cv_gpu_graph_create(cv_gpu *gpu, const cv_gpu_launch *launches, int count,
                              cv_gpu_graph **graph);
/* New arguments for one launch. Replays that are already queued keep the old ones. */
cv_status cv_gpu_graph_update(cv_gpu *gpu, cv_gpu_graph *graph, int index, const void *arguments);
cv_status cv_gpu_graph_replay(cv_gpu *gpu, cv_gpu_graph *graph, void *stream);
void cv_gpu_graph_free(cv_gpu *gpu, cv_gpu_graph *graph);
