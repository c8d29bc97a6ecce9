/* GPU streams, as Python libraries name them. */
#include "core.h"

static PyObject *stream_handle(PyObject *object) {
    if (PyLong_Check(object))
        return Py_NewRef(object);
    for (size_t i = 0; i < sizeof core.stream_names / sizeof(PyObject *); i++) {
        PyObject *handle = PyObject_GetAttr(object, core.stream_names[i]);
        if (handle || !PyErr_ExceptionMatches(PyExc_AttributeError))
            return handle;
        PyErr_Clear();
    }
    return PyErr_Format(PyExc_TypeError,
                        "stream must be a PyTorch or CuPy stream, or a stream's handle, not %R",
                        object);
}

bool parse_stream(PyObject *object, void **stream) {
    *stream = NULL;
    if (object == Py_None)
        return true;
    PyObject *handle = stream_handle(object);
    if (!handle)
        return false;
    size_t address = PyLong_AsSize_t(handle);
    Py_DECREF(handle);
    if (address != DL_DEFAULT_STREAM)
        *stream = (void *)address;
    return !PyErr_Occurred();
}

Py_ssize_t stream_number(void *stream) {
    return stream ? (Py_ssize_t)stream : DL_DEFAULT_STREAM;
}

convolt_status order_streams(convolt_session *session, void *earlier, void *later) {
    if (earlier == later)
        return CONVOLT_OK;
    convolt_event *event;
    convolt_status status = convolt_event_record(session, earlier, &event);
    if (status != CONVOLT_OK)
        return status;
    status = convolt_stream_wait(session, later, event);
    convolt_event_free(session, event);
    return status;
}
