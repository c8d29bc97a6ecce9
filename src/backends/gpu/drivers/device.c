/* Opening a card, and making its context current. */
#include "backends/gpu/drivers/device.h"

#include "backends/gpu/drivers/tiers.h"
#include "base/memory.h"

static const cv_vendor *const vendors[] = {
    [CV_VENDOR_CUDA] = &cv_cuda_vendor, [CV_VENDOR_MUSA] = &cv_musa_vendor};

static cv_status load_and_count(cv_gpu_vendor vendor, cv_driver *driver, int *count) {
    CV_TRY(cv_driver_load(vendors[vendor], driver));
    CV_TRY(CV_DRIVER_CALL(driver, DeviceGetCount, count));
    driver->is_absent = *count < 1;
    if (driver->is_absent)
        return cv_fail(CONVOLT_DEVICE_ERROR, "the %s driver sees no card", driver->vendor->name);
    return CONVOLT_OK;
}

cv_status cv_gpu_count(cv_gpu_vendor vendor, int *count) {
    cv_driver driver;
    *count = 0;
    return load_and_count(vendor, &driver, count);
}

int cv_gpu_count_present(cv_gpu_vendor vendor) {
    cv_driver driver;
    int count = 0;
    return load_and_count(vendor, &driver, &count) == CONVOLT_OK ? count : !driver.is_absent;
}

bool cv_gpu_driver_is_dormant(cv_gpu_vendor vendor) {
    cv_driver driver;
    int count = 0;
    return !cv_any_driver_has_started() && cv_driver_open(vendors[vendor], &driver) == CONVOLT_OK &&
           driver.api.DeviceGetCount(&count) == CV_DRIVER_NOT_INITIALIZED;
}

static cv_status read_attribute(cv_gpu *gpu, int attribute, int *value) {
    return CV_GPU_CALL(gpu, DeviceGetAttribute, value, attribute, gpu->device);
}

static cv_status read_info(cv_gpu *gpu) {
    cv_gpu_info *info = &gpu->info;
    bool extended = gpu->driver.vendor->has_extended_calls;
    int major = 0, minor = 0, l2_bytes = 0, has_pools = 0;
    CV_TRY(CV_GPU_CALL(gpu, DeviceGetName, info->name, (int)sizeof info->name - 1, gpu->device));
    CV_TRY(read_attribute(gpu, CV_ATTRIBUTE_MAJOR, &major));
    CV_TRY(read_attribute(gpu, CV_ATTRIBUTE_MINOR, &minor));
    CV_TRY(read_attribute(gpu, CV_ATTRIBUTE_MULTIPROCESSORS, &info->multiprocessors));
    CV_TRY(read_attribute(gpu, CV_ATTRIBUTE_WARP_SIZE, &info->warp_size));
    CV_TRY(read_attribute(gpu, CV_ATTRIBUTE_L2_BYTES, &l2_bytes));
    CV_TRY(read_attribute(gpu,
                          extended ? CV_ATTRIBUTE_RAISED_SHARED_BYTES : CV_ATTRIBUTE_SHARED_BYTES,
                          &info->shared_bytes));
    if (extended)
        CV_TRY(read_attribute(gpu, CV_ATTRIBUTE_HAS_POOLS, &has_pools));
    info->architecture = 10 * major + minor;
    info->l2_bytes = (size_t)l2_bytes;
    info->has_graphs = extended;
    gpu->has_pools = has_pools;
    return CONVOLT_OK;
}

static cv_status set_up(cv_gpu *gpu, cv_gpu_vendor vendor, int ordinal) {
    int count = 0;
    CV_TRY(load_and_count(vendor, &gpu->driver, &count));
    if (ordinal < 0 || ordinal >= count)
        return cv_fail(CONVOLT_DEVICE_ERROR, "there is no card %d: the %s driver sees %d", ordinal,
                       gpu->driver.vendor->name, count);
    CV_TRY(CV_GPU_CALL(gpu, DeviceGet, &gpu->device, ordinal));
    CV_TRY(read_info(gpu));
    CV_TRY(cv_add_context(gpu->driver.vendor->prepare(gpu), "%s", gpu->info.name));
    CV_TRY(cv_lower_tier_if_asked(&gpu->info));
    return gpu->driver.vendor->needs_self_test ? cv_gpu_self_test(gpu) : CONVOLT_OK;
}

cv_status cv_gpu_open(cv_gpu_vendor vendor, int ordinal, cv_gpu **gpu) {
    *gpu = cv_alloc(1, sizeof **gpu);
    CV_TRY_ALLOC(*gpu);
    pthread_mutex_init(&(*gpu)->setup_lock, NULL);
    pthread_mutex_init(&(*gpu)->kernel_lock, NULL);
    cv_status status = set_up(*gpu, vendor, ordinal);
    if (status != CONVOLT_OK) {
        cv_gpu_close(*gpu);
        *gpu = NULL;
    }
    return status;
}

void cv_gpu_close(cv_gpu *gpu) {
    if (!gpu)
        return;
    const cv_driver_api *api = &gpu->driver.api;
    bool has_context = gpu->context && cv_driver_refuse_forked() == CONVOLT_OK;
    bool entered = has_context && api->CtxPushCurrent(gpu->context) == 0;
    cv_gpu_unload_kernels(gpu, entered);
    if (has_context && gpu->pool)
        api->MemPoolDestroy(gpu->pool);
    if (entered)
        cv_gpu_leave(gpu);
    if (has_context)
        api->DevicePrimaryCtxRelease(gpu->device);
    pthread_mutex_destroy(&gpu->setup_lock);
    pthread_mutex_destroy(&gpu->kernel_lock);
    cv_free(gpu);
}

const cv_gpu_info *cv_gpu_describe(const cv_gpu *gpu) {
    return &gpu->info;
}

/* Left until it is needed, since a context costs time and device memory, and listing the devices
 * needs none. */
static cv_status retain_context(cv_gpu *gpu) {
    pthread_mutex_lock(&gpu->setup_lock);
    void *context = gpu->context;
    cv_status status =
        context ? CONVOLT_OK : CV_GPU_CALL(gpu, DevicePrimaryCtxRetain, &context, gpu->device);
    if (status == CONVOLT_OK)
        gpu->context = context;
    pthread_mutex_unlock(&gpu->setup_lock);
    return status;
}

cv_status cv_gpu_enter(cv_gpu *gpu) {
    CV_TRY(cv_driver_refuse_forked());
    if (!gpu->context)
        CV_TRY(retain_context(gpu));
    return CV_GPU_CALL(gpu, CtxPushCurrent, gpu->context);
}

void cv_gpu_leave(cv_gpu *gpu) {
    void *context = NULL;
    gpu->driver.api.CtxPopCurrent(&context);
}
