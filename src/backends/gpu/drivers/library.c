#include "backends/gpu/drivers/library.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/paths.h"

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

bool cv_library_search_cuda(const char *name, const char *wheel, int major,
                            bool (*adopt)(void *context, void *library), void *context,
                            cv_text *tried) {
    char file[32], folder[32];
    snprintf(file, sizeof file, "lib%s.so.%d", name, major);
    snprintf(folder, sizeof folder, "cu%d", major);
    const char *own = cv_library_path((const void *)cv_library_search_cuda);
    if (cv_folder_length(own) > 0 &&
        adopt(context, cv_library_open(tried, "%.*s../nvidia/%s/lib/%s", cv_folder_length(own), own,
                                       major == 12 ? wheel : folder, file)))
        return true;
    if (adopt(context, cv_library_open(tried, "%s", file)))
        return true;
    const char *toolkits[] = {cv_setting("CUDA_HOME"), cv_setting("CUDA_PATH"), "/usr/local/cuda",
                              "/opt/cuda"};
    for (int i = 0; i < CV_COUNT(toolkits); i++)
        if (toolkits[i] && adopt(context, cv_library_open(tried, "%s/lib64/%s", toolkits[i], file)))
            return true;
    return false;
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
