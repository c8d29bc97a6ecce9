/* Reading whole files, and writing them whole or not at all. */
#pragma once

#include <whole_file.h>

#include "report.h"

/* "-" is standard input. Returns NULL after a failure. */
FILE *open_input(const char *path);
/* Pipes work too. A failure does not name the file. */
bool read_stream(FILE *file, file_content *content);
bool read_file(const char *path, file_content *content);

/* A file under a temporary name, until it is published. Only the main thread makes them. */
typedef struct draft {
    FILE *file;
    char *path, *temporary;
    struct draft *older;
} draft;

/* Makes the signals that end the command remove its drafts first. */
void drafts_watch_signals(void);
bool draft_open(draft *draft, const char *path);
/* Fails if any write did. */
bool draft_close(draft *draft);
/* No such signal comes between the first and the last. */
bool drafts_publish(draft *drafts, size_t count);
/* Removes the file unless it was published. All zeros is a draft that was never opened. */
void draft_free(draft *draft);

/* Makes the folder that is to hold the file, and any missing parents. */
bool make_folder_for(const char *path);
/* Whole or not at all, with any folders that it needs. */
bool save_file(const char *path, const file_content *content);
