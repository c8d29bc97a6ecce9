/* Fits a batch of images to a model's input, and hands them to a device. */
#include "image/job.h"
#include "runtime/array.h"
#include "runtime/session.h"

/* Larger files would keep too much of the GPU's memory. */
enum { MOST_JPEG_PIXELS = 64 << 20 };

convolt_jpeg_decoder convolt_session_jpeg_decoder(convolt_session *session) {
    cv_backend *backend = session ? session->device.backend : NULL;
    return backend && backend->device_memory ? backend->device_memory->jpeg_decoder(backend)
                                             : CONVOLT_NO_JPEG;
}

bool convolt_session_takes_jpeg(convolt_session *session, const uint8_t *bytes, size_t size,
                                int orientation, convolt_image *image) {
    if (!bytes || !image || convolt_session_jpeg_decoder(session) == CONVOLT_NO_JPEG)
        return false;
    cv_backend *backend = session->device.backend;
    cv_jpeg headers;
    convolt_image file;
    if (!cv_image_of_jpeg(bytes, size, orientation, &headers, &file) ||
        (int64_t)file.width * file.height > MOST_JPEG_PIXELS ||
        !backend->device_memory->takes_jpeg(backend, bytes, size))
        return false;
    const uint8_t *end = cv_jpeg_check_scan(&headers);
    if (!end)
        return false;
    *image = file;
    image->file_bytes = (size_t)(end - bytes);
    return true;
}

static cv_status choose_common_target(const convolt_port *port, const convolt_preprocess *options,
                                      const convolt_image *images, size_t count,
                                      cv_image_target *target) {
    CV_TRY(cv_image_target_for(port, options, images->width, images->height, target));
    for (size_t i = 1; i < count; i++) {
        cv_image_target other;
        CV_TRY(cv_image_target_for(port, options, images[i].width, images[i].height, &other));
        if (other.width != target->width || other.height != target->height)
            return cv_fail(CONVOLT_INVALID_ARGUMENT,
                           "its size is open and the images' sizes differ; choose a size");
    }
    return CONVOLT_OK;
}

static cv_status check_images(const cv_backend *backend, const convolt_image *images,
                              size_t count) {
    if (!images || count == 0)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "there are no images");
    for (size_t i = 0; i < count; i++) {
        CV_TRY(cv_add_context(cv_image_check(&images[i]), "image %zu", i));
        CV_TRY(cv_add_context(cv_array_check_memory(backend, images[i].memory), "image %zu", i));
        if (images[i].format == CONVOLT_JPEG && !backend->device_memory)
            return cv_fail(CONVOLT_INVALID_ARGUMENT,
                           "image %zu: a JPEG file needs a session on a GPU", i);
    }
    return CONVOLT_OK;
}

typedef struct {
    const convolt_preprocess *options;
    const convolt_image *images;
    size_t count;
    cv_image_target target;
} request;

static cv_status describe(const convolt_session *session, size_t input, request *request,
                          convolt_tensor *batch) {
    static const convolt_preprocess usual = {0};
    if (!session || !batch)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "the session or the batch is NULL");
    const convolt_model_info *model = convolt_session_model(session);
    if (input >= model->input_count)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "the model has no input number %zu", input);
    const convolt_port *port = &model->inputs[input];
    const cv_backend *backend = session->device.backend;
    request->options = request->options ? request->options : &usual;
    CV_TRY(cv_image_check_options(request->options));
    CV_TRY(check_images(backend, request->images, request->count));
    CV_TRY(cv_add_context(choose_common_target(port, request->options, request->images,
                                               request->count, &request->target),
                          "input '%s'", port->name));
    cv_shape shape = cv_image_batch_shape(&request->target, request->count);
    convolt_memory memory = backend->device_memory ? CONVOLT_DEVICE : CONVOLT_HOST;
    if (batch->data && batch->memory != memory)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "the batch: it must be on the session's device");
    CV_TRY(cv_add_context(cv_shape_check(&shape), "the batch"));
    cv_array_describe(batch, request->target.type, &shape);
    batch->memory = memory;
    return CONVOLT_OK;
}

convolt_status convolt_session_describe_batch(const convolt_session *session, size_t input,
                                              const convolt_preprocess *options,
                                              const convolt_image *images, size_t count,
                                              convolt_tensor *batch) {
    return describe(session, input, &(request){options, images, .count = count}, batch);
}

static cv_status process_on_host(cv_backend *backend, const cv_image_job *jobs, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (backend->preprocess)
            CV_TRY(backend->preprocess(backend, &jobs[i], NULL));
        else
            cv_image_evaluate(&jobs[i]);
    }
    return CONVOLT_OK;
}

static cv_status process(cv_backend *backend, const request *request, const convolt_tensor *batch,
                         void *stream) {
    size_t count = request->count;
    cv_image_job *jobs = cv_alloc(count, sizeof *jobs);
    CV_TRY_ALLOC(jobs);
    for (size_t i = 0; i < count; i++) {
        jobs[i] = cv_image_job_for(request->options, &request->images[i], &request->target);
        jobs[i].target = (char *)batch->data + i * (cv_array_bytes(batch) / count);
    }
    cv_status status =
        backend->device_memory
            ? backend->device_memory->preprocess(backend, request->images, jobs, count, stream)
            : process_on_host(backend, jobs, count);
    cv_free(jobs);
    return status;
}

convolt_status convolt_session_preprocess(convolt_session *session, size_t input,
                                          const convolt_preprocess *options,
                                          const convolt_image *images, size_t count,
                                          convolt_tensor *batch, void *stream) {
    request request = {options, images, .count = count};
    CV_TRY(describe(session, input, &request, batch));
    cv_backend *backend = session->device.backend;
    bool allocates = !batch->data;
    CV_TRY(cv_add_context(cv_array_provide(backend, batch, stream), "the batch"));
    cv_status status = process(backend, &request, batch, stream);
    if (status != CONVOLT_OK && allocates)
        cv_array_free(backend, batch, stream);
    return status;
}
