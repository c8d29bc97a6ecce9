/* NVRTC parses one program at a time, which holds it to the speed of a few threads. A copy of the
 * library has a lock of its own, so a large batch is compiled by several. */
#pragma once

#include <pthread.h>

#include "backends/gpu/drivers/compiler.h"

enum { CV_MOST_CLONES = 3 };

typedef struct {
    pthread_mutex_t lock;
    bool was_tried;
    int file; /* in memory; open as long as the library is */
    void *library;
    cv_compiler compiler;
} cv_compiler_clone;

typedef struct {
    const cv_compiler *original;
    int count;
    cv_compiler_clone clones[CV_MOST_CLONES];
} cv_compiler_clones;

/* Loads nothing yet. Small batches get no clones, since each is a hundred megabytes to copy. */
void cv_compiler_clones_begin(cv_compiler_clones *set, const cv_compiler *original, int programs,
                              int threads);
/* The compiler for a pool's worker. Worker 0, whose thread outlives the clones, has the original.
 */
const cv_compiler *cv_compiler_for_worker(cv_compiler_clones *set, int worker);
/* Once the other workers' threads have ended. */
void cv_compiler_clones_end(cv_compiler_clones *set);
