/* convolt_session_preprocess: fits a batch to a model's input, and hands each image to a device. */
#include "base/numbers.h"
#include "image/job.h"
#include "runtime/array.h"
#include "runtime/session.h"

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

static cv_status provide_batch(cv_backend *backend, const cv_image_target *target, size_t count,
                               convolt_tensor *batch, void *stream) {
    cv_shape shape = cv_image_batch_shape(target, count);
    convolt_memory memory = backend->device_memory ? CONVOLT_DEVICE : CONVOLT_HOST;
    if (batch->data && batch->memory != memory)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "it must be on the session's device");
    CV_TRY(cv_shape_check(&shape));
    cv_array_describe(batch, target->type, &shape);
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
