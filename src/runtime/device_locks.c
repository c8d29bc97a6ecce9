#include "runtime/device.h"

static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static cv_device *open_devices;

static void lock_all(void) {
    pthread_mutex_lock(&list_lock);
    for (cv_device *device = open_devices; device; device = device->next) {
        pthread_mutex_lock(&device->planning);
        pthread_mutex_lock(&device->lookup);
    }
}

static void unlock_all(void) {
    for (cv_device *device = open_devices; device; device = device->next) {
        pthread_mutex_unlock(&device->lookup);
        pthread_mutex_unlock(&device->planning);
    }
    pthread_mutex_unlock(&list_lock);
}

static void watch_forks(void) {
    pthread_atfork(lock_all, unlock_all, unlock_all);
}

cv_status cv_device_open(cv_device *device, const convolt_options *options) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    cv_backend *backend = NULL;
    CV_TRY(cv_backend_create(options, &backend, &device->notice));
    backend->tunes = options && options->tune;
    pthread_once(&once, watch_forks);
    pthread_mutex_lock(&list_lock);
    *device = (cv_device){
        backend,      device->notice, PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER,
        open_devices, &open_devices};
    if (device->next)
        device->next->link = &device->next;
    open_devices = device;
    pthread_mutex_unlock(&list_lock);
    return CONVOLT_OK;
}

void cv_device_close(cv_device *device) {
    cv_text_free(&device->notice);
    if (!device->backend)
        return;
    pthread_mutex_lock(&list_lock);
    *device->link = device->next;
    if (device->next)
        device->next->link = device->link;
    pthread_mutex_unlock(&list_lock);
    device->backend->destroy(device->backend);
    pthread_mutex_destroy(&device->planning);
    pthread_mutex_destroy(&device->lookup);
}
