/* A UTF-8 file with the name of one class on each line. */
#pragma once

#include "files.h"

typedef struct {
    file_content content;
    const char **names;
    size_t count;
} labels;

/* Free the labels after a failure too. */
bool labels_read(const char *path, labels *labels);
void labels_free(labels *labels);
