/* Reading all of a file, for the command and the Python package. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define LONGEST_STREAM ((size_t)1 << 30)

typedef struct {
    uint8_t *bytes; /* followed by a NUL; the caller frees them */
    size_t size;
} file_content;

/* Gives NULL, or the cause of a failure. `content` starts as zeros, and is to be freed either way.
 */
static inline const char *read_whole_file(FILE *file, file_content *content) {
    struct stat status;
    bool sized = fstat(fileno(file), &status) == 0 && S_ISREG(status.st_mode);
    size_t capacity = sized ? (size_t)status.st_size + 1 : 65536;
    for (;; capacity *= 2) {
        uint8_t *bytes = realloc(content->bytes, capacity);
        if (!bytes)
            return "not enough memory to read it";
        content->bytes = bytes;
        content->size += fread(bytes + content->size, 1, capacity - content->size, file);
        if (content->size < capacity) {
            bytes[content->size] = 0;
            return ferror(file) ? strerror(errno) : NULL;
        }
        if (capacity >= LONGEST_STREAM)
            return "the limit for a pipe or device is 1 GiB";
    }
}
