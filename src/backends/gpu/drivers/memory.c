/* Device memory, pinned memory and copies. */
#include <string.h>

#include "backends/gpu/drivers/device.h"

/* What the pool may keep for later runs, rather than hand back at each synchronisation. */
enum { POOL_KEPT_BYTES = 512 << 20 };

/* Drivers refuse to allocate nothing. */
static size_t at_least_one(size_t bytes) {
    return bytes ? bytes : 1;
}

static cv_status allocated(cv_status status, const char *kind, size_t bytes, void **memory) {
    if (status != CONVOLT_OK)
        *memory = NULL;
    return cv_add_context(status, "%zu bytes of %s memory were needed", bytes, kind);
}

cv_status cv_gpu_allocate(cv_gpu *gpu, size_t bytes, void **memory) {
    return allocated(CV_GPU_CALL(gpu, MemAlloc, memory, at_least_one(bytes)), "GPU", bytes, memory);
}

void cv_gpu_free(cv_gpu *gpu, void *memory) {
    if (memory)
        gpu->driver.api.MemFree(memory);
}

/* A pool of our own leaves the settings of the process's default pool alone. */
static cv_status create_pool(cv_gpu *gpu) {
    cv_driver_pool properties = {.allocation_type = CV_POOL_PINNED,
                                 .location_type = CV_POOL_ON_DEVICE,
                                 .device = gpu->device};
    void *pool = NULL;
    CV_TRY(CV_GPU_CALL(gpu, MemPoolCreate, &pool, &properties));
    uint64_t kept = POOL_KEPT_BYTES;
    cv_status status =
        CV_GPU_CALL(gpu, MemPoolSetAttribute, pool, CV_POOL_RELEASE_THRESHOLD, &kept);
    if (status == CONVOLT_OK)
        gpu->pool = pool;
    else
        gpu->driver.api.MemPoolDestroy(pool);
    return status;
}

static cv_status allocate_from_pool(cv_gpu *gpu, size_t bytes, void *stream, void **memory) {
    if (!gpu->pool) {
        pthread_mutex_lock(&gpu->setup_lock);
        cv_status status = gpu->pool ? CONVOLT_OK : create_pool(gpu);
        pthread_mutex_unlock(&gpu->setup_lock);
        CV_TRY(status);
    }
    return CV_GPU_CALL(gpu, MemAllocFromPoolAsync, memory, at_least_one(bytes), gpu->pool, stream);
}

cv_status cv_gpu_allocate_on(cv_gpu *gpu, size_t bytes, void *stream, void **memory) {
    if (!gpu->has_pools)
        return cv_gpu_allocate(gpu, bytes, memory);
    return allocated(allocate_from_pool(gpu, bytes, stream, memory), "GPU", bytes, memory);
}

void cv_gpu_free_on(cv_gpu *gpu, void *memory, void *stream) {
    if (!memory)
        return;
    if (gpu->has_pools) {
        gpu->driver.api.MemFreeAsync(memory, stream);
        return;
    }
    gpu->driver.api.StreamSynchronize(stream);
    cv_gpu_free(gpu, memory);
}

cv_status cv_gpu_allocate_pinned(cv_gpu *gpu, size_t bytes, void **memory) {
    cv_status status = CV_GPU_CALL(gpu, MemHostAlloc, memory, at_least_one(bytes),
                                   CV_PINNED_FOR_ALL_CONTEXTS | CV_PINNED_MAPPED);
    return allocated(status, "page-locked", bytes, memory);
}

void cv_gpu_free_pinned(cv_gpu *gpu, void *memory) {
    if (memory)
        gpu->driver.api.MemFreeHost(memory);
}

cv_status cv_gpu_zero(cv_gpu *gpu, void *memory, size_t bytes, void *stream) {
    return CV_GPU_CALL(gpu, MemsetD8Async, memory, 0, bytes, stream);
}

cv_status cv_gpu_copy(cv_gpu *gpu, void *target, convolt_memory target_memory, const void *source,
                      convolt_memory source_memory, size_t bytes, void *stream) {
    if (bytes == 0)
        return CONVOLT_OK;
    if (source_memory == CONVOLT_DEVICE && target_memory == CONVOLT_DEVICE)
        return CV_GPU_CALL(gpu, MemcpyDtoDAsync, target, source, bytes, stream);
    if (source_memory == CONVOLT_DEVICE)
        return CV_GPU_CALL(gpu, MemcpyDtoHAsync, target, source, bytes, stream);
    if (target_memory == CONVOLT_DEVICE)
        return CV_GPU_CALL(gpu, MemcpyHtoDAsync, target, source, bytes, stream);
    CV_TRY(cv_gpu_stream_finish(gpu, stream));
    memmove(target, source, bytes);
    return CONVOLT_OK;
}
