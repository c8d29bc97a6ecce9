/* convolt._core: sessions and arrays over convolt.h.
 *
 * Functions that return bool or a pointer set a Python exception when they fail. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdlib.h>
#include <string.h>

#include "convolt.h"
#include "dlpack.h"

/* module.c */

typedef struct {
    PyObject *error, *invalid_argument, *invalid_model, *unsupported, *file_error, *device_error;
    PyObject *session_type, *array_type;
    PyObject *asarray; /* NumPy's */
    /* From convolt._arrays and convolt._types. */
    PyObject *as_dense, *layout_of, *cuda_interface, *own_stream, *stream_owner;
    PyObject *dtype_named, *from_held;
    PyObject *exchange_name, *stream_names[3];
} module_state;

extern module_state core;

/* Raises the library's latest failure unless `status` is success. */
bool check(convolt_status status);
/* Raises convolt.InvalidArgument. */
#define fail(...) (PyErr_Format(core.invalid_argument, __VA_ARGS__), false)
/* Names from a model need not be UTF-8; they survive a round trip all the same. */
PyObject *text_object(const char *text);
PyObject *dims_tuple(const int64_t *dims, int rank);
/* Steals `item`, which may be NULL. */
bool append_new(PyObject *list, PyObject *item);
/* Ends the deallocation of an instance of one of our types. */
void free_instance(PyObject *self);

/* An open session. Copies share `owner`, whose last reference frees `handle`. */
typedef struct {
    convolt_session *handle;
    PyObject *owner;
    dl_device device;
} engine;

/* stream.c */

/* Accepts None, a handle, or a stream of PyTorch or CuPy. The default stream is NULL. */
bool parse_stream(PyObject *object, void **stream);
/* The stream as the array protocols name it. */
Py_ssize_t stream_number(void *stream);
/* Makes later work on `later` wait for the work now queued on `earlier`. */
convolt_status order_streams(convolt_session *session, void *earlier, void *later);

/* loan.c */

typedef struct job job;

/* What keeps a caller's array alive. All zeros holds nothing. */
typedef struct {
    Py_buffer buffer;
    dl_legacy *legacy;
    dl_versioned *versioned;
    PyObject *array; /* a DeviceArray, which knows its own streams */
    bool has_stream;
    void *stream; /* where the lender queues its work on the array */
} loan;

/* A borrowed array. Strides count bytes. */
typedef struct {
    convolt_tensor tensor;
    int64_t strides[CONVOLT_MAX_RANK];
} strided;

typedef bool (*layout_test)(const strided *view);

bool is_dense(const strided *view);
/* Borrows `object` for `port`, ready in the order of the job's stream. What fails the test, or is
 * no array, is first copied to a dense one. */
bool borrow_if(layout_test suits, job *job, PyObject *object, const convolt_port *port, loan *loan,
               strided *view);
/* Borrows a dense array to write to. */
bool borrow_target(job *job, PyObject *object, const char *name, loan *loan, strided *view);
/* Makes the lender's later work, which may write to the array, wait for the queued job. */
bool loan_guard(const loan *loan, const job *job);
void loan_end(loan *loan);
dl_type dl_type_of(convolt_type type);

/* job.c */

/* Work on a stream, with the arrays that it reads. */
struct job {
    engine engine;
    int references;
    void *stream;
    PyObject *stream_object;
    bool stream_settled;
    convolt_event *done; /* NULL until the job is queued */
    struct job *next;
    size_t loan_count;
    loan loans[];
};

/* Jobs that may still be reading their inputs, oldest first. */
typedef struct {
    job *first, *last;
} job_queue;

job *job_create(const engine *engine, PyObject *stream, size_t loan_count);
void job_release(job *job);
/* A job that was given no stream takes the first that an input offers, if `owner` keeps it alive.
 */
void job_offer_stream(job *job, void *stream, PyObject *owner);
/* Marks the end of the job on its stream, and holds its loans until then. */
bool job_enqueue(job_queue *queue, job *job);
/* Makes later work on `stream` wait for the queued job. */
bool job_precede(const job *job, void *stream);
/* Blocks until the queued job is done. */
bool job_wait(const job *job);
/* Ends the loans of the jobs that are done; with `wait`, of all. */
void job_queue_collect(job_queue *queue, bool wait);

/* array.c */

extern PyType_Spec array_spec;

/* Takes over `tensor`, also on failure. Host memory becomes a NumPy array. */
PyObject *array_adopt(job *maker, convolt_tensor *tensor);
dl_device array_place(PyObject *self);
/* Makes the job wait until the array is written, and the array's memory wait for the job. */
const convolt_tensor *array_read(PyObject *self, job *job);
/* As array_read, for another library that works on `stream` and may also write. The array keeps
 * `stream_object`, so that the stream is still there to be waited for. */
const convolt_tensor *array_lend(PyObject *self, void *stream, PyObject *stream_object);
/* Makes the streams that the array was lent to wait for the queued job. */
bool array_guard(PyObject *self, const job *job);

/* export.c */

PyObject *array_export(PyObject *array, PyObject *arguments, PyObject *keywords);

/* describe.c */

PyObject *describe_ports(const convolt_port *ports, size_t count);
PyObject *describe_metadata(const convolt_model_info *info);
PyObject *describe_device(const convolt_device_info *device);
PyObject *describe_layer(const convolt_layer *layer);
PyObject *list_devices(PyObject *module, PyObject *unused);

/* session.c */

typedef struct {
    PyObject ob_base;
    engine engine;
    const convolt_model_info *model;
    PyObject *input_names, *output_names; /* tuples */
    PyObject *feed_names; /* the inputs', and then those of the initializers that may be fed */
    PyObject *outputs;    /* their ports, once they have been inferred */
    job_queue pending;
} session_object;

extern PyType_Spec session_spec;

dl_device dl_device_of(const convolt_session *session);

/* run.c */

PyObject *session_run_into(PyObject *self, PyObject *const *arguments, Py_ssize_t count);
PyObject *session_run(PyObject *self, PyObject *const *arguments, Py_ssize_t count);
PyObject *session_profile(PyObject *self, PyObject *arguments);
PyObject *session_keeps_rows(PyObject *self, PyObject *shapes);

/* transfer.c */

PyObject *session_to_device(PyObject *self, PyObject *arguments);
PyObject *session_copy(PyObject *self, PyObject *arguments);
PyObject *session_wait(PyObject *self, PyObject *unused);
/* Returns the array that a job made, if the library's `status` says that it did. */
PyObject *finish_job(session_object *session, job *job, convolt_status status,
                     convolt_tensor *result);

/* quantize.c */

PyObject *session_quantize(PyObject *self, PyObject *arguments);

/* images.c */

PyObject *session_preprocess(PyObject *self, PyObject *arguments);
PyObject *offer_jpegs(PyObject *module, PyObject *arguments);
PyObject *place_image(PyObject *module, PyObject *arguments);

/* detector.c */

PyObject *open_detector(PyObject *module, PyObject *arguments);
PyObject *detect(PyObject *module, PyObject *arguments);
