/* _core.Session: opening, describing and closing. */
#include "core.h"

/* `sizes` holds the arguments of convolt_model_fix_size for each axis. */
static bool fix_sizes(convolt_model *model, PyObject *sizes) {
    for (Py_ssize_t i = 0; i < PyTuple_Size(sizes); i++) {
        const char *name;
        int by_denotation;
        long long size;
        if (!PyArg_ParseTuple(PyTuple_GetItem(sizes, i), "spL", &name, &by_denotation, &size) ||
            !check(convolt_model_fix_size(model, name, by_denotation, size)))
            return false;
    }
    return true;
}

/* Reads `path`, or else `bytes`. */
static convolt_session *open_by_model(const char *path, const Py_buffer *bytes, PyObject *sizes,
                                      const convolt_options *options) {
    convolt_model *model = NULL;
    convolt_session *session = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    convolt_status status = path ? convolt_model_open(path, &model)
                                 : convolt_model_from_bytes(bytes->buf, (size_t)bytes->len, &model);
    PyEval_RestoreThread(thread);
    if (check(status) && fix_sizes(model, sizes)) {
        thread = PyEval_SaveThread();
        status = convolt_session_create(model, options, &session);
        PyEval_RestoreThread(thread);
        check(status);
    }
    convolt_model_free(model);
    return session;
}

static convolt_session *open_path(const char *path, const convolt_options *options) {
    convolt_session *session = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    convolt_status status = convolt_session_open(path, options, &session);
    PyEval_RestoreThread(thread);
    return check(status) ? session : NULL;
}

/* `source` is a path as a str, or the model's bytes. */
static convolt_session *open_source(PyObject *source, PyObject *sizes,
                                    const convolt_options *options) {
    PyObject *path = NULL;
    Py_buffer bytes = {0};
    if (PyUnicode_Check(source) ? !PyUnicode_FSConverter(source, &path)
                                : PyObject_GetBuffer(source, &bytes, PyBUF_SIMPLE) < 0)
        return NULL;
    const char *path_text = path ? PyBytes_AsString(path) : NULL;
    convolt_session *session = path && PyTuple_Size(sizes) == 0
                                   ? open_path(path_text, options)
                                   : open_by_model(path_text, &bytes, sizes, options);
    Py_XDECREF(path);
    PyBuffer_Release(&bytes);
    return session;
}

static void close_handle(PyObject *capsule) {
    convolt_session_free(PyCapsule_GetPointer(capsule, NULL));
}

dl_device dl_device_of(const convolt_session *session) {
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
    const convolt_model_info *model = session->model = convolt_session_model(handle);
    session->input_names = port_names(model->inputs, model->input_count);
    session->output_names = port_names(model->outputs, model->output_count);
    PyObject *weights = port_names(model->initializers, model->initializer_count);
    if (session->input_names && session->output_names && weights)
        session->feed_names = PySequence_Concat(session->input_names, weights);
    Py_XDECREF(weights);
    return session->feed_names != NULL;
}

static PyObject *session_new(PyTypeObject *type, PyObject *arguments,
                             PyObject *Py_UNUSED(keywords)) {
    PyObject *source, *sizes;
    convolt_options options = {0};
    int precision, tune, open_batch = 0;
    long long max_batch = 1;
    if (!PyArg_ParseTuple(arguments, "OsiipO!|Lp:InferenceSession", &source, &options.device,
                          &precision, &options.threads, &tune, &PyTuple_Type, &sizes, &max_batch,
                          &open_batch))
        return NULL;
    options.precision = (convolt_precision)precision;
    options.tune = tune;
    options.open_batch = open_batch;
    options.max_batch = max_batch;
    PyObject *self = PyType_GenericAlloc(type, 0);
    convolt_session *handle = self ? open_source(source, sizes, &options) : NULL;
    if (!handle || !attach((session_object *)self, handle))
        Py_CLEAR(self);
    return self;
}

static void session_free(PyObject *self) {
    session_object *session = (session_object *)self;
    job_queue_collect(&session->pending, true);
    Py_XDECREF(session->input_names);
    Py_XDECREF(session->output_names);
    Py_XDECREF(session->feed_names);
    Py_XDECREF(session->outputs);
    Py_XDECREF(session->engine.owner);
    free_instance(self);
}

static PyObject *session_names(PyObject *self, PyObject *Py_UNUSED(arguments)) {
    const session_object *session = (session_object *)self;
    return PyTuple_Pack(3, session->input_names, session->output_names, session->feed_names);
}

static PyObject *session_inputs(PyObject *self, PyObject *Py_UNUSED(arguments)) {
    const convolt_model_info *model = ((session_object *)self)->model;
    return describe_ports(model->inputs, model->input_count);
}

static PyObject *session_initializers(PyObject *self, PyObject *Py_UNUSED(arguments)) {
    const convolt_model_info *model = ((session_object *)self)->model;
    return describe_ports(model->initializers, model->initializer_count);
}

/* Inferred once, since some callers ask before every run. */
static PyObject *session_outputs(PyObject *self, PyObject *Py_UNUSED(arguments)) {
    session_object *session = (session_object *)self;
    if (session->outputs)
        return Py_NewRef(session->outputs);
    convolt_port *ports = PyMem_Calloc(session->model->output_count, sizeof *ports);
    if (!ports)
        return PyErr_NoMemory();
    if (check(convolt_session_infer_outputs(session->engine.handle, ports)))
        session->outputs = describe_ports(ports, session->model->output_count);
    PyMem_Free(ports);
    return Py_XNewRef(session->outputs);
}

static PyObject *session_metadata(PyObject *self, PyObject *Py_UNUSED(arguments)) {
    return describe_metadata(((session_object *)self)->model);
}

static PyObject *session_notice(PyObject *self, PyObject *Py_UNUSED(arguments)) {
    return text_object(convolt_session_notice(((session_object *)self)->engine.handle));
}

static PyObject *session_device(PyObject *self, PyObject *Py_UNUSED(arguments)) {
    return describe_device(convolt_session_device(((session_object *)self)->engine.handle));
}

static PyMethodDef methods[] = {
    {"run_into", (PyCFunction)(void (*)(void))session_run_into, METH_FASTCALL, NULL},
    {"run", (PyCFunction)(void (*)(void))session_run, METH_FASTCALL, NULL},
    {"profile", session_profile, METH_VARARGS, NULL},
    {"preprocess", session_preprocess, METH_VARARGS, NULL},
    {"quantize", session_quantize, METH_VARARGS, NULL},
    {"to_device", session_to_device, METH_VARARGS, NULL},
    {"keeps_rows", session_keeps_rows, METH_O, NULL},
    {"copy", session_copy, METH_VARARGS, NULL},
    {"wait", session_wait, METH_NOARGS, NULL},
    {"names", session_names, METH_NOARGS, NULL},
    {"inputs", session_inputs, METH_NOARGS, NULL},
    {"initializers", session_initializers, METH_NOARGS, NULL},
    {"outputs", session_outputs, METH_NOARGS, NULL},
    {"metadata", session_metadata, METH_NOARGS, NULL},
    {"notice", session_notice, METH_NOARGS, NULL},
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
