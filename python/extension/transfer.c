/* _core.Session: copying to and on the device, and waiting for it. */
#include "core.h"

PyObject *finish_job(session_object *session, job *job, convolt_status status,
                     convolt_tensor *result) {
    if (check(status)) {
        job_queue_collect(&session->pending, false);
        if (result->memory == CONVOLT_HOST || job_enqueue(&session->pending, job))
            return array_adopt(job, result);
    }
    convolt_tensor_free(session->engine.handle, result, job->stream);
    return NULL;
}

static PyObject *copy_to_device(session_object *session, job *job, const convolt_tensor *source) {
    convolt_session *handle = session->engine.handle;
    convolt_tensor copy = *source;
    copy.memory = session->engine.device.kind == DL_CPU ? CONVOLT_HOST : CONVOLT_DEVICE;
    copy.data = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    convolt_status status = convolt_tensor_allocate(handle, &copy, job->stream);
    if (status == CONVOLT_OK)
        status = convolt_tensor_copy(handle, &copy, source, job->stream);
    PyEval_RestoreThread(thread);
    return finish_job(session, job, status, &copy);
}

PyObject *session_to_device(PyObject *self, PyObject *arguments) {
    session_object *session = (session_object *)self;
    PyObject *object, *stream, *array = NULL;
    if (!PyArg_ParseTuple(arguments, "OO", &object, &stream))
        return NULL;
    job *job = job_create(&session->engine, stream, 1);
    if (!job)
        return NULL;
    convolt_port port = {.name = "array", .type = CONVOLT_FLOAT32};
    strided source;
    if (borrow_if(is_dense, job, object, &port, job->loans, &source))
        array = copy_to_device(session, job, &source.tensor);
    job_release(job);
    return array;
}

static bool copy_and_wait(session_object *session, job *job, convolt_tensor *target,
                          const convolt_tensor *source) {
    if (target->memory != CONVOLT_DEVICE || target->type != source->type ||
        target->rank != source->rank ||
        memcmp(target->dims, source->dims, (size_t)source->rank * sizeof *source->dims) != 0)
        return fail("the target must be on the GPU, with the source's type and shape");
    PyThreadState *thread = PyEval_SaveThread();
    convolt_status status =
        convolt_tensor_copy(session->engine.handle, target, source, job->stream);
    PyEval_RestoreThread(thread);
    bool copied = check(status) && job_enqueue(&session->pending, job) && job_wait(job);
    if (copied)
        job_queue_collect(&session->pending, false);
    return copied;
}

PyObject *session_copy(PyObject *self, PyObject *arguments) {
    session_object *session = (session_object *)self;
    PyObject *target_object, *source_object;
    if (!PyArg_ParseTuple(arguments, "OO", &target_object, &source_object))
        return NULL;
    job *job = job_create(&session->engine, Py_None, 2);
    if (!job)
        return NULL;
    convolt_port port = {.name = "source"};
    strided target, source;
    bool copied = borrow_if(is_dense, job, source_object, &port, &job->loans[0], &source) &&
                  borrow_target(job, target_object, "target", &job->loans[1], &target) &&
                  copy_and_wait(session, job, &target.tensor, &source.tensor);
    job_release(job);
    return copied ? Py_NewRef(Py_None) : NULL;
}

PyObject *session_wait(PyObject *self, PyObject *Py_UNUSED(unused)) {
    PyThreadState *thread = PyEval_SaveThread();
    convolt_status status = convolt_device_wait(((session_object *)self)->engine.handle);
    PyEval_RestoreThread(thread);
    return check(status) ? Py_NewRef(Py_None) : NULL;
}
