/* convolt_session_preprocess: fits a batch to a model's input, and hands each image to a device. */
#include "base/numbers.h"
#include "image/job.h"
#include "runtime/array.h"
#include "runtime/session.h"

static bool counts_colours(int64_t size) {
    return size == 1 || size == 3;
}

/* `asked` is the caller's size, if any. A size that nobody fixes is the image's own. */
static cv_status choose_side(const char *side, int64_t declared, int asked, int own,
                             int64_t *size) {
    if (declared >= 0 && asked && asked != declared)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "its %s is fixed at %lld, and cannot be %d", side,
                       (long long)declared, asked);
    *size = declared >= 0 ? declared : asked ? asked : own;
    return CONVOLT_OK;
}

static cv_status choose_target(const convolt_port *port, const convolt_preprocess *options,
                               const convolt_image *image, cv_image_target *target) {
    const int64_t *dims = port->rank < 0 ? (const int64_t[]){-1, -1, -1, -1} : port->dims;
    bool last = !counts_colours(dims[1]) && counts_colours(dims[3]);
    int64_t channels = dims[last ? 3 : 1] < 0 ? 3 : dims[last ? 3 : 1];
    bool typed = port->type == CONVOLT_FLOAT32 || port->type == CONVOLT_FLOAT16 ||
                 port->type == CONVOLT_UINT8;
    if ((port->rank >= 0 && port->rank != 4) || !counts_colours(channels) || !typed)
        return cv_fail(
            CONVOLT_INVALID_ARGUMENT,
            "it cannot take an image, which needs [N, C, H, W] or [N, H, W, C] with 1 or "
            "3 channels of float32, float16 or uint8");
    int64_t width, height;
    CV_TRY(choose_side("width", dims[last ? 2 : 3], options->width, image->width, &width));
    CV_TRY(choose_side("height", dims[last ? 1 : 2], options->height, image->height, &height));
    CV_TRY(cv_image_check_size("it", width, height));
    *target = (cv_image_target){(cv_type)port->type, (int)width, (int)height, (int)channels, last};
    return CONVOLT_OK;
}

static cv_status choose_common_target(const convolt_port *port, const convolt_preprocess *options,
                                      const convolt_image *images, size_t count,
                                      cv_image_target *target) {
    CV_TRY(choose_target(port, options, images, target));
    for (size_t i = 1; i < count; i++) {
        cv_image_target other;
        CV_TRY(choose_target(port, options, &images[i], &other));
        if (other.width != target->width || other.height != target->height)
            return cv_fail(CONVOLT_INVALID_ARGUMENT,
                           "its size is open and the images' sizes differ; choose a size");
    }
    return CONVOLT_OK;
}

static cv_status provide_batch(cv_backend *backend, const cv_image_target *target, size_t count,
                               convolt_tensor *batch, void *stream) {
    cv_shape planar = {4, {(int64_t)count, target->channels, target->height, target->width}};
    cv_shape packed = {4, {(int64_t)count, target->height, target->width, target->channels}};
    convolt_memory memory = backend->device_memory ? CONVOLT_DEVICE : CONVOLT_HOST;
    if (batch->data && batch->memory != memory)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "it must be on the session's device");
    CV_TRY(cv_shape_check(&planar));
    cv_array_describe(batch, target->type, target->channels_last ? &packed : &planar);
    batch->memory = memory;
    return cv_array_provide(backend, batch, stream);
}

static convolt_tensor bytes_at(const uint8_t *data, int64_t count, convolt_memory memory) {
    return (convolt_tensor){CONVOLT_UINT8, memory, 1, {count}, .data = (void *)data};
}

static cv_status upload_and_process(cv_backend *backend, cv_image_job *job, void *stream) {
    cv_chroma *chroma = &job->chroma;
    int64_t width = job->x.source_size, height = job->y.source_size;
    int64_t chroma_bytes =
        (height - 1) / 2 * chroma->row_bytes + cv_ceil_div(width, 2) * chroma->step;
    const uint8_t **planes[] = {&job->pixels, &chroma->u, &chroma->v};
    int64_t sizes[] = {(height - 1) * job->row_bytes + width * job->pixel_bytes, chroma_bytes,
                       chroma->step == 1 ? chroma_bytes : 0};
    convolt_tensor copy = bytes_at(NULL, sizes[0] + sizes[1] + sizes[2], CONVOLT_DEVICE);
    CV_TRY(cv_array_allocate(backend, &copy, stream));
    const uint8_t *next = copy.data;
    cv_status status = CONVOLT_OK;
    for (int i = 0; i < CV_COUNT(planes) && sizes[i] && status == CONVOLT_OK; next += sizes[i++]) {
        convolt_tensor source = bytes_at(*planes[i], sizes[i], CONVOLT_HOST);
        convolt_tensor target = bytes_at(next, sizes[i], CONVOLT_DEVICE);
        status = cv_array_copy(backend, &target, &source, stream);
        *planes[i] = next;
    }
    if (chroma->step == 2)
        chroma->v = chroma->u + 1;
    if (status == CONVOLT_OK)
        status = backend->preprocess(backend, job, stream);
    cv_array_free(backend, &copy, stream);
    return status;
}

static cv_status process(cv_backend *backend, cv_image_job *job, convolt_memory memory,
                         void *stream) {
    if (backend->device_memory && memory == CONVOLT_HOST)
        return upload_and_process(backend, job, stream);
    if (backend->preprocess)
        return backend->preprocess(backend, job, stream);
    cv_image_evaluate(job);
    return CONVOLT_OK;
}

static cv_status check_images(const cv_backend *backend, const convolt_image *images,
                              size_t count) {
    if (!images || count == 0)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "there are no images");
    for (size_t i = 0; i < count; i++) {
        CV_TRY(cv_add_context(cv_image_check(&images[i]), "image %zu", i));
        CV_TRY(cv_add_context(cv_array_check_memory(backend, images[i].memory), "image %zu", i));
    }
    return CONVOLT_OK;
}

convolt_status convolt_session_preprocess(convolt_session *session, size_t input,
                                          const convolt_preprocess *options,
                                          const convolt_image *images, size_t count,
                                          convolt_tensor *batch, void *stream) {
    if (!session || !batch)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "the session or the batch is NULL");
    const convolt_model_info *model = convolt_session_model(session);
    if (input >= model->input_count)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "the model has no input number %zu", input);
    const convolt_port *port = &model->inputs[input];
    const convolt_preprocess *given = options ? options : &(convolt_preprocess){0};
    cv_backend *backend = session->device.backend;
    bool allocates = !batch->data;
    cv_image_target target = {0};
    CV_TRY(cv_image_check_options(given));
    CV_TRY(check_images(backend, images, count));
    CV_TRY(cv_add_context(choose_common_target(port, given, images, count, &target), "input '%s'",
                          port->name));
    CV_TRY(cv_add_context(provide_batch(backend, &target, count, batch, stream), "the batch"));

    cv_status status = CONVOLT_OK;
    for (size_t i = 0; i < count && status == CONVOLT_OK; i++) {
        cv_image_job job = cv_image_job_for(given, &images[i], &target);
        job.target = (char *)batch->data + i * (cv_array_bytes(batch) / count);
        status = process(backend, &job, images[i].memory, stream);
    }
    if (status != CONVOLT_OK && allocates)
        cv_array_free(backend, batch, stream);
    return status;
}
