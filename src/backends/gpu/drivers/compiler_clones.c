#include "backends/gpu/drivers/compiler_clones.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "base/numbers.h"

enum { THREADS_EACH = 4, PROGRAMS_EACH = 12 };

void cv_compiler_clones_begin(cv_compiler_clones *set, const cv_compiler *original, int programs,
                              int threads) {
    int64_t wanted = cv_min(threads / THREADS_EACH, programs / PROGRAMS_EACH) - 1;
    set->original = original;
    set->count = original->parses_serially ? (int)cv_max(cv_min(wanted, CV_MOST_CLONES), 0) : 0;
    for (int i = 0; i < set->count; i++)
        set->clones[i] = (cv_compiler_clone){.lock = PTHREAD_MUTEX_INITIALIZER, .file = -1};
}

/* The loader shares a library among all the names of one file. */
static void *open_copy(const char *path, int *copy) {
    int original = open(path, O_RDONLY | O_CLOEXEC);
    if (original < 0)
        return NULL;
    *copy = memfd_create("compiler", MFD_CLOEXEC);
    ssize_t sent = 0;
    while ((sent = sendfile(*copy, original, NULL, INT_MAX)) > 0)
        continue;
    close(original);
    char name[32];
    snprintf(name, sizeof name, "/proc/self/fd/%d", *copy);
    return sent == 0 ? dlopen(name, RTLD_LAZY | RTLD_LOCAL) : NULL;
}

/* Where the system allows no copy, the original is only slower. */
static void load(cv_compiler_clone *clone, const cv_compiler *original) {
    clone->compiler = *original;
    clone->library = open_copy(original->path, &clone->file);
    if (clone->library && cv_compiler_from_library(&clone->compiler, clone->library,
                                                   original->prefix, original->fetch) != CONVOLT_OK)
        clone->compiler = *original;
    clone->was_tried = true;
}

const cv_compiler *cv_compiler_for_worker(cv_compiler_clones *set, int worker) {
    int number = worker % (set->count + 1);
    if (number == 0)
        return set->original;
    cv_compiler_clone *clone = &set->clones[number - 1];
    pthread_mutex_lock(&clone->lock);
    if (!clone->was_tried)
        load(clone, set->original);
    pthread_mutex_unlock(&clone->lock);
    return &clone->compiler;
}

void cv_compiler_clones_end(cv_compiler_clones *set) {
    for (cv_compiler_clone *clone = set->clones; clone < set->clones + set->count; clone++) {
        if (clone->library)
            dlclose(clone->library);
        if (clone->file >= 0)
            close(clone->file);
        pthread_mutex_destroy(&clone->lock);
    }
}
