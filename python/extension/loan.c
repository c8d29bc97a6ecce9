/* Borrows the caller's arrays, through the buffer protocol, DLPack or the CUDA array interface. */
#include "core.h"

typedef enum { LOAN_FAILED, LOAN_MADE, LOAN_NEEDS_COPY } loan_result;

static const dl_type dl_types[] = {
    [CONVOLT_FLOAT32] = {DL_FLOAT, 32, 1},   [CONVOLT_FLOAT16] = {DL_FLOAT, 16, 1},
    [CONVOLT_FLOAT64] = {DL_FLOAT, 64, 1},   [CONVOLT_INT64] = {DL_INT, 64, 1},
    [CONVOLT_INT32] = {DL_INT, 32, 1},       [CONVOLT_INT8] = {DL_INT, 8, 1},
    [CONVOLT_UINT8] = {DL_UINT, 8, 1},       [CONVOLT_BOOL] = {DL_BOOL, 8, 1},
    [CONVOLT_BFLOAT16] = {DL_BFLOAT, 16, 1}, [CONVOLT_INT16] = {DL_INT, 16, 1},
    [CONVOLT_UINT16] = {DL_UINT, 16, 1},     [CONVOLT_UINT32] = {DL_UINT, 32, 1},
    [CONVOLT_UINT64] = {DL_UINT, 64, 1},     [CONVOLT_INT4] = {DL_INT, 8, 1},
    [CONVOLT_UINT4] = {DL_UINT, 8, 1},
};

dl_type dl_type_of(convolt_type type) {
    return dl_types[type];
}

static bool find_type(dl_type wanted, convolt_type *type) {
    for (size_t i = 0; i < sizeof dl_types / sizeof *dl_types; i++)
        if (memcmp(&wanted, &dl_types[i], sizeof wanted) == 0) {
            *type = (convolt_type)i;
            return true;
        }
    return false;
}

/* Only the machine's own byte order has a one-letter format. */
static bool find_buffer_type(const Py_buffer *buffer, convolt_type *type) {
    dl_type wanted = {.bits = (uint8_t)(buffer->itemsize * 8), .lanes = 1};
    const char *format = buffer->format;
    if (!format[0] || format[1])
        return false;
    if (strchr("efd", *format))
        wanted.code = DL_FLOAT;
    else if (strchr("bhilq", *format))
        wanted.code = DL_INT;
    else if (strchr("BHILQ", *format))
        wanted.code = DL_UINT;
    else if (*format == '?')
        wanted.code = DL_BOOL;
    else
        return false;
    return find_type(wanted, type);
}

static bool check_rank(int rank, const char *name) {
    return rank <= CONVOLT_MAX_RANK ||
           fail("input '%s' has %d axes; the limit is %d", name, rank, CONVOLT_MAX_RANK);
}

static void set_dense_strides(strided *view) {
    int64_t stride = (int64_t)convolt_type_size(view->tensor.type);
    for (int axis = view->tensor.rank - 1; axis >= 0; axis--) {
        view->strides[axis] = stride;
        stride *= view->tensor.dims[axis];
    }
}

bool is_dense(const strided *view) {
    int64_t stride = (int64_t)convolt_type_size(view->tensor.type);
    bool dense = (uintptr_t)view->tensor.data % (uintptr_t)stride == 0;
    for (int axis = view->tensor.rank - 1; axis >= 0; axis--) {
        dense &= view->tensor.dims[axis] == 1 || view->strides[axis] == stride;
        stride *= view->tensor.dims[axis];
    }
    return dense || stride == 0;
}

static loan_result borrow_buffer(PyObject *object, const char *name, loan *loan, strided *view) {
    Py_buffer *buffer = &loan->buffer;
    if (PyObject_GetBuffer(object, buffer, PyBUF_RECORDS_RO) < 0) {
        PyErr_Clear(); /* such as a type that buffers cannot describe; the copy says which */
        return LOAN_NEEDS_COPY;
    }
    if (!check_rank(buffer->ndim, name))
        return LOAN_FAILED;
    view->tensor = (convolt_tensor){.rank = buffer->ndim, .data = buffer->buf};
    if (!find_buffer_type(buffer, &view->tensor.type) || (buffer->ndim && !buffer->strides))
        return LOAN_NEEDS_COPY;
    for (int axis = 0; axis < buffer->ndim; axis++) {
        view->tensor.dims[axis] = buffer->shape[axis];
        view->strides[axis] = buffer->strides[axis];
    }
    return LOAN_MADE;
}

