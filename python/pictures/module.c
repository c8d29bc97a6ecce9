/* convolt._pictures: the command's image decoders. */
#include <Python.h>
#include <picture.h>
#include <whole_file.h>

#include "../extension/jpeg_offer.h"

/* Holds pixels or a file's content, and lends them as bytes. */
typedef struct {
    PyObject ob_base;
    uint8_t *bytes;
    size_t size;
} buffer_object;

static PyObject *buffer_type;

static int lend_bytes(PyObject *self, Py_buffer *view, int flags) {
    const buffer_object *buffer = (buffer_object *)self;
    return PyBuffer_FillInfo(view, self, buffer->bytes, (Py_ssize_t)buffer->size, false, flags);
}

static void free_buffer(PyObject *self) {
    free(((buffer_object *)self)->bytes);
    PyObject_Free(self);
    Py_DECREF(buffer_type);
}

static PyType_Spec buffer_spec = {
    .name = "convolt._pictures.Buffer",
    .basicsize = sizeof(buffer_object),
    .flags = Py_TPFLAGS_DEFAULT,
    .slots = (PyType_Slot[]){{Py_bf_getbuffer, lend_bytes}, {Py_tp_dealloc, free_buffer}, {0}},
};

/* Takes over `*bytes`, unless it fails. */
static PyObject *adopt(uint8_t **bytes, size_t size) {
    buffer_object *buffer = (buffer_object *)PyType_GenericAlloc((PyTypeObject *)buffer_type, 0);
    if (buffer) {
        buffer->bytes = *bytes;
        buffer->size = size;
        *bytes = NULL;
    }
    return (PyObject *)buffer;
}

typedef struct {
    const char *path; /* NULL if the content was given */
    const jpeg_offer *offer;

    const char *read_failure;
    file_content content;
    jpeg_file jpeg;
    bool is_taken;
    decoding decoding;
} reading;

/* All in one stretch without the GIL: threads that read small files would otherwise queue for it.
 */
static void read_and_decode(reading *job) {
    decoding *decoding = &job->decoding;
    if (job->path) {
        FILE *file = fopen(job->path, "rbe");
        job->read_failure = file ? read_whole_file(file, &job->content) : strerror(errno);
        if (file)
            fclose(file);
        if (job->read_failure)
            return;
        decoding->bytes = job->content.bytes;
        decoding->size = job->content.size;
    }
    int orientation = job->offer ? picture_jpeg_orientation(decoding->bytes, decoding->size) : 0;
    job->jpeg = (jpeg_file){decoding->bytes, decoding->size, .orientation = orientation};
    job->is_taken = orientation && job->offer->is_taken(job->offer, &job->jpeg);
    if (!job->is_taken)
        picture_decode(decoding);
}

static PyObject *describe(reading *job, PyObject *source) {
    picture *picture = &job->decoding.picture;
    if (job->read_failure)
        return PyErr_Format(PyExc_OSError, "%s", job->read_failure);
    if (picture->pixels) {
        size_t size = (size_t)picture->width * (size_t)picture->height * (size_t)picture->channels;
        return Py_BuildValue("N(iii)", adopt(&picture->pixels, size), picture->height,
                             picture->width, picture->channels);
    }
    if (!job->is_taken && !job->decoding.unsupported)
        return PyErr_Format(PyExc_ValueError, "%s", job->decoding.failure);
    PyObject *file = job->path ? adopt(&job->content.bytes, job->content.size) : Py_NewRef(source);
    const jpeg_file *jpeg = &job->jpeg;
    return job->is_taken ? Py_BuildValue("Nniii", file, (Py_ssize_t)jpeg->size, jpeg->orientation,
                                         jpeg->width, jpeg->height)
                         : Py_BuildValue("(N)", file);
}

static PyObject *read_image(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *source, *offer, *path = NULL;
    reading job = {0};
    if (!PyArg_ParseTuple(arguments, "OO", &source, &offer) ||
        (offer != Py_None && !(job.offer = PyCapsule_GetPointer(offer, JPEG_OFFER_CAPSULE))))
        return NULL;
    if (PyBytes_Check(source)) {
        job.decoding.bytes = (uint8_t *)PyBytes_AsString(source);
        job.decoding.size = (size_t)PyBytes_Size(source);
    } else if (PyUnicode_FSConverter(source, &path)) {
        job.path = PyBytes_AsString(path);
    } else {
        return NULL;
    }
    PyThreadState *thread = PyEval_SaveThread();
    read_and_decode(&job);
    PyEval_RestoreThread(thread);
    PyObject *result = describe(&job, source);
    free(job.decoding.picture.pixels);
    free(job.content.bytes);
    Py_XDECREF(path);
    return result;
}

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "convolt._pictures",
    .m_size = -1,
    .m_methods = (PyMethodDef[]){{"read", read_image, METH_VARARGS, NULL}, {0}},
};

PyMODINIT_FUNC PyInit__pictures(void) {
    buffer_type = PyType_FromSpec(&buffer_spec);
    return buffer_type ? PyModule_Create(&definition) : NULL;
}
