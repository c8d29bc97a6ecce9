/* Streams and events. */
#include "backends/gpu/drivers/device.h"

cv_status cv_gpu_stream_create(cv_gpu *gpu, void **stream) {
    *stream = NULL;
    return CV_GPU_CALL(gpu, StreamCreate, stream, CV_STREAM_NON_BLOCKING);
}

void cv_gpu_stream_free(cv_gpu *gpu, void *stream) {
    if (stream)
        gpu->driver.api.StreamDestroy(stream);
}

cv_status cv_gpu_stream_finish(cv_gpu *gpu, void *stream) {
    return CV_GPU_CALL(gpu, StreamSynchronize, stream);
}

cv_status cv_gpu_finish(cv_gpu *gpu) {
    return cv_driver_check(&gpu->driver, "CtxSynchronize", gpu->driver.api.CtxSynchronize());
}

cv_status cv_gpu_stream_wait(cv_gpu *gpu, void *stream, void *event) {
    return CV_GPU_CALL(gpu, StreamWaitEvent, stream, event, 0);
}

cv_status cv_gpu_event_create(cv_gpu *gpu, bool timed, void **event) {
    *event = NULL;
    return CV_GPU_CALL(gpu, EventCreate, event, timed ? 0 : CV_EVENT_UNTIMED);
}

void cv_gpu_event_free(cv_gpu *gpu, void *event) {
    if (event)
        gpu->driver.api.EventDestroy(event);
}

cv_status cv_gpu_event_record(cv_gpu *gpu, void *event, void *stream) {
    return CV_GPU_CALL(gpu, EventRecord, event, stream);
}

cv_status cv_gpu_event_query(cv_gpu *gpu, void *event, bool *reached) {
    int result = gpu->driver.api.EventQuery(event);
    *reached = result == 0;
    return cv_driver_check(&gpu->driver, "EventQuery", result == CV_DRIVER_NOT_READY ? 0 : result);
}

cv_status cv_gpu_event_wait(cv_gpu *gpu, void *event) {
    return CV_GPU_CALL(gpu, EventSynchronize, event);
}

cv_status cv_gpu_event_elapsed(cv_gpu *gpu, void *start, void *end, double *microseconds) {
    float milliseconds = 0;
    CV_TRY(CV_GPU_CALL(gpu, EventElapsedTime, &milliseconds, start, end));
    *microseconds = 1000.0 * milliseconds;
    return CONVOLT_OK;
}
