/* Keeps the inputs of queued GPU work alive, without waiting for it. The GIL guards it all. */
#include "core.h"

job *job_create(const engine *engine, PyObject *stream, size_t loan_count) {
    void *handle;
    if (!parse_stream(stream, &handle))
        return NULL;
    job *created = PyMem_Calloc(1, sizeof(job) + loan_count * sizeof(loan));
    if (!created)
        return (job *)PyErr_NoMemory();
    created->engine = *engine;
    Py_INCREF(engine->owner);
    created->references = 1;
    created->stream = handle;
    created->stream_object = Py_NewRef(stream);
    created->stream_settled = stream != Py_None;
    created->loan_count = loan_count;
    return created;
}

/* A bare handle may die before the job's results do, and each thread's own default stream has the
 * same handle. The default stream stands in for both. */
void job_offer_stream(job *job, void *stream, PyObject *owner) {
    if (!job->stream_settled && !PyLong_Check(owner) && (intptr_t)stream != DL_THREAD_STREAM) {
        job->stream = stream;
        Py_DECREF(job->stream_object);
        job->stream_object = Py_NewRef(owner);
    }
    job->stream_settled = true;
}

/* A producer's release function may run Python code, which must not see a pending exception. */
static void end_loans(job *job) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    while (job->loan_count)
        loan_end(&job->loans[--job->loan_count]);
    PyErr_Restore(type, value, traceback);
}

void job_release(job *job) {
    if (--job->references)
        return;
    end_loans(job);
    if (job->done)
        convolt_event_free(job->engine.handle, job->done);
    Py_DECREF(job->stream_object);
    Py_DECREF(job->engine.owner);
    PyMem_Free(job);
}

bool job_enqueue(job_queue *queue, job *job) {
    if (!check(convolt_event_record(job->engine.handle, job->stream, &job->done)))
        return false;
    job->references++;
    *(queue->first ? &queue->last->next : &queue->first) = job;
    queue->last = job;
    for (size_t i = 0; i < job->loan_count; i++)
        if (!loan_guard(&job->loans[i], job))
            return false;
    return true;
}

bool job_precede(const job *job, void *stream) {
    return stream == job->stream ||
           check(convolt_stream_wait(job->engine.handle, stream, job->done));
}

static convolt_status wait_for(const job *job) {
    PyThreadState *thread = PyEval_SaveThread();
    convolt_status status = convolt_event_wait(job->engine.handle, job->done);
    PyEval_RestoreThread(thread);
    return status;
}

bool job_wait(const job *job) {
    return check(wait_for(job));
}

/* A device that has failed runs nothing more, so its jobs count as done. */
static bool is_done(job *job) {
    bool reached;
    return convolt_event_query(job->engine.handle, job->done, &reached) != CONVOLT_OK || reached;
}

void job_queue_collect(job_queue *queue, bool wait) {
    while (queue->first && (wait || is_done(queue->first))) {
        job *oldest = queue->first;
        queue->first = oldest->next;
        if (wait)
            wait_for(oldest);
        end_loans(oldest);
        job_release(oldest);
    }
}
