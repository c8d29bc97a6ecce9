/* A file's bytes, read-only. */
#pragma once

#include "base/error.h"

/* All zeros is a closed file. */
typedef struct {
    const uint8_t *bytes;
    size_t size;
} cv_mapped_file;

/* Refuses anything but a regular file. */
cv_status cv_mapped_file_open(const char *path, cv_mapped_file *file);
void cv_mapped_file_close(cv_mapped_file *file);

/* Copies from a mapped file, and from no other memory, giving its pages back as it goes. They can
 * still be read afterwards. */
void cv_mapped_copy(void *target, const uint8_t *source, size_t size);
