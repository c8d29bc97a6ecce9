/* What a device provides. One instance serves one session, from any number of threads. */
#pragma once

#include "image/image.h"
#include "runtime/plan.h"

/* A plan with its kernels chosen and its weights packed. Each back end has its own kind. */
typedef void cv_executable;

/* Tensors match the plan's graph, and outputs have their memory. */
typedef struct {
    const convolt_tensor *inputs;
    const convolt_tensor *outputs;
    void *stream;
    double *microseconds;      /* if set: time each task by itself, and write the times here */
    const volatile bool *stop; /* may be NULL */
    /* If set, every tensor is on the host and has this many rows, which stay apart. The plan has
     * fewer, and runs on one part after another. For back ends with memory of their own. */
    int64_t rows;
} cv_run;

/* Fails once the caller has asked for the run to stop. */
static inline cv_status cv_check_stop(const volatile bool *stop) {
    if (stop && __atomic_load_n(stop, __ATOMIC_RELAXED))
        return cv_fail(CONVOLT_STOPPED, "the run was stopped");
    return CONVOLT_OK;
}

/* For back ends with memory of their own. Each mirrors the public function of the same name. */
typedef struct {
    cv_status (*allocate)(cv_backend *backend, size_t bytes, void *stream, void **data);
    void (*free)(cv_backend *backend, void *data, void *stream);
    cv_status (*copy)(cv_backend *backend, const convolt_tensor *target,
                      const convolt_tensor *source, size_t bytes, void *stream);
    cv_status (*device_wait)(cv_backend *backend);
    cv_status (*event_record)(cv_backend *backend, void *stream, convolt_event **event);
    cv_status (*event_query)(cv_backend *backend, convolt_event *event, bool *reached);
    cv_status (*event_wait)(cv_backend *backend, convolt_event *event);
    cv_status (*stream_wait)(cv_backend *backend, void *stream, convolt_event *event);
    void (*event_free)(cv_backend *backend, convolt_event *event);

    /* These have no public twins. A copy from pinned host memory runs at the bus's speed. */
    cv_status (*allocate_pinned)(cv_backend *backend, size_t bytes, void **data);
    void (*free_pinned)(cv_backend *backend, void *data);
    /* As `copy`, but it does not wait. */
    cv_status (*queue_copy)(cv_backend *backend, const convolt_tensor *target,
                            const convolt_tensor *source, size_t bytes, void *stream);
    cv_status (*stream_create)(cv_backend *backend, void **stream);
    cv_status (*stream_finish)(cv_backend *backend, void *stream);
    void (*stream_free)(cv_backend *backend, void *stream);
    convolt_jpeg_decoder (*jpeg_decoder)(cv_backend *backend);
    /* Whether that decoder, if there is one, takes a JPEG file of this kind. */
    bool (*takes_jpeg)(cv_backend *backend, const uint8_t *bytes, size_t size);
    /* Brings each image's pixels to the device, points its job at them, and does the job. */
    cv_status (*preprocess)(cv_backend *backend, const convolt_image *images, cv_image_job *jobs,
                            size_t count, void *stream);
} cv_device_memory;

struct cv_backend {
    cv_target target; /* first, so that its callbacks can cast to their back end */
    convolt_device_info info;
    const cv_device_memory *device_memory; /* NULL for the host */

    bool tunes; /* as convolt_options.tune */

    /* Offers each way to run exactly these nodes as one task. Each is the first user of the one
     * before it, through input 0, or else a follower. All have their layouts. Optional. */
    void (*list_candidates)(const cv_backend *backend, const cv_plan *plan, cv_node *const *nodes,
                            int count, cv_candidates *list);
    /* Sets the task's `detail` from its choice, so that `prepare` has nothing to decide. Optional.
     */
    cv_status (*settle)(cv_backend *backend, cv_plan *plan, cv_plan_task *task);

    /* The session makes one of the calls above, `prepare` or `release` at a time, though runs go on
     * beside them. The plan outlives its executable, and no `run` call is using one that is
     * released. */
    cv_status (*prepare)(cv_backend *backend, cv_plan *plan, cv_executable **executable);
    void (*release)(cv_backend *backend, cv_executable *executable);
    /* Borrows working memory from the back end, and allocates none for a plan that it has run. */
    cv_status (*run)(cv_backend *backend, cv_executable *executable, const cv_run *run);
    const char *(*kernel_name)(const cv_executable *executable, int task);
    /* For a back end on the host. NULL selects the plain version. */
    cv_status (*preprocess)(cv_backend *backend, const cv_image_job *job, void *stream);
    void (*destroy)(cv_backend *backend);
};

/* A kind of device, such as "cuda". */
typedef struct cv_backend_kind {
    const char *name;
    /* As convolt_list_devices. A kind with no usable device lists one entry with the reason. */
    size_t (*list)(convolt_device_info *devices, size_t capacity);
    /* For kinds that take ":N": how many are present. One whose driver fails to start counts, so
     * that `create` can say why. */
    int (*count)(void);
    cv_status (*create)(int ordinal, const convolt_options *options, cv_backend **backend);
} cv_backend_kind;

extern const cv_backend_kind cv_cuda_backend, cv_musa_backend, cv_cpu_backend, cv_reference_backend;
