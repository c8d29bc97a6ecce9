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

static cv_status answer_query(cv_gpu *gpu, const char *call, int result, bool *is_ready) {
    *is_ready = result == 0;
    return cv_driver_check(&gpu->driver, call, result == CV_DRIVER_NOT_READY ? 0 : result);
}

cv_status cv_gpu_stream_query(cv_gpu *gpu, void *stream, bool *is_idle) {
    return answer_query(gpu, "StreamQuery", gpu->driver.api.StreamQuery(stream), is_idle);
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
    return answer_query(gpu, "EventQuery", gpu->driver.api.EventQuery(event), reached);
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
