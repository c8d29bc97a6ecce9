/* _core.Session: opening and closing. */
#include "core.h"

static convolt_status open_bytes(const Py_buffer *bytes, const convolt_options *options,
                                 convolt_session **session) {
    convolt_model *model;
    convolt_status status = convolt_model_from_bytes(bytes->buf, (size_t)bytes->len, &model);
    if (status != CONVOLT_OK)
        return status;
    status = convolt_session_create(model, options, session);
    convolt_model_free(model);
    return status;
}

/* `source` is a path as a str, or the model's bytes. */
static convolt_session *open_source(PyObject *source, const convolt_options *options) {
    PyObject *path = NULL;
    Py_buffer bytes = {0};
    if (PyUnicode_Check(source) ? !PyUnicode_FSConverter(source, &path)
                                : PyObject_GetBuffer(source, &bytes, PyBUF_SIMPLE) < 0)
        return NULL;
    const char *path_text = path ? PyBytes_AsString(path) : NULL;
    convolt_session *session = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    convolt_status status = path ? convolt_session_open(path_text, options, &session)
                                 : open_bytes(&bytes, options, &session);
    PyEval_RestoreThread(thread);
    Py_XDECREF(path);
    PyBuffer_Release(&bytes);
    return check(status) ? session : NULL;
}

static void close_handle(PyObject *capsule) {
    convolt_session_free(PyCapsule_GetPointer(capsule, NULL));
}

static dl_device dl_device_of(const convolt_session *session) {
    const char *name = convolt_session_device(session)->name;
    const char *colon = strchr(name, ':');
    if (!colon)
        return (dl_device){DL_CPU, 0};
    return (dl_device){strncmp(name, "cuda:", 5) == 0 ? DL_CUDA : DL_EXTENSION, atoi(colon + 1)};
}

static PyObject *port_names(const convolt_port *ports, size_t count) {
    PyObject *names = PyTuple_New((Py_ssize_t)count);
    for (size_t i = 0; names && i < count; i++) {
        PyObject *name = text_object(ports[i].name);
        if (!name || PyTuple_SetItem(names, (Py_ssize_t)i, name) < 0)
            Py_CLEAR(names);
    }
    return names;
}

static bool attach(session_object *session, convolt_session *handle) {
    PyObject *owner = PyCapsule_New(handle, NULL, close_handle);
    if (!owner) {
        convolt_session_free(handle);
        return false;
    }
    session->engine = (engine){handle, owner, dl_device_of(handle)};
    session->model = convolt_session_model(handle);
    session->input_names = port_names(session->model->inputs, session->model->input_count);
    if (session->input_names)
        session->output_names = port_names(session->model->outputs, session->model->output_count);
    return session->output_names != NULL;
}

static PyObject *session_new(PyTypeObject *type, PyObject *arguments,
                             PyObject *Py_UNUSED(keywords)) {
    PyObject *source;
    convolt_options options = {0};
    int precision;
    if (!PyArg_ParseTuple(arguments, "Osii:InferenceSession", &source, &options.device, &precision,
                          &options.threads))
        return NULL;
    options.precision = (convolt_precision)precision;
    PyObject *self = PyType_GenericAlloc(type, 0);
    convolt_session *handle = self ? open_source(source, &options) : NULL;
    if (!handle || !attach((session_object *)self, handle))
        Py_CLEAR(self);
    return self;
}

static void session_free(PyObject *self) {
    session_object *session = (session_object *)self;
    job_queue_collect(&session->pending, true);
    Py_XDECREF(session->input_names);
    Py_XDECREF(session->output_names);
    Py_XDECREF(session->engine.owner);
    free_instance(self);
}

static PyObject *session_model(PyObject *self, PyObject *Py_UNUSED(arguments)) {
    return describe_model(((session_object *)self)->model);
}

static PyObject *session_device(PyObject *self, PyObject *Py_UNUSED(arguments)) {
    return describe_device(convolt_session_device(((session_object *)self)->engine.handle));
}

static PyMethodDef methods[] = {
    {"run", (PyCFunction)(void (*)(void))session_run, METH_FASTCALL, NULL},
    {"profile", session_profile, METH_VARARGS, NULL},
    {"preprocess", session_preprocess, METH_VARARGS, NULL},
    {"to_device", session_to_device, METH_VARARGS, NULL},
    {"model", session_model, METH_NOARGS, NULL},
    {"device", session_device, METH_NOARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, session_new},
    {Py_tp_dealloc, session_free},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec session_spec = {
    .name = "convolt._core.Session",
    .basicsize = sizeof(session_object),
    .flags = Py_TPFLAGS_DEFAULT,
    .slots = slots,
};
