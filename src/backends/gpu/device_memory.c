/* The caller's own device memory, events and images. */
#include "backends/gpu/gpu_backend.h"

/* Returns the status of `call`, made with `gpu` current. */
#define RETURN_FROM_GPU(backend, call)                                                             \
    cv_gpu *gpu = ((cv_gpu_backend *)(backend))->gpu;                                              \
    CV_TRY(cv_gpu_enter(gpu));                                                                     \
    cv_status status = (call);                                                                     \
    cv_gpu_leave(gpu);                                                                             \
    return status

#define CALL_ON_GPU(backend, call)                                                                 \
    cv_gpu *gpu = ((cv_gpu_backend *)(backend))->gpu;                                              \
    if (cv_gpu_enter(gpu) != CONVOLT_OK)                                                           \
        return;                                                                                    \
    (call);                                                                                        \
    cv_gpu_leave(gpu)

static cv_status allocate(cv_backend *backend, size_t bytes, void *stream, void **data) {
    RETURN_FROM_GPU(backend, cv_gpu_allocate_on(gpu, bytes ? bytes : 1, stream, data));
}

static void release(cv_backend *backend, void *data, void *stream) {
    CALL_ON_GPU(backend, cv_gpu_free_on(gpu, data, stream));
}

static cv_status allocate_pinned(cv_backend *backend, size_t bytes, void **data) {
    RETURN_FROM_GPU(backend, cv_gpu_allocate_pinned(gpu, bytes, data));
}

static void free_pinned(cv_backend *backend, void *data) {
    CALL_ON_GPU(backend, cv_gpu_free_pinned(gpu, data));
}

static cv_status stream_create(cv_backend *backend, void **stream) {
    RETURN_FROM_GPU(backend, cv_gpu_stream_create(gpu, stream));
}

static cv_status stream_finish(cv_backend *backend, void *stream) {
    RETURN_FROM_GPU(backend, cv_gpu_stream_finish(gpu, stream));
}

static void stream_free(cv_backend *backend, void *stream) {
    CALL_ON_GPU(backend, cv_gpu_stream_free(gpu, stream));
}

static cv_status queue_copy(cv_backend *backend, const convolt_tensor *target,
                            const convolt_tensor *source, size_t bytes, void *stream) {
    RETURN_FROM_GPU(backend, cv_gpu_copy(gpu, target->data, target->memory, source->data,
                                         source->memory, bytes, stream));
}

static cv_status copy(cv_backend *backend, const convolt_tensor *target,
                      const convolt_tensor *source, size_t bytes, void *stream) {
    CV_TRY(queue_copy(backend, target, source, bytes, stream));
    bool on_host = target->memory == CONVOLT_HOST || source->memory == CONVOLT_HOST;
    return on_host ? stream_finish(backend, stream) : CONVOLT_OK;
}

static cv_status device_wait(cv_backend *backend) {
    RETURN_FROM_GPU(backend, cv_gpu_finish(gpu));
}

static cv_status create_and_record(cv_gpu *gpu, void *stream, convolt_event **result) {
    void *event = NULL;
    CV_TRY(cv_gpu_event_create(gpu, false, &event));
    cv_status status = cv_gpu_event_record(gpu, event, stream);
    if (status == CONVOLT_OK)
        *result = event;
    else
        cv_gpu_event_free(gpu, event);
    return status;
}

static cv_status event_record(cv_backend *backend, void *stream, convolt_event **event) {
    RETURN_FROM_GPU(backend, create_and_record(gpu, stream, event));
}

static cv_status event_query(cv_backend *backend, convolt_event *event, bool *reached) {
    RETURN_FROM_GPU(backend, cv_gpu_event_query(gpu, event, reached));
}

static cv_status event_wait(cv_backend *backend, convolt_event *event) {
    RETURN_FROM_GPU(backend, cv_gpu_event_wait(gpu, event));
}

static cv_status stream_wait(cv_backend *backend, void *stream, convolt_event *event) {
    RETURN_FROM_GPU(backend, cv_gpu_stream_wait(gpu, stream, event));
}

static void event_free(cv_backend *backend, convolt_event *event) {
    CALL_ON_GPU(backend, cv_gpu_event_free(gpu, event));
}

static convolt_jpeg_decoder jpeg_decoder(cv_backend *base) {
    cv_gpu_backend *backend = (cv_gpu_backend *)base;
    if (cv_gpu_enter(backend->gpu) != CONVOLT_OK)
        return CONVOLT_NO_JPEG;
    convolt_jpeg_decoder kind = cv_nvjpeg_open(&backend->nvjpeg, backend->gpu);
    cv_gpu_leave(backend->gpu);
    return kind;
}

static bool takes_jpeg(cv_backend *base, const uint8_t *bytes, size_t size) {
    cv_gpu_backend *backend = (cv_gpu_backend *)base;
    if (cv_gpu_enter(backend->gpu) != CONVOLT_OK)
        return false;
    bool takes = cv_nvjpeg_takes(&backend->nvjpeg, bytes, size);
    cv_gpu_leave(backend->gpu);
    return takes;
}

static cv_status preprocess(cv_backend *backend, const convolt_image *images, cv_image_job *jobs,
                            size_t count, void *stream) {
    RETURN_FROM_GPU(
        backend, cv_gpu_preprocess_images((cv_gpu_backend *)backend, images, jobs, count, stream));
}

const cv_device_memory cv_gpu_device_memory = {
    allocate,      release,       copy,        device_wait,     event_record, event_query,
    event_wait,    stream_wait,   event_free,  allocate_pinned, free_pinned,  queue_copy,
    stream_create, stream_finish, stream_free, jpeg_decoder,    takes_jpeg,   preprocess};
