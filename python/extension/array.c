/* Memory that the library allocated: a DeviceArray on a GPU, the base of a NumPy array otherwise.
 */
#include "core.h"

/* A stream that has used an array. */
typedef struct {
    void *stream;
    PyObject *owner;
    bool may_write; /* another library works on it */
} user;

typedef struct {
    PyObject ob_base;
    convolt_tensor tensor;
    job *maker; /* NULL for host memory */
    user *users;
    size_t user_count;
} array_object;

static PyObject *wrap(job *maker, convolt_tensor *tensor) {
    bool on_device = tensor->memory == CONVOLT_DEVICE;
    array_object *array = (array_object *)PyType_GenericAlloc((PyTypeObject *)core.array_type, 0);
    if (!array) {
        convolt_tensor_free(maker->engine.handle, tensor, maker->stream);
    } else {
        array->tensor = *tensor;
        array->maker = on_device ? maker : NULL;
        maker->references += on_device;
    }
    tensor->data = NULL;
    return (PyObject *)array;
}

static PyObject *numpy_view(PyObject *array) {
    convolt_type type = ((array_object *)array)->tensor.type;
    if (type == CONVOLT_BFLOAT16 || type == CONVOLT_INT4 || type == CONVOLT_UINT4)
        return PyObject_CallFunction(core.from_held, "Os", array, convolt_type_name(type));
    return PyObject_CallFunctionObjArgs(core.asarray, array, NULL);
}

PyObject *array_adopt(job *maker, convolt_tensor *tensor) {
    PyObject *array = wrap(maker, tensor);
    if (!array || tensor->memory == CONVOLT_DEVICE)
        return array;
    PyObject *view = numpy_view(array);
    Py_DECREF(array);
    return view;
}

static void array_free(PyObject *self) {
    array_object *array = (array_object *)self;
    job *maker = array->maker;
    if (maker) {
        for (size_t i = 0; i < array->user_count; i++) {
            order_streams(maker->engine.handle, array->users[i].stream, maker->stream);
            Py_DECREF(array->users[i].owner);
        }
        convolt_tensor_free(maker->engine.handle, &array->tensor, maker->stream);
        job_release(maker);
    } else {
        convolt_tensor_free(NULL, &array->tensor, NULL);
    }
    PyMem_Free(array->users);
    free_instance(self);
}

static bool add_user(array_object *array, void *stream, PyObject *stream_object, bool may_write) {
    job *maker = array->maker;
    for (size_t i = 0; i < array->user_count; i++)
        if (array->users[i].stream == stream) {
            array->users[i].may_write |= may_write;
            return true;
        }
    if (stream != maker->stream &&
        !check(convolt_stream_wait(maker->engine.handle, stream, maker->done)))
        return false;
    PyObject *owner = PyObject_CallFunctionObjArgs(core.stream_owner, stream_object, NULL);
    if (!owner)
        return false;
    user *users = PyMem_Realloc(array->users, (array->user_count + 1) * sizeof(user));
    if (!users) {
        Py_DECREF(owner);
        PyErr_NoMemory();
        return false;
    }
    array->users = users;
    users[array->user_count++] = (user){stream, owner, may_write};
    return true;
}

static bool follow_writers(const array_object *array, void *stream) {
    for (size_t i = 0; i < array->user_count; i++)
        if (array->users[i].may_write &&
            !check(order_streams(array->maker->engine.handle, array->users[i].stream, stream)))
            return false;
    return true;
}

dl_device array_place(PyObject *self) {
    const job *maker = ((array_object *)self)->maker;
    return maker ? maker->engine.device : (dl_device){DL_CPU, 0};
}

const convolt_tensor *array_read(PyObject *self, job *job) {
    array_object *array = (array_object *)self;
    if (!array->maker)
        return &array->tensor;
    job_offer_stream(job, array->maker->stream, array->maker->stream_object);
    bool written = job->stream == array->maker->stream ||
                   add_user(array, job->stream, job->stream_object, false);
    return written && follow_writers(array, job->stream) ? &array->tensor : NULL;
}

const convolt_tensor *array_lend(PyObject *self, void *stream, PyObject *stream_object) {
    array_object *array = (array_object *)self;
    bool has_no_order = !array->maker || (intptr_t)stream == DL_NO_STREAM;
    return has_no_order || add_user(array, stream, stream_object, true) ? &array->tensor : NULL;
}

bool array_guard(PyObject *self, const job *job) {
    const array_object *array = (array_object *)self;
    for (size_t i = 0; i < array->user_count; i++)
        if (array->users[i].may_write && !job_precede(job, array->users[i].stream))
            return false;
    return true;
}

