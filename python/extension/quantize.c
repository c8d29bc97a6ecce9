/* _core.Session.quantize: the C call, with Python callables for its samples and its progress. */
#include "core.h"

typedef struct {
    session_object *session;
    PyObject *read, *progress;
    job *sample; /* holds the arrays of the latest one */
    PyThreadState *thread;
} quantizing;

static bool borrow_sample(quantizing *call, PyObject *arrays, convolt_tensor *inputs) {
    const convolt_model_info *model = call->session->model;
    if (call->sample)
        job_release(call->sample);
    call->sample = job_create(&call->session->engine, Py_None, model->input_count);
    for (size_t i = 0; call->sample && i < model->input_count; i++) {
        PyObject *array = PyList_GetItem(arrays, (Py_ssize_t)i);
        strided view;
        if (!array || !borrow_if(is_dense, call->sample, array, &model->inputs[i],
                                 &call->sample->loans[i], &view))
            return false;
        inputs[i] = view.tensor;
    }
    return call->sample != NULL;
}

static bool read_sample(void *context, size_t index, convolt_tensor *inputs) {
    quantizing *call = context;
    PyEval_RestoreThread(call->thread);
    PyObject *arrays = PyObject_CallFunction(call->read, "n", (Py_ssize_t)index);
    bool read = arrays && borrow_sample(call, arrays, inputs);
    Py_XDECREF(arrays);
    call->thread = PyEval_SaveThread();
    return read;
}

static bool tell_progress(void *context, const char *stage, size_t done, size_t total) {
    quantizing *call = context;
    PyEval_RestoreThread(call->thread);
    PyObject *result =
        PyObject_CallFunction(call->progress, "snn", stage, (Py_ssize_t)done, (Py_ssize_t)total);
    bool goes_on = result && PyErr_CheckSignals() == 0;
    Py_XDECREF(result);
    call->thread = PyEval_SaveThread();
    return goes_on;
}

static PyObject *describe_report(const convolt_quantize_report *report) {
    PyObject *layers = PyList_New(0);
    for (size_t i = 0; layers && i < report->float_layer_count; i++) {
        const convolt_float_layer *layer = &report->float_layers[i];
        if (!append_new(layers, Py_BuildValue("(Nd)", text_object(layer->name), layer->error)))
            Py_CLEAR(layers);
    }
    return Py_BuildValue("(Ndnnnndddd)", layers, report->agreement,
                         (Py_ssize_t)report->quantized_layer_count, (Py_ssize_t)report->calibrated,
                         (Py_ssize_t)report->held_out, (Py_ssize_t)report->file_bytes,
                         report->error, report->tolerance, report->float_microseconds,
                         report->quantized_microseconds);
}

PyObject *session_quantize(PyObject *self, PyObject *arguments) {
    quantizing call = {.session = (session_object *)self};
    const char *path, *output;
    Py_ssize_t count;
    convolt_options options = {.device = convolt_session_device(call.session->engine.handle)->name};
    convolt_quantize_options settings = {.progress = tell_progress, .context = &call};
    if (!PyArg_ParseTuple(arguments, "yynOOsdi", &path, &output, &count, &call.read, &call.progress,
                          &settings.type, &settings.tolerance, &options.threads))
        return NULL;
    convolt_samples samples = {(size_t)count, read_sample, &call};
    convolt_quantize_report *report;
    call.thread = PyEval_SaveThread();
    convolt_status status = convolt_quantize(path, &samples, output, &options, &settings, &report);
    PyEval_RestoreThread(call.thread);
    PyObject *result = !PyErr_Occurred() && check(status) ? describe_report(report) : NULL;
    convolt_quantize_report_free(report);
    if (call.sample)
        job_release(call.sample);
    return result;
}
