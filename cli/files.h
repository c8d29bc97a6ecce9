/* Reading whole files, and writing them whole or not at all. */
#pragma once

#include "report.h"

typedef struct {
    uint8_t *bytes; /* followed by a NUL; the caller frees them */
    size_t size;
} file_content;

/* Pipes work too. A failure does not name the file. */
bool read_file(const char *path, file_content *content);

/* A file under a temporary name, until it is published. */
typedef struct {
    FILE *file;
    char *path, *temporary;
} draft;

bool draft_open(draft *draft, const char *path);
/* Fails if any write did. */
bool draft_close(draft *draft);
bool draft_publish(draft *draft);
/* Removes the file unless it was published. All zeros is a draft that was never opened. */
void draft_free(draft *draft);

/* Makes the folder and any missing parents. */
bool make_folder(const char *path);
