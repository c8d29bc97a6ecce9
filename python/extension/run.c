/* _core.Session: running. This is the path whose overhead a caller pays at each run. */
#include "core.h"

/* One call's tensors: the inputs, and after them the outputs. */
typedef struct {
    job *job;
    convolt_tensor *inputs, *outputs;
} call;

static bool refuse_name(const char *kind, PyObject *name, PyObject *known) {
    PyObject *list = PySequence_List(known);
    if (list)
        PyErr_Format(core.error, "the model has no %s %R; its %ss are %R", kind, name, kind, list);
    Py_XDECREF(list);
    return false;
}

static bool check_feed_names(session_object *session, PyObject *feeds) {
    PyObject *name;
    for (Py_ssize_t position = 0; PyDict_Next(feeds, &position, &name, NULL);) {
        int known = PySequence_Contains(session->input_names, name);
        if (known <= 0)
            return known == 0 && refuse_name("input", name, session->input_names);
    }
    return true;
}

static bool borrow_feeds(session_object *session, PyObject *feeds, call *call) {
    size_t count = session->model->input_count;
    if ((size_t)PyDict_Size(feeds) > count && !check_feed_names(session, feeds))
        return false;
    for (size_t i = 0; i < count; i++) {
        PyObject *name = PyTuple_GetItem(session->input_names, (Py_ssize_t)i);
        PyObject *value = Py_XNewRef(PyDict_GetItem(feeds, name));
        if (!value)
            return check_feed_names(session, feeds) && fail("input %R is missing", name);
        strided view;
        bool borrowed = borrow_if(is_dense, call->job, value, &session->model->inputs[i],
                                  &call->job->loans[i], &view);
        Py_DECREF(value);
        if (!borrowed)
            return false;
        call->inputs[i] = view.tensor;
    }
    return true;
}

/* End the call after a failure too. */
static bool begin_call(session_object *session, PyObject *feeds, PyObject *stream, call *call) {
    const convolt_model_info *model = session->model;
    memset(call, 0, sizeof *call);
    call->inputs = PyMem_Calloc(model->input_count + model->output_count, sizeof(convolt_tensor));
    if (!call->inputs) {
        PyErr_NoMemory();
        return false;
    }
    call->outputs = call->inputs + model->input_count;
    call->job = job_create(&session->engine, stream, model->input_count);
    if (!call->job)
        return false;
    PyObject *dictionary =
        PyDict_Check(feeds) ? Py_NewRef(feeds)
                            : PyObject_CallFunctionObjArgs((PyObject *)&PyDict_Type, feeds, NULL);
    bool borrowed = dictionary && borrow_feeds(session, dictionary, call);
    Py_XDECREF(dictionary);
    return borrowed;
}

static void end_call(session_object *session, call *call) {
    if (call->job) {
        for (size_t i = 0; i < session->model->output_count; i++)
            if (call->outputs[i].data)
                convolt_tensor_free(session->engine.handle, &call->outputs[i], call->job->stream);
        job_release(call->job);
    }
    PyMem_Free(call->inputs);
}

/* Outputs stay on the GPU if any input came from it, unless `to_host`. */
static bool execute(session_object *session, call *call, bool to_host) {
    const convolt_model_info *model = session->model;
    convolt_memory memory = CONVOLT_HOST;
    for (size_t i = 0; i < model->input_count; i++)
        if (call->inputs[i].memory == CONVOLT_DEVICE && !to_host)
            memory = CONVOLT_DEVICE;
    for (size_t i = 0; i < model->output_count; i++)
        call->outputs[i].memory = memory;

    PyThreadState *thread = PyEval_SaveThread();
    convolt_status status =
        convolt_session_run(session->engine.handle, call->inputs, model->input_count, call->outputs,
                            model->output_count, call->job->stream);
    PyEval_RestoreThread(thread);
    if (!check(status))
        return false;
    job_queue_collect(&session->pending, false); /* after the launch, so the GPU does not wait */
    return memory == CONVOLT_HOST || job_enqueue(&session->pending, call->job);
}

static PyObject *adopt_outputs(session_object *session, call *call) {
    PyObject *list = PyList_New((Py_ssize_t)session->model->output_count);
    for (size_t i = 0; list && i < session->model->output_count; i++) {
        PyObject *array = array_adopt(call->job, &call->outputs[i]);
        if (!array || PyList_SetItem(list, (Py_ssize_t)i, array) < 0)
            Py_CLEAR(list);
    }
    return list;
}

static PyObject *find_output(session_object *session, PyObject *outputs, PyObject *name) {
    Py_ssize_t index = name ? PySequence_Index(session->output_names, name) : -1;
    if (index >= 0)
        return Py_NewRef(PyList_GetItem(outputs, index));
    if (name) {
        PyErr_Clear();
        refuse_name("output", name, session->output_names);
    }
    return NULL;
}

/* No names means all the outputs. */
static PyObject *select_outputs(session_object *session, PyObject *outputs, PyObject *names) {
    if (PyUnicode_Check(names))
        return PyErr_Format(PyExc_TypeError, "output_names must be a list of names, or None");
    Py_ssize_t count = names == Py_None ? 0 : PySequence_Size(names);
    if (count <= 0)
        return count == 0 ? Py_NewRef(outputs) : NULL;
    PyObject *selected = PyList_New(0);
    for (Py_ssize_t i = 0; selected && i < count; i++) {
        PyObject *name = PySequence_GetItem(names, i);
        if (!append_new(selected, find_output(session, outputs, name)))
            Py_CLEAR(selected);
        Py_XDECREF(name);
    }
    return selected;
}

PyObject *session_run(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
    if (count != 4)
        return PyErr_Format(PyExc_TypeError, "run takes output names, feeds, a stream and a flag");
    session_object *session = (session_object *)self;
    call call;
    bool ran = begin_call(session, arguments[1], arguments[2], &call) &&
               execute(session, &call, arguments[3] == Py_True);
    PyObject *outputs = ran ? adopt_outputs(session, &call) : NULL;
    end_call(session, &call);
    PyObject *selected = outputs ? select_outputs(session, outputs, arguments[0]) : NULL;
    Py_XDECREF(outputs);
    return selected;
}

static void collect_layer(const convolt_layer *layer, void *list) {
    PyGILState_STATE state = PyGILState_Ensure();
    if (!PyErr_Occurred())
        append_new(list, describe_layer(layer));
    PyGILState_Release(state);
}

PyObject *session_profile(PyObject *self, PyObject *arguments) {
    session_object *session = (session_object *)self;
    PyObject *feeds, *layers = NULL;
    int timed;
    if (!PyArg_ParseTuple(arguments, "Op", &feeds, &timed))
        return NULL;
    call call;
    if (begin_call(session, feeds, Py_None, &call))
        layers = PyList_New(0);
    if (layers) {
        PyThreadState *thread = PyEval_SaveThread();
        convolt_status status = convolt_session_profile(session->engine.handle, call.inputs,
                                                        session->model->input_count, timed,
                                                        collect_layer, layers, NULL);
        PyEval_RestoreThread(thread);
        if (PyErr_Occurred() || !check(status))
            Py_CLEAR(layers);
    }
    end_call(session, &call);
    return layers;
}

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
