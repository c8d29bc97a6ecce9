#include "files.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <unistd.h>

#define LONGEST_STREAM ((size_t)1 << 30)

static bool read_all(FILE *file, file_content *content) {
    struct stat status;
    bool sized = fstat(fileno(file), &status) == 0 && S_ISREG(status.st_mode);
    size_t capacity = sized ? (size_t)status.st_size + 1 : 65536;
    for (;; capacity *= 2) {
        uint8_t *bytes = realloc(content->bytes, capacity);
        if (!bytes)
            return fail("not enough memory to read it");
        content->bytes = bytes;
        content->size += fread(bytes + content->size, 1, capacity - content->size, file);
        if (content->size < capacity) {
            bytes[content->size] = 0;
            return !ferror(file) || fail("%s", strerror(errno));
        }
        if (capacity >= LONGEST_STREAM)
            return fail("the limit for a pipe or device is 1 GiB");
    }
}

bool read_file(const char *path, file_content *content) {
    *content = (file_content){0};
    FILE *file = fopen(path, "rb");
    if (!file)
        return fail("%s", strerror(errno));
    bool complete = read_all(file, content);
    fclose(file);
    if (!complete) {
        free(content->bytes);
        *content = (file_content){0};
    }
    return complete;
}

static bool cannot_write(const char *path) {
    return fail("cannot write %s: %s", path, strerror(errno));
}

bool draft_open(draft *draft, const char *path) {
    static atomic_uint serial;
    memset(draft, 0, sizeof *draft);
    draft->path = format_text("%s", path);
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode)) {
        draft->file = fopen(path, "wb"); /* a pipe or device is written to, never replaced */
        return draft->file || cannot_write(path);
    }
    const char *slash = strrchr(path, '/');
    int folder_length = slash ? (int)(slash - path) + 1 : 0;
    do {
        free(draft->temporary);
        draft->temporary =
            format_text("%.*s.convolt-%d-%u", folder_length, path, getpid(), serial++);
        draft->file = fopen(draft->temporary, "wbx");
    } while (!draft->file && errno == EEXIST);
    return draft->file || cannot_write(path);
}

bool draft_close(draft *draft) {
    bool written = !ferror(draft->file);
    written &= fclose(draft->file) == 0;
    draft->file = NULL;
    return written || cannot_write(draft->path);
}

bool draft_publish(draft *draft) {
    if (draft->temporary && rename(draft->temporary, draft->path) != 0)
        return cannot_write(draft->path);
    free(draft->temporary);
    draft->temporary = NULL;
    return true;
}

void draft_free(draft *draft) {
    if (draft->file)
        fclose(draft->file);
    if (draft->temporary)
        unlink(draft->temporary);
    free(draft->temporary);
    free(draft->path);
}

bool make_folder(const char *path) {
    char *copy = format_text("%s/", path);
    bool made = true;
    for (char *slash = strchr(copy + 1, '/'); made && slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        made = mkdir(copy, 0777) == 0 || errno == EEXIST ||
               fail("cannot make the folder %s: %s", copy, strerror(errno));
        *slash = '/';
    }
    free(copy);
    return made;
}
