#include "formats/external.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/paths.h"

static bool climbs(const char *location) {
    for (const char *part = location; *part; part += strspn(part, "/")) {
        size_t length = strcspn(part, "/");
        if (length == 2 && part[0] == '.' && part[1] == '.')
            return true;
        part += length;
    }
    return false;
}

static cv_status resolve_beside(const char *model, const char *location, char resolved[PATH_MAX]) {
    char joined[PATH_MAX];
    int length =
        snprintf(joined, sizeof joined, "%.*s%s", cv_folder_length(model), model, location);
    errno = ENAMETOOLONG;
    if (length >= PATH_MAX || !realpath(joined, resolved))
        return cv_fail(CONVOLT_IO_ERROR, "cannot open external data '%s': %m", location);
    return CONVOLT_OK;
}

static bool is_within(const char *path, const char *folder, size_t length) {
    return strncmp(path, folder, length) == 0 && path[length] == '/';
}

static cv_status refuse(const char *location) {
    return cv_fail(CONVOLT_INVALID_MODEL, "external data '%s' lies outside the model's folder",
                   location);
}

cv_status cv_external_open(const cv_model_source *source, const char *location,
                           cv_mapped_file *file) {
    if (!source->path)
        return cv_fail(CONVOLT_INVALID_ARGUMENT,
                       "the model has external data in '%s', so it must be opened by its path",
                       location);
    if (location[0] == '/' || climbs(location))
        return refuse(location);
    char data[PATH_MAX], folder[PATH_MAX], model[PATH_MAX];
    CV_TRY(resolve_beside(source->path, location, data));
    CV_TRY(resolve_beside(source->path, ".", folder));
    CV_TRY(resolve_beside(source->path, source->path + cv_folder_length(source->path), model));
    if (!is_within(data, folder, strlen(folder)) &&
        !is_within(data, model, (size_t)cv_folder_length(model) - 1))
        return refuse(location);
    return cv_mapped_file_open(data, file);
}
