/* The module, its exceptions, and small conversions. */
#include "core.h"

module_state core;

PyObject *text_object(const char *text) {
    if (!text)
        text = "";
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "surrogateescape");
}

static PyObject *exception_for(convolt_status status) {
    switch (status) {
    case CONVOLT_INVALID_ARGUMENT: return core.invalid_argument;
    case CONVOLT_INVALID_MODEL: return core.invalid_model;
    case CONVOLT_UNSUPPORTED: return core.unsupported;
    case CONVOLT_IO_ERROR: return core.file_error;
    case CONVOLT_DEVICE_ERROR: return core.device_error;
    default: return core.error;
    }
}

bool check(convolt_status status) {
    if (status == CONVOLT_OK)
        return true;
    PyErr_Format(exception_for(status), "%s", convolt_error_message());
    return false;
}

PyObject *dims_tuple(const int64_t *dims, int rank) {
    PyObject *tuple = PyTuple_New(rank);
    for (int axis = 0; tuple && axis < rank; axis++) {
        PyObject *size = PyLong_FromLongLong(dims[axis]);
        if (!size || PyTuple_SetItem(tuple, axis, size) < 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

bool append_new(PyObject *list, PyObject *item) {
    bool appended = item && PyList_Append(list, item) == 0;
    Py_XDECREF(item);
    return appended;
}

void free_instance(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    PyObject_Free(self);
    Py_DECREF(type);
}

static PyObject *import_from(const char *module_name, const char *name) {
    PyObject *module = PyImport_ImportModule(module_name);
    PyObject *value = module ? PyObject_GetAttrString(module, name) : NULL;
    Py_XDECREF(module);
    return value;
}

static bool keep(PyObject **slot, PyObject *value) {
    *slot = value;
    return value != NULL;
}

static bool fill_state(void) {
    return keep(&core.error, import_from("convolt._errors", "Error")) &&
           keep(&core.unsupported, import_from("convolt._errors", "Unsupported")) &&
           keep(&core.invalid_argument, import_from("convolt._errors", "InvalidArgument")) &&
           keep(&core.invalid_model, import_from("convolt._errors", "InvalidModel")) &&
           keep(&core.file_error, import_from("convolt._errors", "FileError")) &&
           keep(&core.device_error, import_from("convolt._errors", "DeviceError")) &&
           keep(&core.dtype_named, import_from("convolt._types", "dtype_named")) &&
           keep(&core.from_held, import_from("convolt._types", "from_held")) &&
           keep(&core.asarray, import_from("numpy", "asarray")) &&
           keep(&core.as_dense, import_from("convolt._arrays", "as_dense")) &&
           keep(&core.stream_owner, import_from("convolt._arrays", "stream_owner")) &&
           keep(&core.own_stream, import_from("convolt._arrays", "own_stream")) &&
           keep(&core.layout_of, import_from("convolt._arrays", "layout_of")) &&
           keep(&core.cuda_interface, import_from("convolt._arrays", "cuda_interface")) &&
           keep(&core.session_type, PyType_FromSpec(&session_spec)) &&
           keep(&core.array_type, PyType_FromSpec(&array_spec)) &&
           keep(&core.exchange_name, PyUnicode_InternFromString("__dlpack_c_exchange_api__")) &&
           keep(&core.stream_names[0], PyUnicode_InternFromString("cuda_stream")) &&
           keep(&core.stream_names[1], PyUnicode_InternFromString("ptr")) &&
           keep(&core.stream_names[2], PyUnicode_InternFromString("musa_stream"));
}

static PyObject *count_cpus(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    return PyLong_FromLong(convolt_cpu_count());
}

static PyMethodDef functions[] = {
    {"devices", list_devices, METH_NOARGS, NULL},
    {"open_detector", open_detector, METH_VARARGS, NULL},
    {"detect", detect, METH_VARARGS, NULL},
    {"offer_jpegs", offer_jpegs, METH_VARARGS, NULL},
    {"cpu_count", count_cpus, METH_NOARGS, NULL},
    {"place", place_image, METH_VARARGS, NULL},
    {0},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "convolt._core",
    .m_size = -1,
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit__core(void) {
    PyObject *module = fill_state() ? PyModule_Create(&definition) : NULL;
    if (module && (PyModule_AddObjectRef(module, "Session", core.session_type) < 0 ||
                   PyModule_AddObjectRef(module, "DeviceArray", core.array_type) < 0 ||
                   PyModule_AddStringConstant(module, "version", CONVOLT_VERSION) < 0))
        Py_CLEAR(module);
    return module;
}
