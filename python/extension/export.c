/* DeviceArray.__dlpack__: lends an array to another library. */
#include "core.h"

typedef struct {
    union {
        dl_legacy legacy;
        dl_versioned versioned;
    };
    PyObject *array;
    int64_t dims[CONVOLT_MAX_RANK], strides[CONVOLT_MAX_RANK];
} lent_array;

/* A consumer may let go from any thread, and even after the interpreter has ended. */
static void take_back(lent_array *lent) {
    if (Py_IsInitialized()) {
        PyGILState_STATE state = PyGILState_Ensure();
        Py_DECREF(lent->array);
        PyGILState_Release(state);
    }
    free(lent);
}

static void release_legacy(dl_legacy *tensor) {
    take_back(tensor->owner);
}

static void release_versioned(dl_versioned *tensor) {
    take_back(tensor->owner);
}

/* A consumer renames the capsule when it takes charge. */
static void release_unused(PyObject *capsule) {
    const char *name = PyCapsule_GetName(capsule);
    if (name && strncmp(name, "dltensor", strlen("dltensor")) == 0)
        take_back(PyCapsule_GetPointer(capsule, name));
}

static PyObject *lend(PyObject *array, const convolt_tensor *source, dl_device device,
                      bool versioned) {
    lent_array *lent = malloc(sizeof *lent);
    if (!lent)
        return PyErr_NoMemory();
    lent->array = Py_NewRef(array);
    int64_t stride = 1;
    for (int axis = source->rank - 1; axis >= 0; axis--) {
        lent->dims[axis] = source->dims[axis];
        lent->strides[axis] = stride;
        stride *= source->dims[axis];
    }
    dl_tensor tensor = {
        .data = source->data,
        .device = device,
        .rank = source->rank,
        .type = dl_type_of(source->type),
        .dims = lent->dims,
        .strides = lent->strides,
    };
    if (versioned)
        lent->versioned = (dl_versioned){{1, 0}, lent, release_versioned, 0, tensor};
    else
        lent->legacy = (dl_legacy){tensor, lent, release_legacy};
    PyObject *capsule =
        PyCapsule_New(lent, versioned ? "dltensor_versioned" : "dltensor", release_unused);
    if (!capsule)
        take_back(lent);
    return capsule;
}

static bool parse_consumer_stream(PyObject *object, void **stream) {
    if (PyLong_Check(object) && PyLong_AsSsize_t(object) == DL_NO_STREAM) {
        *stream = (void *)DL_NO_STREAM;
        return !PyErr_Occurred();
    }
    return parse_stream(object, stream);
}

PyObject *array_export(PyObject *array, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"stream", "max_version", "dl_device", "copy", NULL};
    PyObject *stream_object = Py_None, *version = Py_None, *place = Py_None, *copy = Py_None;
    void *stream;
    int major = 0, minor = 0;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "|OOOO:__dlpack__", names, &stream_object,
                                     &version, &place, &copy) ||
        !parse_consumer_stream(stream_object, &stream) ||
        (version != Py_None && !PyArg_Parse(version, "(ii)", &major, &minor)))
        return NULL;

    const convolt_tensor *tensor = array_lend(array, stream, stream_object);
    dl_device device = array_place(array), wanted = device;
    if (!tensor || (place != Py_None && !PyArg_Parse(place, "(ii)", &wanted.kind, &wanted.ordinal)))
        return NULL;
    if (copy == Py_True || wanted.kind != device.kind || wanted.ordinal != device.ordinal)
        return PyErr_Format(PyExc_BufferError, "a DeviceArray is lent only where it lies; "
                                               "numpy() copies it to the host");
    return lend(array, tensor, device, major >= 1);
}
