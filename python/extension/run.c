/* _core.Session: running. This is the path whose overhead a caller pays at each run. */
#include "core.h"

/* One call's tensors. `inputs` holds a place for each of the job's loans, and then the outputs. */
typedef struct {
    job *job;
    convolt_tensor *inputs, *outputs;
    const convolt_tensor **initializers; /* NULL unless there are more feeds than inputs */
} call;

static bool refuse_name(const char *kind, PyObject *name, PyObject *known) {
    PyObject *list = PySequence_List(known);
    if (list)
        PyErr_Format(core.invalid_argument, "the model has no %s %R; its %ss are %R", kind, name,
                     kind, list);
    Py_XDECREF(list);
    return false;
}

static bool check_feed_names(session_object *session, PyObject *feeds) {
    PyObject *name;
    for (Py_ssize_t position = 0; PyDict_Next(feeds, &position, &name, NULL);) {
        int known = PySequence_Contains(session->feed_names, name);
        if (known <= 0)
            return known == 0 && refuse_name("input", name, session->input_names);
    }
    return true;
}

static bool borrow_feed(session_object *session, PyObject *feeds, size_t index, call *call) {
    const convolt_model_info *model = session->model;
    bool is_input = index < model->input_count;
    PyObject *name = PyTuple_GetItem(session->feed_names, (Py_ssize_t)index);
    PyObject *value = Py_XNewRef(PyDict_GetItem(feeds, name));
    if (!value)
        return !is_input || (check_feed_names(session, feeds) && fail("input %R is missing", name));
    const convolt_port *port =
        is_input ? &model->inputs[index] : &model->initializers[index - model->input_count];
    strided view;
    bool borrowed = borrow_if(is_dense, call->job, value, port, &call->job->loans[index], &view);
    Py_DECREF(value);
    if (!borrowed)
        return false;
    call->inputs[index] = view.tensor;
    if (!is_input)
        call->initializers[index - model->input_count] = &call->inputs[index];
    return true;
}

static bool borrow_feeds(session_object *session, PyObject *feeds, PyObject *stream, call *call) {
    const convolt_model_info *model = session->model;
    size_t count = model->input_count;
    bool has_more = (size_t)PyDict_Size(feeds) > count;
    if (has_more) {
        if (!check_feed_names(session, feeds))
            return false;
        count += model->initializer_count;
        call->initializers = PyMem_Calloc(model->initializer_count, sizeof(convolt_tensor *));
    }
    call->inputs = PyMem_Calloc(count + model->output_count, sizeof(convolt_tensor));
    if (!call->inputs || (has_more && !call->initializers)) {
        PyErr_NoMemory();
        return false;
    }
    call->outputs = call->inputs + count;
    call->job = job_create(&session->engine, stream, count);
    bool borrowed = call->job != NULL;
    for (size_t i = 0; borrowed && i < count; i++)
        borrowed = borrow_feed(session, feeds, i, call);
    return borrowed;
}

/* End the call after a failure too. */
static bool begin_call(session_object *session, PyObject *feeds, PyObject *stream, call *call) {
    memset(call, 0, sizeof *call);
    PyObject *dictionary =
        PyDict_Check(feeds) ? Py_NewRef(feeds)
                            : PyObject_CallFunctionObjArgs((PyObject *)&PyDict_Type, feeds, NULL);
    bool borrowed = dictionary && borrow_feeds(session, dictionary, stream, call);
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
    PyMem_Free(call->initializers);
}

/* With `on_device` None, the outputs stay on the GPU if any input came from it. */
static convolt_memory output_memory(const call *call, PyObject *on_device) {
    bool chosen = on_device == Py_True;
    for (size_t i = 0; on_device == Py_None && i < call->job->loan_count; i++)
        chosen |= call->inputs[i].memory == CONVOLT_DEVICE;
    return chosen ? CONVOLT_DEVICE : CONVOLT_HOST;
}

/* `stop` is None, or a bytearray of one flag. */
static bool execute(session_object *session, call *call, PyObject *on_device, PyObject *stop) {
    const convolt_model_info *model = session->model;
    convolt_memory memory = output_memory(call, on_device);
    for (size_t i = 0; i < model->output_count; i++)
        call->outputs[i].memory = memory;
    convolt_run_options options = {.initializers = call->initializers};
    if (stop != Py_None && PyByteArray_Check(stop))
        options.stop = (const volatile bool *)PyByteArray_AsString(stop);

    PyThreadState *thread = PyEval_SaveThread();
    convolt_status status =
        convolt_session_run_with(session->engine.handle, call->inputs, model->input_count,
                                 call->outputs, model->output_count, call->job->stream, &options);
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
    if (count != 5)
        return PyErr_Format(PyExc_TypeError,
                            "run takes output names, feeds, a stream and two flags");
    session_object *session = (session_object *)self;
    call call;
    bool ran = begin_call(session, arguments[1], arguments[2], &call) &&
               execute(session, &call, arguments[3], arguments[4]);
    PyObject *outputs = ran ? adopt_outputs(session, &call) : NULL;
    end_call(session, &call);
    PyObject *selected = outputs ? select_outputs(session, outputs, arguments[0]) : NULL;
    Py_XDECREF(outputs);
    return selected;
}

