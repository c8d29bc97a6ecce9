#include "backends/gpu/drivers/library.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

void *cv_library_open(cv_text *tried, const char *format, ...) {
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path, sizeof path, format, arguments);
    va_end(arguments);

    void *library = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
    if (library)
        return library;
    const char *reason = dlerror();
    bool is_absent = strncmp(reason, path, strlen(path)) == 0 && strstr(reason, "No such file");
    cv_text_add(tried, "%s%s", tried->length ? ", " : "", path);
    if (!is_absent)
        cv_text_add(tried, " (%s)", reason);
    return NULL;
}

cv_status cv_library_bind(void *library, const char *prefix, const char *name, void *slot) {
    char symbol[128];
    snprintf(symbol, sizeof symbol, "%s%s", prefix, name);
    void *address = dlsym(library, symbol);
    if (!address)
        return cv_fail(CONVOLT_DEVICE_ERROR, "it has no %s", symbol);
    memcpy(slot, (const void *)&address, sizeof address);
    return CONVOLT_OK;
}

const char *cv_library_path(const void *address) {
    Dl_info info;
    return dladdr(address, &info) && info.dli_fname ? info.dli_fname : "";
}