static bool find_memory(const job *job, dl_device device, const char *name,
                        convolt_memory *memory) {
    bool on_host = device.kind == DL_CPU || device.kind == DL_CUDA_PINNED;
    int kind = device.kind == DL_CUDA_MANAGED ? DL_CUDA : device.kind;
    *memory = on_host ? CONVOLT_HOST : CONVOLT_DEVICE;
    if (on_host ||
        (kind == job->engine.device.kind && device.ordinal == job->engine.device.ordinal))
        return true;
    return fail("input '%s' is on %s:%d, but the session is on %s", name,
                kind == DL_CUDA ? "cuda" : "another kind of device", device.ordinal,
                convolt_session_device(job->engine.handle)->name);
}

static bool view_dlpack(const job *job, const dl_tensor *source, const char *name, strided *view) {
    convolt_tensor *tensor = &view->tensor;
    *tensor = (convolt_tensor){.rank = source->rank};
    tensor->data = (void *)((uintptr_t)source->data + source->byte_offset);
    if (!check_rank(source->rank, name) || !find_memory(job, source->device, name, &tensor->memory))
        return false;
    if (!find_type(source->type, &tensor->type))
        return fail("input '%s' has a type that Convolt does not take (DLPack code %d, %d bits)",
                    name, source->type.code, source->type.bits);
    for (int axis = 0; axis < source->rank; axis++) {
        tensor->dims[axis] = source->dims[axis];
        if (source->strides)
            view->strides[axis] = source->strides[axis] * (source->type.bits / 8);
    }
    if (!source->strides)
        set_dense_strides(view);
    return true;
}

static const dl_exchange *find_exchange(PyObject *object) {
    PyObject *capsule = PyObject_GetAttr((PyObject *)Py_TYPE(object), core.exchange_name);
    const dl_exchange *table =
        capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
    Py_XDECREF(capsule);
    if (!table)
        PyErr_Clear();
    return table && table->version.major == 1 ? table : NULL;
}

/* Many times quicker than PyTorch's __dlpack__, but leaves the ordering of streams to us. */
static bool borrow_by_exchange(job *job, const dl_exchange *table, PyObject *object,
                               const char *name, loan *loan, strided *view) {
    if (table->export_tensor(object, &loan->versioned) != 0 ||
        !view_dlpack(job, &loan->versioned->tensor, name, view))
        return false;
    if (view->tensor.memory == CONVOLT_HOST)
        return true;
    if (table->current_stream(job->engine.device.kind, job->engine.device.ordinal, &loan->stream))
        return false;
    loan->has_stream = true;
    PyObject *owner =
        loan->stream ? PyObject_CallFunction(core.stream_owner, "n", stream_number(loan->stream))
                     : Py_NewRef(Py_None);
    if (!owner)
        return false;
    job_offer_stream(job, loan->stream, owner);
    Py_DECREF(owner);
    return check(order_streams(job->engine.handle, loan->stream, job->stream));
}

static bool find_own_stream(job *job, PyObject *object, loan *loan) {
    PyObject *stream = PyObject_CallFunctionObjArgs(core.own_stream, object, NULL);
    bool parsed = stream && parse_stream(stream, &loan->stream);
    if (parsed) {
        loan->has_stream = stream != Py_None;
        job_offer_stream(job, loan->stream, stream);
    }
    Py_XDECREF(stream);
    return parsed;
}

/* The producer orders its own stream before the job's. */
static PyObject *request_capsule(job *job, PyObject *object, const char *name, loan *loan) {
    dl_device device;
    convolt_memory memory;
    PyObject *place = PyObject_CallMethod(object, "__dlpack_device__", NULL);
    bool found = place && PyArg_ParseTuple(place, "ii", &device.kind, &device.ordinal) &&
                 find_memory(job, device, name, &memory);
    Py_XDECREF(place);
    if (!found)
        return NULL;
    if (memory == CONVOLT_HOST)
        return PyObject_CallMethod(object, "__dlpack__", NULL);

    if (!find_own_stream(job, object, loan))
        return NULL;
    PyObject *method = PyObject_GetAttrString(object, "__dlpack__");
    PyObject *none = method ? PyTuple_New(0) : NULL;
    PyObject *keywords = none ? Py_BuildValue("{sn}", "stream", stream_number(job->stream)) : NULL;
    PyObject *capsule = keywords ? PyObject_Call(method, none, keywords) : NULL;
    Py_XDECREF(keywords);
    Py_XDECREF(none);
    Py_XDECREF(method);
    return capsule;
}

static bool borrow_by_capsule(job *job, PyObject *object, const char *name, loan *loan,
                              strided *view) {
    PyObject *capsule = request_capsule(job, object, name, loan);
    if (!capsule)
        return false;
    loan->legacy = PyCapsule_GetPointer(capsule, "dltensor");
    if (loan->legacy)
        PyCapsule_SetName(capsule, "used_dltensor");
    Py_DECREF(capsule);
    return loan->legacy && view_dlpack(job, &loan->legacy->tensor, name, view);
}

