#include "backends/gpu/drivers/nvjpeg.h"

#include "backends/gpu/drivers/device.h"
#include "backends/gpu/drivers/library.h"

enum { OLDEST_VERSION = 12 };

static cv_status bind_calls(void *library, cv_nvjpeg_api *api) {
#define BIND(name, suffix, parameters)                                                             \
    CV_TRY(cv_library_bind(library, "nvjpeg", #name, (void *)&api->name));
    CV_NVJPEG_CALLS(BIND)
    return CONVOLT_OK;
}

static bool start(cv_nvjpeg *nvjpeg, int backend) {
    const cv_nvjpeg_api *api = &nvjpeg->api;
    if (api->CreateEx(backend, NULL, NULL, CV_NVJPEG_INTERPOLATE_CHROMA, &nvjpeg->handle) != 0)
        return false;
    if (api->JpegStreamCreate(nvjpeg->handle, &nvjpeg->parser) == 0) {
        if (api->JpegStateCreate(nvjpeg->handle, &nvjpeg->state) == 0)
            return true;
        api->JpegStreamDestroy(nvjpeg->parser);
    }
    api->Destroy(nvjpeg->handle);
    return false;
}

static bool adopt(void *context, void *library) {
    cv_nvjpeg *nvjpeg = context;
    if (!library || bind_calls(library, &nvjpeg->api) != CONVOLT_OK)
        return false;
    nvjpeg->kind = start(nvjpeg, CV_NVJPEG_HARDWARE)  ? CONVOLT_JPEG_BY_HARDWARE
                   : start(nvjpeg, CV_NVJPEG_KERNELS) ? CONVOLT_JPEG_BY_KERNELS
                                                      : CONVOLT_NO_JPEG;
    return nvjpeg->kind != CONVOLT_NO_JPEG;
}

static void seek(cv_nvjpeg *nvjpeg, const cv_driver *driver) {
    const char *named = cv_setting("CONVOLT_CUDA_JPEG");
    cv_text tried = {0};
    if (named)
        adopt(nvjpeg, cv_library_open(&tried, "%s", named));
    /* nvJPEG opens the usual driver, whichever one we have. */
    bool searches = !named && !cv_setting("CONVOLT_CUDA_DRIVER");
    for (int major = driver->version / 1000; searches && major >= OLDEST_VERSION; major--)
        searches = !cv_library_search_cuda("nvjpeg", "nvjpeg", major, adopt, nvjpeg, &tried);
    cv_text_free(&tried);
}

convolt_jpeg_decoder cv_nvjpeg_open(cv_nvjpeg *nvjpeg, const cv_gpu *gpu) {
    pthread_mutex_lock(&nvjpeg->lock);
    if (!nvjpeg->was_sought && gpu->driver.vendor == &cv_cuda_vendor)
        seek(nvjpeg, &gpu->driver);
    nvjpeg->was_sought = true;
    pthread_mutex_unlock(&nvjpeg->lock);
    return nvjpeg->kind;
}

bool cv_nvjpeg_takes(cv_nvjpeg *nvjpeg, const uint8_t *bytes, size_t size) {
    const cv_nvjpeg_api *api = &nvjpeg->api;
    int refusal = 0;
    pthread_mutex_lock(&nvjpeg->lock);
    bool takes = api->JpegStreamParseHeader(nvjpeg->handle, bytes, size, nvjpeg->parser) == 0 &&
                 api->DecodeBatchedSupported(nvjpeg->handle, nvjpeg->parser, &refusal) == 0;
    pthread_mutex_unlock(&nvjpeg->lock);
    return takes && !refusal;
}

static cv_status check(const char *name, int result) {
    if (result == 0)
        return CONVOLT_OK;
    if (result == CV_NVJPEG_OUT_OF_MEMORY)
        return cv_fail(CONVOLT_OUT_OF_MEMORY, "nvjpeg%s ran out of memory", name);
    return cv_fail(CONVOLT_DEVICE_ERROR, "nvjpeg%s failed with status %d", name, result);
}

#define CALL(nvjpeg, name, ...) check(#name, (nvjpeg)->api.name((nvjpeg)->handle, __VA_ARGS__))

static cv_status decode(cv_nvjpeg *nvjpeg, cv_gpu *gpu, cv_nvjpeg_batch *batch, void *stream) {
    bool is_ready = nvjpeg->batch_size == batch->count;
    nvjpeg->batch_size = 0; /* after a failure it must be initialised again */
    if (!is_ready)
        CV_TRY(CALL(nvjpeg, DecodeBatchedInitialize, nvjpeg->state, batch->count, 1,
                    CV_NVJPEG_PACKED_RGB));
    CV_TRY(CALL(nvjpeg, DecodeBatched, nvjpeg->state, batch->files, batch->sizes, batch->targets,
                stream));
    nvjpeg->batch_size = batch->count;
    return cv_gpu_stream_finish(gpu, stream);
}

cv_status cv_nvjpeg_decode(cv_nvjpeg *nvjpeg, cv_gpu *gpu, cv_nvjpeg_batch *batch, void *stream) {
    if (!cv_nvjpeg_open(nvjpeg, gpu))
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "this session decodes no JPEG files");
    pthread_mutex_lock(&nvjpeg->decoding);
    cv_status status = decode(nvjpeg, gpu, batch, stream);
    pthread_mutex_unlock(&nvjpeg->decoding);
    return status;
}

void cv_nvjpeg_close(const cv_nvjpeg *nvjpeg) {
    if (nvjpeg->kind == CONVOLT_NO_JPEG)
        return;
    nvjpeg->api.JpegStateDestroy(nvjpeg->state);
    nvjpeg->api.JpegStreamDestroy(nvjpeg->parser);
    nvjpeg->api.Destroy(nvjpeg->handle);
}
