/* The public functions on tensors' memory, events and streams. */
#include "runtime/array.h"
#include "runtime/session.h"

static cv_backend *backend_of(convolt_session *session) {
    return session ? session->device.backend : NULL;
}

convolt_status convolt_tensor_allocate(convolt_session *session, convolt_tensor *tensor,
                                       void *stream) {
    CV_TRY(cv_array_check(backend_of(session), tensor));
    return cv_array_allocate(backend_of(session), tensor, stream);
}

void convolt_tensor_free(convolt_session *session, convolt_tensor *tensor, void *stream) {
    if (tensor)
        cv_array_free(backend_of(session), tensor, stream);
}

convolt_status convolt_tensor_copy(convolt_session *session, convolt_tensor *target,
                                   const convolt_tensor *source, void *stream) {
    cv_backend *backend = backend_of(session);
    CV_TRY(cv_add_context(cv_array_check(backend, source), "source"));
    CV_TRY(cv_add_context(cv_array_check_data(source), "source"));
    CV_TRY(cv_add_context(cv_array_check_memory(backend, target->memory), "target"));
    if (!target->data && cv_array_bytes(source) > 0)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "target: its data is NULL");
    if (target->capacity > 0)
        CV_TRY(cv_add_context(cv_array_check_capacity(target, cv_array_bytes(source)), "target"));
    return cv_array_copy(backend, target, source, stream);
}

convolt_status convolt_device_wait(convolt_session *session) {
    cv_backend *backend = backend_of(session);
    if (!backend)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "the session is NULL");
    return backend->device_memory ? backend->device_memory->device_wait(backend) : CONVOLT_OK;
}

static cv_status require_gpu(convolt_session *session) {
    if (!session || !backend_of(session)->device_memory)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "events and streams need a session on a GPU");
    return CONVOLT_OK;
}

convolt_status convolt_event_record(convolt_session *session, void *stream, convolt_event **event) {
    CV_TRY(require_gpu(session));
    cv_backend *backend = backend_of(session);
    return backend->device_memory->event_record(backend, stream, event);
}

convolt_status convolt_event_query(convolt_session *session, convolt_event *event, bool *reached) {
    CV_TRY(require_gpu(session));
    cv_backend *backend = backend_of(session);
    return backend->device_memory->event_query(backend, event, reached);
}

convolt_status convolt_event_wait(convolt_session *session, convolt_event *event) {
    CV_TRY(require_gpu(session));
    cv_backend *backend = backend_of(session);
    return backend->device_memory->event_wait(backend, event);
}

convolt_status convolt_stream_wait(convolt_session *session, void *stream, convolt_event *event) {
    CV_TRY(require_gpu(session));
    cv_backend *backend = backend_of(session);
    return backend->device_memory->stream_wait(backend, stream, event);
}

void convolt_event_free(convolt_session *session, convolt_event *event) {
    cv_backend *backend = backend_of(session);
    if (event && backend && backend->device_memory)
        backend->device_memory->event_free(backend, event);
}
