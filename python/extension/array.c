/* Memory that the library allocated: a DeviceArray on a GPU, the base of a NumPy array otherwise.
 */
#include "core.h"

/* A stream that has used an array. */
typedef struct {
    void *stream;
    PyObject *owner;
} reader;

typedef struct {
    PyObject ob_base;
    convolt_tensor tensor;
    job *maker;      /* NULL for host memory */
    reader *readers; /* other than the maker's */
    size_t reader_count;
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

PyObject *array_adopt(job *maker, convolt_tensor *tensor) {
    PyObject *array = wrap(maker, tensor);
    if (!array || tensor->memory == CONVOLT_DEVICE)
        return array;
    PyObject *view = PyObject_CallFunctionObjArgs(core.asarray, array, NULL);
    Py_DECREF(array);
    return view;
}

static void array_free(PyObject *self) {
    array_object *array = (array_object *)self;
    job *maker = array->maker;
    if (maker) {
        for (size_t i = 0; i < array->reader_count; i++) {
            order_streams(maker->engine.handle, array->readers[i].stream, maker->stream);
            Py_DECREF(array->readers[i].owner);
        }
        convolt_tensor_free(maker->engine.handle, &array->tensor, maker->stream);
        job_release(maker);
    } else {
        convolt_tensor_free(NULL, &array->tensor, NULL);
    }
    PyMem_Free(array->readers);
    free_instance(self);
}

static bool add_reader(array_object *array, void *stream, PyObject *stream_object) {
    for (size_t i = 0; i < array->reader_count; i++)
        if (array->readers[i].stream == stream)
            return true;
    if (!check(convolt_stream_wait(array->maker->engine.handle, stream, array->maker->done)))
        return false;
    PyObject *owner = PyObject_CallFunctionObjArgs(core.stream_owner, stream_object, NULL);
    if (!owner)
        return false;
    reader *readers = PyMem_Realloc(array->readers, (array->reader_count + 1) * sizeof(reader));
    if (!readers) {
        Py_DECREF(owner);
        PyErr_NoMemory();
        return false;
    }
    array->readers = readers;
    readers[array->reader_count++] = (reader){stream, owner};
    return true;
}

static dl_device device_of(const array_object *array) {
    return array->maker ? array->maker->engine.device : (dl_device){DL_CPU, 0};
}

const convolt_tensor *array_use(PyObject *self, void *stream, PyObject *stream_object,
                                dl_device *device) {
    array_object *array = (array_object *)self;
    *device = device_of(array);
    bool ordered =
        !array->maker || stream == array->maker->stream || (intptr_t)stream == DL_NO_STREAM;
    return ordered || add_reader(array, stream, stream_object) ? &array->tensor : NULL;
}

static int array_get_buffer(PyObject *self, Py_buffer *buffer, int flags) {
    static char *const formats[] = {
        [CONVOLT_FLOAT32] = "f", [CONVOLT_FLOAT16] = "e", [CONVOLT_FLOAT64] = "d",
        [CONVOLT_INT64] = "l",   [CONVOLT_INT32] = "i",   [CONVOLT_INT8] = "b",
        [CONVOLT_UINT8] = "B",   [CONVOLT_BOOL] = "?",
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
        return PyObject_CallFunctionObjArgs(core.asarray, self, NULL);
    convolt_session *session = maker->engine.handle;
    convolt_tensor copy = array->tensor;
    copy.memory = CONVOLT_HOST;
    if (!check(convolt_tensor_allocate(session, &copy, NULL)))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    convolt_status status = convolt_tensor_copy(session, &copy, &array->tensor, maker->stream);
    PyEval_RestoreThread(thread);
    if (check(status))
        return array_adopt(maker, &copy);
    convolt_tensor_free(NULL, &copy, NULL);
    return NULL;
}

/* NumPy casts the result if it asked for another type. */
static PyObject *array_for_numpy(PyObject *self, PyObject *Py_UNUSED(arguments),
                                 PyObject *keywords) {
    if (keywords && PyDict_GetItemString(keywords, "copy") == Py_False)
        return PyErr_Format(PyExc_ValueError, "an array on a GPU must be copied to reach NumPy");
    return array_to_numpy(self, NULL);
}

static PyObject *array_device(PyObject *self, PyObject *Py_UNUSED(arguments)) {
    dl_device device = device_of((array_object *)self);
    return Py_BuildValue("ii", device.kind, device.ordinal);
}

static PyObject *array_shape(PyObject *self, void *Py_UNUSED(closure)) {
    const convolt_tensor *tensor = &((array_object *)self)->tensor;
    return dims_tuple(tensor->dims, tensor->rank);
}

static PyObject *array_dtype(PyObject *self, void *Py_UNUSED(closure)) {
    PyObject *numpy = PyImport_ImportModule("numpy");
    const char *name = convolt_type_name(((array_object *)self)->tensor.type);
    PyObject *dtype = numpy ? PyObject_CallMethod(numpy, "dtype", "s", name) : NULL;
    Py_XDECREF(numpy);
    return dtype;
}

static PyMethodDef methods[] = {
    {"numpy", array_to_numpy, METH_NOARGS, "Waits for the array, and copies it to the host."},
    {"__array__", (PyCFunction)(void (*)(void))array_for_numpy, METH_VARARGS | METH_KEYWORDS, NULL},
    {"__dlpack__", (PyCFunction)(void (*)(void))array_export, METH_VARARGS | METH_KEYWORDS,
     "Lends the memory. Later work on `stream` waits until the array is written."},
    {"__dlpack_device__", array_device, METH_NOARGS, "The DLPack device kind and ordinal."},
    {0},
};

static PyGetSetDef properties[] = {
    {"shape", array_shape, NULL, "The size of each axis.", NULL},
    {"dtype", array_dtype, NULL, "The NumPy type of the elements.", NULL},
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