static bool overlaps_any(const Py_buffer *view, const Py_buffer *earlier, size_t count,
                         const job *job) {
    for (size_t i = 0; i < count + job->loan_count; i++) {
        const Py_buffer *other = i < count ? &earlier[i] : &job->loans[i - count].buffer;
        uintptr_t start = (uintptr_t)view->buf, other_start = (uintptr_t)other->buf;
        if (!other->obj ||
            (start < other_start + (size_t)other->len && other_start < start + (size_t)view->len))
            return true;
    }
    return false;
}

static bool has_shape_of(const convolt_tensor *tensor, const Py_buffer *view) {
    for (int i = 0; i < view->ndim && tensor->rank == view->ndim; i++)
        if (tensor->dims[i] != view->shape[i])
            return false;
    return tensor->rank == view->ndim;
}

static bool run_into(session_object *session, call *call, PyObject *targets, Py_buffer *views,
                     PyObject *stop) {
    size_t count = session->model->output_count;
    for (size_t i = 0; i < count; i++) {
        PyObject *target = PyTuple_GetItem(targets, (Py_ssize_t)i);
        if (!target ||
            PyObject_GetBuffer(target, &views[i], PyBUF_WRITABLE | PyBUF_C_CONTIGUOUS) < 0 ||
            overlaps_any(&views[i], views, i, call->job) || !views[i].buf)
            return false;
        call->outputs[i] = (convolt_tensor){.data = views[i].buf, .capacity = (size_t)views[i].len};
    }
    bool fits = execute(session, call, Py_False, stop);
    for (size_t i = 0; fits && i < count; i++)
        fits = has_shape_of(&call->outputs[i], &views[i]);
    return fits;
}

/* Writes the results straight to host arrays of their types. Returns False if that did not work,
 * for whatever reason: `run` then does, or says why not. */
PyObject *session_run_into(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
    if (count != 3)
        return PyErr_Format(PyExc_TypeError, "run_into takes feeds, a tuple of arrays and a flag");
    session_object *session = (session_object *)self;
    Py_buffer *views = PyMem_Calloc(session->model->output_count + 1, sizeof *views);
    if (!views)
        return PyErr_NoMemory();
    call call;
    bool ran = begin_call(session, arguments[0], Py_None, &call) &&
               run_into(session, &call, arguments[1], views, arguments[2]);
    for (size_t i = 0; i < session->model->output_count && views[i].obj; i++) {
        call.outputs[i].data = NULL;
        PyBuffer_Release(&views[i]);
    }
    end_call(session, &call);
    PyMem_Free(views);
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception))
        return NULL;
    PyErr_Clear();
    return PyBool_FromLong(ran);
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
    if (begin_call(session, feeds, Py_None, &call) &&
        (!call.initializers || fail("a profile takes no fed initializers")))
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

static bool parse_shape(PyObject *shape, convolt_tensor *tensor) {
    Py_ssize_t rank = shape ? PyTuple_Size(shape) : -1;
    if (rank > CONVOLT_MAX_RANK)
        return fail("an input has %zd axes; the limit is %d", rank, CONVOLT_MAX_RANK);
    for (; tensor->rank < rank; tensor->rank++)
        tensor->dims[tensor->rank] = PyLong_AsLongLong(PyTuple_GetItem(shape, tensor->rank));
    return !PyErr_Occurred();
}

/* `shapes` has one for each input, all of which have rows. */
PyObject *session_keeps_rows(PyObject *self, PyObject *shapes) {
    session_object *session = (session_object *)self;
    size_t count = session->model->input_count;
    convolt_tensor *inputs = PyMem_Calloc(count, sizeof *inputs);
    if (!inputs)
        return PyErr_NoMemory();
    bool known = true, apart = false;
    for (size_t i = 0; known && i < count; i++) {
        inputs[i].type = session->model->inputs[i].type;
        known = parse_shape(PyTuple_GetItem(shapes, (Py_ssize_t)i), &inputs[i]);
    }
    known = known &&
            check(convolt_session_keeps_rows(session->engine.handle, inputs, count, NULL, &apart));
    PyMem_Free(inputs);
    return known ? PyBool_FromLong(apart) : NULL;
}
