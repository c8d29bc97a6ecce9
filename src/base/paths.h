/* File names. */
#pragma once

#include <string.h>

/* The length of the folder at the start of `path`, with its last slash. */
static inline int cv_folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash - path) + 1 : 0;
}
