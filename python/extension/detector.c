/* _core.open_detector and _core.detect. A detector is a capsule. */
#include "images.h"

static void close_detector(PyObject *capsule) {
    convolt_detector_free(PyCapsule_GetPointer(capsule, NULL));
}

static PyObject *describe_labels(const convolt_detector_info *info) {
    PyObject *labels = PyList_New(0);
    for (size_t i = 0; labels && i < info->label_count; i++)
        if (!append_new(labels, text_object(info->labels[i])))
            Py_CLEAR(labels);
    return labels;
}

/* As Preprocess._fields. */
static PyObject *describe_preprocess(const convolt_preprocess *usual) {
    return Py_BuildValue("ii(ii)dff(fff)(fff)i", usual->resize, !usual->no_antialias, usual->width,
                         usual->height, usual->crop_fraction, usual->fill, usual->scale,
                         usual->mean[0], usual->mean[1], usual->mean[2], usual->std[0],
                         usual->std[1], usual->std[2], usual->bgr);
}

PyObject *open_detector(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *source; /* a path, or the model */
    int is_path, precision, tune;
    convolt_options options = {.open_batch = true};
    convolt_detector_options choices = {0};
    if (!PyArg_ParseTuple(arguments, "Sp(siip)(zffi):Detector", &source, &is_path, &options.device,
                          &precision, &options.threads, &tune, &choices.family, &choices.min_score,
                          &choices.max_overlap, &choices.max_detections))
        return NULL;
    options.precision = (convolt_precision)precision;
    options.tune = tune;
    const char *bytes = PyBytes_AsString(source);
    size_t size = (size_t)PyBytes_Size(source);
    convolt_model *model = NULL;
    convolt_detector *detector = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    convolt_status status =
        is_path ? convolt_model_open(bytes, &model) : convolt_model_from_bytes(bytes, size, &model);
    if (status == CONVOLT_OK)
        status = convolt_detector_create(model, &options, &choices, &detector);
    convolt_model_free(model);
    PyEval_RestoreThread(thread);
    PyObject *capsule = check(status) ? PyCapsule_New(detector, NULL, close_detector) : NULL;
    if (!capsule) {
        convolt_detector_free(detector);
        return NULL;
    }
    const convolt_detector_info *info = convolt_detector_describe(detector);
    const convolt_session *session = convolt_detector_session(detector);
    return Py_BuildValue("NsNnNsN", capsule, info->family, describe_labels(info),
                         (Py_ssize_t)info->class_count, describe_preprocess(&info->preprocess),
                         convolt_session_device(session)->name,
                         text_object(convolt_session_notice(session)));
}

/* What results are made of. */
typedef struct {
    PyTypeObject *detection; /* a named tuple of class, label, score and box */
    PyObject *labels;        /* a list */
} vocabulary;

/* A tuple of that type, filled in without its constructor, which is slow. Steals the items. */
static PyObject *fill_tuple(PyTypeObject *type, PyObject *const items[4]) {
    PyObject *tuple =
        items[0] && items[1] && items[2] && items[3] ? PyType_GenericAlloc(type, 4) : NULL;
    for (int i = 0; i < 4; i++) {
        if (tuple)
            PyTuple_SetItem(tuple, i, items[i]);
        else
            Py_XDECREF(items[i]);
    }
    return tuple;
}

static PyObject *describe_detection(const vocabulary *words, const convolt_detection *found) {
    PyObject *sides[4];
    for (int i = 0; i < 4; i++)
        sides[i] = PyFloat_FromDouble(found->box[i]);
    PyObject *box = fill_tuple(&PyTuple_Type, sides);
    int index = found->class_index;
    bool is_named = index >= 0 && index < PyList_Size(words->labels);
    return fill_tuple(
        words->detection,
        (PyObject *[]){PyLong_FromLong(index),
                       Py_NewRef(is_named ? PyList_GetItem(words->labels, index) : Py_None),
                       PyFloat_FromDouble(found->score), box});
}

static PyObject *describe_detections(const vocabulary *words, const convolt_detection *found,
                                     size_t count) {
    PyObject *list = PyList_New(0);
    for (; list && count--; found++)
        if (!append_new(list, describe_detection(words, found)))
            Py_CLEAR(list);
    return list;
}

static PyObject *find_objects(convolt_detector *detector, const convolt_preprocess *preprocess,
                              const image_list *images, void *stream, const vocabulary *words) {
    size_t most = convolt_detector_describe(detector)->max_detections;
    convolt_detection *found = PyMem_Calloc(images->count, most * sizeof *found);
    size_t *counts = PyMem_Calloc(images->count, sizeof *counts);
    PyObject *lists = NULL;
    if (found && counts) {
        PyThreadState *thread = PyEval_SaveThread();
        convolt_status status = convolt_detector_run(detector, preprocess, images->items,
                                                     images->count, found, counts, stream);
        PyEval_RestoreThread(thread);
        lists = check(status) ? PyList_New(0) : NULL;
    } else {
        PyErr_NoMemory();
    }
    for (size_t i = 0; lists && i < images->count; i++)
        if (!append_new(lists, describe_detections(words, found + i * most, counts[i])))
            Py_CLEAR(lists);
    PyMem_Free(counts);
    PyMem_Free(found);
    return lists;
}

/* The run is waited for, so its job is never queued. */
PyObject *detect(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *capsule, *items, *stream;
    convolt_preprocess preprocess;
    vocabulary words;
    if (!PyArg_ParseTuple(arguments, "OO&O!OO!O!", &capsule, parse_preprocess, &preprocess,
                          &PyTuple_Type, &items, &stream, &PyType_Type, &words.detection,
                          &PyList_Type, &words.labels))
        return NULL;
    convolt_detector *detector = PyCapsule_GetPointer(capsule, NULL);
    if (!detector)
        return NULL;
    convolt_session *session = convolt_detector_session(detector);
    engine engine = {session, capsule, dl_device_of(session)};
    job *job = job_create(&engine, stream, (size_t)PyTuple_Size(items));
    if (!job)
        return NULL;
    image_list images = {0};
    bool borrowed =
        borrow_images(job, items, convolt_session_model(session)->inputs[0].name, &images);
    PyObject *lists =
        borrowed ? find_objects(detector, &preprocess, &images, job->stream, &words) : NULL;
    PyMem_Free(images.items);
    job_release(job);
    return lists;
}
