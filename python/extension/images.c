/* _core.Session.preprocess, _core.offer_jpegs and _core.place. */
#include "images.h"

#include "jpeg_offer.h"

int parse_preprocess(PyObject *fields, void *result) {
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

/* Sets the size, and the format if `image` has that of three channels. */
static bool fit_image(const pixel_axes *axes, const char *name, convolt_image *image) {
    int64_t rows = axes->dims[ROWS], channels = axes->dims[CHANNELS];
    image->width = (int)axes->dims[COLUMNS];
    image->height = (int)rows;
    image->row_bytes = rows > 1 ? (size_t)axes->strides[ROWS] : 0;
    if (image->format == CONVOLT_NV12 || image->format == CONVOLT_I420) {
        image->height = (int)(rows / 3 * 2);
        return (channels == 1 && rows % 3 == 0 && image->width % 2 == 0) ||
               fail("input '%s' takes a frame as [H * 3 / 2, W], where H and W are even, not %lld "
                    "rows of %d pixels with %d channels",
                    name, (long long)rows, image->width, (int)channels);
    }
    if (channels == 1)
        image->format = CONVOLT_GREY;
    else if (channels == 4)
        image->format = image->format == CONVOLT_BGR ? CONVOLT_BGRA : CONVOLT_RGBA;
    return true;
}

static bool make_room(image_list *list, size_t more) {
    size_t count = list->count + more;
    convolt_image *items =
        count <= INT32_MAX ? PyMem_Realloc(list->items, count * sizeof *items) : NULL;
    if (items)
        list->items = items;
    else
        PyErr_NoMemory();
    return items != NULL;
}

/* `item` is a file that the GPU took, from _pictures.read. */
static bool add_jpeg(PyObject *item, image_list *list) {
    convolt_image image = {.format = CONVOLT_JPEG};
    Py_ssize_t length, used;
    if (!PyArg_ParseTuple(item, "y#niii", &image.pixels, &length, &used, &image.orientation,
                          &image.width, &image.height) ||
        !make_room(list, 1))
        return false;
    image.file_bytes = (size_t)(used < length ? used : length);
    list->items[list->count++] = image;
    return true;
}

/* I420 has two rows of a plane in each of the array's, so no gaps. */
static bool add_images(job *job, loan *loan, PyObject *item, const char *name, image_list *list) {
    PyObject *array;
    int format, yuv;
    strided view;
    pixel_axes axes;
    convolt_port port = {.name = name, .type = CONVOLT_UINT8};
    if (!PyArg_ParseTuple(item, "Oii", &array, &format, &yuv) ||
        !borrow_if(format == CONVOLT_I420 ? is_dense : has_dense_rows, job, array, &port, loan,
                   &view) ||
        !find_axes(&view, name, &axes))
        return false;
    convolt_image image = {.format = (convolt_pixel_format)format,
                           .memory = view.tensor.memory,
                           .yuv = (convolt_yuv)yuv};
    if (!fit_image(&axes, name, &image) || !make_room(list, (size_t)axes.dims[IMAGES]))
        return false;
    for (int64_t i = 0; i < axes.dims[IMAGES]; i++) {
        image.pixels = (const uint8_t *)view.tensor.data + i * axes.strides[IMAGES];
        list->items[list->count++] = image;
    }
    return true;
}

bool borrow_images(job *job, PyObject *items, const char *name, image_list *list) {
    for (size_t i = 0; i < job->loan_count; i++) {
        PyObject *item = PyTuple_GetItem(items, (Py_ssize_t)i);
        bool is_array = PyTuple_Size(item) == 3;
        if (!(is_array ? add_images(job, &job->loans[i], item, name, list) : add_jpeg(item, list)))
            return false;
    }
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
    if (!PyArg_ParseTuple(arguments, "nO&O!O", &input, parse_preprocess, &options, &PyTuple_Type,
                          &items, &stream) ||
        !PyTuple_GetItem(session->input_names, input))
        return NULL;
    job *job = job_create(&session->engine, stream, (size_t)PyTuple_Size(items));
    if (!job)
        return NULL;
    image_list images = {0};
    bool borrowed = borrow_images(job, items, session->model->inputs[input].name, &images);
    PyObject *batch = borrowed ? make_batch(session, job, (size_t)input, &options, &images) : NULL;
    PyMem_Free(images.items);
    job_release(job);
    return batch;
}

static bool is_taken(const jpeg_offer *offer, jpeg_file *file) {
    convolt_image image;
    if ((int)convolt_session_jpeg_decoder(offer->session) < offer->least_decoder ||
        !convolt_session_takes_jpeg(offer->session, file->bytes, file->size, file->orientation,
                                    &image))
        return false;
    *file =
        (jpeg_file){file->bytes, image.file_bytes, file->orientation, image.width, image.height};
    return true;
}

static void free_offer(PyObject *capsule) {
    Py_XDECREF(PyCapsule_GetContext(capsule));
    PyMem_Free(PyCapsule_GetPointer(capsule, JPEG_OFFER_CAPSULE));
}

/* The taker is a session, or a detector's capsule. It must have the least convolt_jpeg_decoder. */
PyObject *offer_jpegs(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *taker;
    int least;
    if (!PyArg_ParseTuple(arguments, "Oi", &taker, &least))
        return NULL;
    convolt_session *session = PyCapsule_CheckExact(taker)
                                   ? convolt_detector_session(PyCapsule_GetPointer(taker, NULL))
                                   : ((session_object *)taker)->engine.handle;
    jpeg_offer *offer = PyMem_Malloc(sizeof *offer);
    if (!offer)
        return PyErr_NoMemory();
    *offer = (jpeg_offer){is_taken, session, least};
    PyObject *capsule = PyCapsule_New(offer, JPEG_OFFER_CAPSULE, free_offer);
    if (capsule)
        PyCapsule_SetContext(capsule, Py_NewRef(taker));
    else
        PyMem_Free(offer);
    return capsule;
}

PyObject *place_image(PyObject *Py_UNUSED(module), PyObject *arguments) {
    convolt_preprocess options;
    convolt_rectangle place;
    int image_width, image_height, width, height;
    if (!PyArg_ParseTuple(arguments, "O&(ii)(ii)", parse_preprocess, &options, &image_width,
                          &image_height, &width, &height) ||
        !check(
            convolt_preprocess_place(&options, image_width, image_height, width, height, &place)))
        return NULL;
    return dims_tuple((int64_t[]){place.x, place.y, place.width, place.height}, 4);
}
