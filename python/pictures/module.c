/* convolt._pictures: the command's image decoders. */
#include <Python.h>
#include <picture.h>
#include <stdlib.h>

/* Holds a picture's pixels, and lends them as bytes. */
typedef struct {
    PyObject ob_base;
    picture picture;
} pixels_object;

static PyObject *pixels_type;

static int lend_pixels(PyObject *self, Py_buffer *view, int flags) {
    const picture *picture = &((pixels_object *)self)->picture;
    Py_ssize_t size = (Py_ssize_t)picture->width * picture->height * picture->channels;
    return PyBuffer_FillInfo(view, self, picture->pixels, size, false, flags);
}

static void free_pixels(PyObject *self) {
    free(((pixels_object *)self)->picture.pixels);
    PyObject_Free(self);
    Py_DECREF(pixels_type);
}

static PyObject *decode(PyObject *Py_UNUSED(module), PyObject *content) {
    char *bytes;
    Py_ssize_t size;
    if (PyBytes_AsStringAndSize(content, &bytes, &size) < 0)
        return NULL;
    decoding job = {.bytes = (uint8_t *)bytes, .size = (size_t)size};
    PyThreadState *thread = PyEval_SaveThread();
    bool decoded = picture_decode(&job);
    PyEval_RestoreThread(thread);
    if (!decoded)
        return job.unsupported ? Py_NewRef(Py_None)
                               : PyErr_Format(PyExc_ValueError, "%s", job.failure);
    PyObject *pixels = PyType_GenericAlloc((PyTypeObject *)pixels_type, 0);
    if (!pixels) {
        free(job.picture.pixels);
        return NULL;
    }
    ((pixels_object *)pixels)->picture = job.picture;
    return Py_BuildValue("N(iii)", pixels, job.picture.height, job.picture.width,
                         job.picture.channels);
}

static PyObject *jpeg_orientation(PyObject *Py_UNUSED(module), PyObject *content) {
    char *bytes;
    Py_ssize_t size;
    if (PyBytes_AsStringAndSize(content, &bytes, &size) < 0)
        return NULL;
    return PyLong_FromLong(picture_jpeg_orientation((uint8_t *)bytes, (size_t)size));
}

static PyType_Spec pixels_spec = {
    .name = "convolt._pictures.Pixels",
    .basicsize = sizeof(pixels_object),
    .flags = Py_TPFLAGS_DEFAULT,
    .slots = (PyType_Slot[]){{Py_bf_getbuffer, lend_pixels}, {Py_tp_dealloc, free_pixels}, {0}},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "convolt._pictures",
    .m_size = -1,
    .m_methods = (PyMethodDef[]){{"decode", decode, METH_O, NULL},
                                 {"jpeg_orientation", jpeg_orientation, METH_O, NULL},
                                 {0}},
};

PyMODINIT_FUNC PyInit__pictures(void) {
    pixels_type = PyType_FromSpec(&pixels_spec);
    return pixels_type ? PyModule_Create(&definition) : NULL;
}
