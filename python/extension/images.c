/* _core.Session.preprocess, and _core.place. */
#include "core.h"

typedef struct {
    convolt_image *items;
    size_t count;
} image_list;

/* The tuple comes from Preprocess._fields. */
static int parse_options(PyObject *fields, void *result) {
    convolt_preprocess *options = result;
    int resize, antialias, bgr;
    if (!PyArg_ParseTuple(fields, "ip(ii)dff(fff)(fff)p:Preprocess", &resize, &antialias,
                          &options->width, &options->height, &options->crop_fraction,
                          &options->fill, &options->scale, &options->mean[0], &options->mean[1],
                          &options->mean[2], &options->std[0], &options->std[1], &options->std[2],
                          &bgr))
        return 0;
    options->resize = (convolt_resize)resize;
    options->no_antialias = !antialias;
    options->bgr = bgr;
    return 1;
}

/* The sizes and strides of [H, W], [H, W, C] or [N, H, W, C], always as the last of these. */
typedef struct {
    int64_t dims[4], strides[4];
} pixel_axes;

enum { IMAGES, ROWS, COLUMNS, CHANNELS };

static bool find_axes(const strided *view, const char *name, pixel_axes *axes) {
    const convolt_tensor *tensor = &view->tensor;
    if (tensor->type != CONVOLT_UINT8)
        return fail("input '%s' takes uint8 pixels, not %s", name, convolt_type_name(tensor->type));
    *axes = (pixel_axes){{1, 1, 1, 1}, {0, 0, 0, 1}};
    bool ranked = tensor->rank >= 2 && tensor->rank <= 4;
    for (int axis = 0, first = tensor->rank == 4 ? IMAGES : ROWS; ranked && axis < tensor->rank;
         axis++) {
        axes->dims[first + axis] = tensor->dims[axis];
        axes->strides[first + axis] = view->strides[axis];
    }
    int64_t channels = axes->dims[CHANNELS];
    if (ranked && (channels == 1 || channels == 3 || channels == 4) &&
        (axes->dims[ROWS] | axes->dims[COLUMNS]) <= INT32_MAX)
        return true;
    PyObject *shape = dims_tuple(tensor->dims, tensor->rank);
    if (shape)
        PyErr_Format(core.invalid_argument,
                     "input '%s' takes pixels as [H, W], [H, W, C] or [N, H, W, C], with 1, 3 or 4 "
                     "channels, not %R",
                     name, shape);
    Py_XDECREF(shape);
    return false;
}

/* Rows may have gaps between them, as in a slice of a larger frame. */
static bool has_dense_rows(const strided *view) {
    const convolt_tensor *tensor = &view->tensor;
    int rows = tensor->rank == 4 ? 1 : 0;
    int64_t stride = (int64_t)convolt_type_size(tensor->type);
    for (int axis = tensor->rank - 1; axis > rows; axis--) {
        if (tensor->dims[axis] > 1 && view->strides[axis] != stride)
            return false;
        stride *= tensor->dims[axis];
    }
    return tensor->rank < 2 || tensor->dims[rows] <= 1 || view->strides[rows] >= stride;
}

static convolt_pixel_format format_of(int64_t channels, bool bgr) {
    if (channels == 1)
        return CONVOLT_GREY;
    if (channels == 3)
        return bgr ? CONVOLT_BGR : CONVOLT_RGB;
    return bgr ? CONVOLT_BGRA : CONVOLT_RGBA;
}

/* `item` is an array, and whether it has blue first. */
static bool add_images(job *job, loan *loan, PyObject *item, const char *name, image_list *list) {
    PyObject *array;
    int bgr;
    strided view;
    pixel_axes axes;
    convolt_port port = {.name = name, .type = CONVOLT_UINT8};
    if (!PyArg_ParseTuple(item, "Op", &array, &bgr) ||
        !borrow_if(has_dense_rows, job, array, &port, loan, &view) ||
        !find_axes(&view, name, &axes))
        return false;
    size_t count = list->count + (size_t)axes.dims[IMAGES];
    convolt_image *items =
        count <= INT32_MAX ? PyMem_Realloc(list->items, count * sizeof *items) : NULL;
    if (!items) {
        PyErr_NoMemory();
        return false;
    }
    list->items = items;
    for (int64_t i = 0; i < axes.dims[IMAGES]; i++)
        items[list->count++] = (convolt_image){
            .pixels = (const uint8_t *)view.tensor.data + i * axes.strides[IMAGES],
            .width = (int)axes.dims[COLUMNS],
            .height = (int)axes.dims[ROWS],
            .row_bytes = axes.dims[ROWS] > 1 ? (size_t)axes.strides[ROWS] : 0,
            .format = format_of(axes.dims[CHANNELS], bgr),
            .memory = view.tensor.memory,
        };
    return true;
}

static PyObject *make_batch(session_object *session, job *job, size_t input,
                            const convolt_preprocess *options, const image_list *images) {
    convolt_tensor batch = {0};
    PyThreadState *thread = PyEval_SaveThread();
    convolt_status status = convolt_session_preprocess(
        session->engine.handle, input, options, images->items, images->count, &batch, job->stream);
    PyEval_RestoreThread(thread);
    return finish_job(session, job, status, &batch);
}

PyObject *session_preprocess(PyObject *self, PyObject *arguments) {
    session_object *session = (session_object *)self;
    PyObject *items, *stream;
    Py_ssize_t input;
    convolt_preprocess options;
    if (!PyArg_ParseTuple(arguments, "nO&O!O", &input, parse_options, &options, &PyTuple_Type,
                          &items, &stream) ||
        !PyTuple_GetItem(session->input_names, input))
        return NULL;
    job *job = job_create(&session->engine, stream, (size_t)PyTuple_Size(items));
    if (!job)
        return NULL;
    image_list images = {0};
    bool borrowed = true;
    for (size_t i = 0; borrowed && i < job->loan_count; i++)
        borrowed = add_images(job, &job->loans[i], PyTuple_GetItem(items, (Py_ssize_t)i),
                              session->model->inputs[input].name, &images);
    PyObject *batch = borrowed ? make_batch(session, job, (size_t)input, &options, &images) : NULL;
    PyMem_Free(images.items);
    job_release(job);
    return batch;
}

PyObject *place_image(PyObject *Py_UNUSED(module), PyObject *arguments) {
    convolt_preprocess options;
    convolt_rectangle place;
    int image_width, image_height, width, height;
    if (!PyArg_ParseTuple(arguments, "O&(ii)(ii)", parse_options, &options, &image_width,
                          &image_height, &width, &height) ||
        !check(
            convolt_preprocess_place(&options, image_width, image_height, width, height, &place)))
        return NULL;
    return dims_tuple((int64_t[]){place.x, place.y, place.width, place.height}, 4);
}