static int array_get_buffer(PyObject *self, Py_buffer *buffer, int flags) {
    static char *const formats[] = {
        [CONVOLT_FLOAT32] = "f", [CONVOLT_FLOAT16] = "e", [CONVOLT_FLOAT64] = "d",
        [CONVOLT_INT64] = "l",   [CONVOLT_INT32] = "i",   [CONVOLT_INT8] = "b",
        [CONVOLT_UINT8] = "B",   [CONVOLT_BOOL] = "?",    [CONVOLT_BFLOAT16] = "H",
        [CONVOLT_INT16] = "h",   [CONVOLT_UINT16] = "H",  [CONVOLT_UINT32] = "I",
        [CONVOLT_UINT64] = "L",  [CONVOLT_INT4] = "b",    [CONVOLT_UINT4] = "B",
    };
    convolt_tensor *tensor = &((array_object *)self)->tensor;
    if (tensor->memory == CONVOLT_DEVICE) {
        buffer->obj = NULL;
        PyErr_SetString(PyExc_BufferError, "the array is on a GPU: copy it with numpy()");
        return -1;
    }
    Py_ssize_t item = (Py_ssize_t)convolt_type_size(tensor->type), bytes = item;
    for (int axis = 0; axis < tensor->rank; axis++)
        bytes *= tensor->dims[axis];
    *buffer = (Py_buffer){
        .buf = tensor->data,
        .obj = Py_NewRef(self),
        .len = bytes,
        .itemsize = item,
        .ndim = tensor->rank,
        .format = flags & PyBUF_FORMAT ? formats[tensor->type] : NULL,
        .shape = tensor->dims,
    };
    return 0;
}

static PyObject *array_to_numpy(PyObject *self, PyObject *Py_UNUSED(arguments)) {
    array_object *array = (array_object *)self;
    job *maker = array->maker;
    if (!maker)
        return numpy_view(self);
    convolt_session *session = maker->engine.handle;
    convolt_tensor copy = array->tensor;
    copy.memory = CONVOLT_HOST;
    if (!follow_writers(array, maker->stream) ||
        !check(convolt_tensor_allocate(session, &copy, NULL)))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    convolt_status status = convolt_tensor_copy(session, &copy, &array->tensor, maker->stream);
    PyEval_RestoreThread(thread);
    if (check(status))
        return array_adopt(maker, &copy);
    convolt_tensor_free(NULL, &copy, NULL);
    return NULL;
}

static PyObject *array_synchronize(PyObject *self, PyObject *Py_UNUSED(arguments)) {
    const job *maker = ((array_object *)self)->maker;
    return !maker || job_wait(maker) ? Py_NewRef(Py_None) : NULL;
}

/* NumPy casts the result if it asked for another type. */
static PyObject *array_for_numpy(PyObject *self, PyObject *Py_UNUSED(arguments),
                                 PyObject *keywords) {
    if (keywords && PyDict_GetItemString(keywords, "copy") == Py_False)
        return PyErr_Format(PyExc_ValueError, "an array on a GPU must be copied to reach NumPy");
    return array_to_numpy(self, NULL);
}

static PyObject *array_device(PyObject *self, PyObject *Py_UNUSED(arguments)) {
    dl_device device = array_place(self);
    return Py_BuildValue("ii", device.kind, device.ordinal);
}

static PyObject *array_shape(PyObject *self, void *Py_UNUSED(closure)) {
    const convolt_tensor *tensor = &((array_object *)self)->tensor;
    return dims_tuple(tensor->dims, tensor->rank);
}

static PyObject *array_dtype(PyObject *self, void *Py_UNUSED(closure)) {
    const char *name = convolt_type_name(((array_object *)self)->tensor.type);
    return PyObject_CallFunction(core.dtype_named, "s", name);
}

static PyObject *array_interface(PyObject *self, void *Py_UNUSED(closure)) {
    const array_object *array = (array_object *)self;
    if (array_place(self).kind == DL_CPU)
        return PyErr_Format(PyExc_AttributeError, "the array is not on a GPU");
    return PyObject_CallFunction(core.cuda_interface, "ONn", self,
                                 PyLong_FromVoidPtr(array->tensor.data),
                                 stream_number(array->maker->stream));
}

static PyMethodDef methods[] = {
    {"numpy", array_to_numpy, METH_NOARGS, "Waits for the array, and copies it to the host."},
    {"synchronize", array_synchronize, METH_NOARGS, "Waits for the run that makes the array."},
    {"__array__", (PyCFunction)(void (*)(void))array_for_numpy, METH_VARARGS | METH_KEYWORDS, NULL},
    {"__dlpack__", (PyCFunction)(void (*)(void))array_export, METH_VARARGS | METH_KEYWORDS,
     "Lends the memory. Later work on `stream` waits until the array is written."},
    {"__dlpack_device__", array_device, METH_NOARGS, "The DLPack device kind and ordinal."},
    {0},
};

static PyGetSetDef properties[] = {
    {"shape", array_shape, NULL, "The size of each axis.", NULL},
    {"dtype", array_dtype, NULL, "The NumPy type of the elements.", NULL},
    {"__cuda_array_interface__", array_interface, NULL, "Lends the memory, as to Numba.", NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_doc, "An array on a GPU. Pass it to a session, or to torch or cupy's from_dlpack."},
    {Py_tp_dealloc, array_free},
    {Py_tp_methods, methods},
    {Py_tp_getset, properties},
    {Py_bf_getbuffer, array_get_buffer},
    {0},
};

PyType_Spec array_spec = {
    .name = "convolt.DeviceArray",
    .basicsize = sizeof(array_object),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = slots,
};