/* The interface does not say which card holds the memory, so it is taken to be the session's. */
static bool borrow_by_interface(job *job, PyObject *object, const char *name, loan *loan,
                                strided *view) {
    if (job->engine.device.kind == DL_CPU)
        return fail("input '%s' is on a GPU, but the session is on %s", name,
                    convolt_session_device(job->engine.handle)->name);
    PyObject *layout = PyObject_CallFunctionObjArgs(core.layout_of, object, NULL);
    loan_result result = layout ? borrow_buffer(layout, name, loan, view) : LOAN_FAILED;
    Py_XDECREF(layout);
    if (result == LOAN_NEEDS_COPY)
        return fail("input '%s' has a type that Convolt does not take", name);
    view->tensor.memory = CONVOLT_DEVICE;
    return result == LOAN_MADE && find_own_stream(job, object, loan) &&
           (!loan->has_stream ||
            check(order_streams(job->engine.handle, loan->stream, job->stream)));
}

static bool borrow_own(job *job, PyObject *array, const char *name, loan *loan, strided *view) {
    convolt_memory memory;
    const convolt_tensor *tensor =
        find_memory(job, array_place(array), name, &memory) ? array_read(array, job) : NULL;
    if (!tensor)
        return false;
    loan->array = Py_NewRef(array);
    view->tensor = *tensor;
    set_dense_strides(view);
    return true;
}

static loan_result borrow_strided(job *job, PyObject *object, const char *name, loan *loan,
                                  strided *view) {
    if ((PyObject *)Py_TYPE(object) == core.array_type)
        return borrow_own(job, object, name, loan, view) ? LOAN_MADE : LOAN_FAILED;
    if (PyObject_CheckBuffer(object)) {
        loan_result result = borrow_buffer(object, name, loan, view);
        /* CuPy declares the buffer protocol, but refuses it for memory on the card. */
        if (result != LOAN_NEEDS_COPY || loan->buffer.obj ||
            !PyObject_HasAttrString(object, "__cuda_array_interface__"))
            return result;
    }
    const dl_exchange *table = find_exchange(object);
    bool made;
    if (table)
        made = borrow_by_exchange(job, table, object, name, loan, view);
    else if (PyObject_HasAttrString(object, "__dlpack__"))
        made = borrow_by_capsule(job, object, name, loan, view);
    else if (PyObject_HasAttrString(object, "__cuda_array_interface__"))
        made = borrow_by_interface(job, object, name, loan, view);
    else
        return LOAN_NEEDS_COPY;
    return made ? LOAN_MADE : LOAN_FAILED;
}

bool borrow_if(layout_test suits, job *job, PyObject *object, const convolt_port *port, loan *loan,
               strided *view) {
    loan_result result = borrow_strided(job, object, port->name, loan, view);
    if (result == LOAN_FAILED || (result == LOAN_MADE && suits(view)))
        return result == LOAN_MADE;
    loan_end(loan);
    PyObject *dense = PyObject_CallFunction(core.as_dense, "ONs", object, text_object(port->name),
                                            convolt_type_name(port->type));
    PyObject *copy;
    int type = -1;
    result = dense && PyArg_ParseTuple(dense, "Oi", &copy, &type)
                 ? borrow_strided(job, copy, port->name, loan, view)
                 : LOAN_FAILED;
    Py_XDECREF(dense);
    if (type >= 0) /* buffers cannot name every type */
        view->tensor.type = (convolt_type)type;
    if (result == LOAN_FAILED || (result == LOAN_MADE && suits(view)))
        return result == LOAN_MADE;
    return fail("input '%s' must be a contiguous array", port->name);
}

bool borrow_target(job *job, PyObject *object, const char *name, loan *loan, strided *view) {
    loan_result result = borrow_strided(job, object, name, loan, view);
    if (result == LOAN_FAILED)
        return false;
    return (result == LOAN_MADE && is_dense(view) && !loan->buffer.readonly) ||
           fail("the %s must be a contiguous array that can be written", name);
}

bool loan_guard(const loan *loan, const job *job) {
    if (loan->array)
        return array_guard(loan->array, job);
    return !loan->has_stream || job_precede(job, loan->stream);
}

void loan_end(loan *loan) {
    PyBuffer_Release(&loan->buffer);
    if (loan->legacy && loan->legacy->release)
        loan->legacy->release(loan->legacy);
    if (loan->versioned && loan->versioned->release)
        loan->versioned->release(loan->versioned);
    Py_XDECREF(loan->array);
    memset(loan, 0, sizeof *loan);
}
