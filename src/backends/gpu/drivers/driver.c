/* Loading a driver, and reporting its errors. */
#include "backends/gpu/drivers/device.h"
#include "backends/gpu/drivers/library.h"

static atomic_bool any_has_started, is_forked_child;

static void note_fork(void) {
    is_forked_child = true;
}

static void watch_for_forks(void) {
    any_has_started = true;
    pthread_atfork(NULL, NULL, note_fork);
}

bool cv_any_driver_has_started(void) {
    return any_has_started;
}

cv_status cv_driver_refuse_forked(void) {
    if (!is_forked_child)
        return CONVOLT_OK;
    return cv_fail(CONVOLT_DEVICE_ERROR,
                   "a GPU cannot be used after a fork, since the parent process had started its "
                   "driver; spawn the process instead, or fork before creating a session");
}

static bool poisons_context(int result) {
    switch (result) {
    case CV_DRIVER_CONTAINED_FAULT:
    case CV_DRIVER_ILLEGAL_ADDRESS:
    case CV_DRIVER_LAUNCH_TIMEOUT:
    case CV_DRIVER_ASSERTION:
    case CV_DRIVER_TENSOR_MEMORY_LEAK:
    case CV_DRIVER_MPS_CLIENT_TERMINATED:
    case CV_DRIVER_EXTERNAL_DEVICE_FAULT: return true;
    default: return result >= CV_DRIVER_FIRST_KERNEL_FAULT && result <= CV_DRIVER_LAST_KERNEL_FAULT;
    }
}

cv_status cv_driver_check(const cv_driver *driver, const char *name, int result) {
    if (result == 0)
        return CONVOLT_OK;
    const char *cause = NULL;
    if (driver->api.GetErrorString(result, &cause) != 0 || !cause)
        cause = "unknown error";
    return cv_fail(result == CV_DRIVER_OUT_OF_MEMORY ? CONVOLT_OUT_OF_MEMORY : CONVOLT_DEVICE_ERROR,
                   "%s%s failed: %s (%d)%s", driver->vendor->prefix, name, cause, result,
                   poisons_context(result) ? "; this process can no longer use the GPU" : "");
}

typedef struct {
    const char *name, *versioned_name;
    size_t offset;
} symbol;

#define SYMBOL(name, suffix, parameters) {#name, #name #suffix, offsetof(cv_driver_api, name)},
static const symbol core_symbols[] = {CV_DRIVER_CORE_CALLS(SYMBOL)};
static const symbol extended_symbols[] = {CV_DRIVER_EXTENDED_CALLS(SYMBOL)};

static cv_status bind_symbols(cv_driver *driver, const symbol *symbols, int count) {
    const cv_vendor *vendor = driver->vendor;
    for (int i = 0; i < count; i++) {
        void *slot = (char *)&driver->api + symbols[i].offset;
        cv_status status =
            cv_library_bind(driver->library, vendor->prefix, symbols[i].versioned_name, slot);
        if (status != CONVOLT_OK && vendor->may_lack_suffixes)
            status = cv_library_bind(driver->library, vendor->prefix, symbols[i].name, slot);
        CV_TRY(cv_add_context(status, "the %s driver is too old", vendor->name));
    }
    return CONVOLT_OK;
}

static cv_status find_library(cv_driver *driver) {
    cv_text tried = {0};
    driver->library = driver->vendor->find_driver(&tried);
    driver->is_absent = !driver->library;
    if (driver->is_absent)
        cv_set_message("no %s driver was found: looked for %s", driver->vendor->name,
                       cv_text_string(&tried));
    cv_text_free(&tried);
    return driver->library ? CONVOLT_OK : CONVOLT_DEVICE_ERROR;
}

cv_status cv_driver_open(const cv_vendor *vendor, cv_driver *driver) {
    *driver = (cv_driver){.vendor = vendor};
    CV_TRY(find_library(driver));
    CV_TRY(cv_driver_refuse_forked());
    CV_TRY(bind_symbols(driver, core_symbols, CV_COUNT(core_symbols)));
    if (vendor->has_extended_calls)
        CV_TRY(bind_symbols(driver, extended_symbols, CV_COUNT(extended_symbols)));
    return CONVOLT_OK;
}

cv_status cv_driver_load(const cv_vendor *vendor, cv_driver *driver) {
    CV_TRY(cv_driver_open(vendor, driver));
    int result = driver->api.Init(0);
    driver->is_absent = result == CV_DRIVER_NO_DEVICE || result == CV_DRIVER_STUB_LIBRARY;
    if (result == CV_DRIVER_NOT_INITIALIZED) /* as after a fork of a process that PyTorch used */
        return cv_add_context(cv_driver_check(driver, "Init", result),
                              "the driver does not start; if this process was forked after its "
                              "parent used the GPU, spawn it instead");
    CV_TRY(cv_driver_check(driver, "Init", result));

    static pthread_once_t watching = PTHREAD_ONCE_INIT;
    pthread_once(&watching, watch_for_forks);
    return CV_DRIVER_CALL(driver, DriverGetVersion, &driver->version);
}
