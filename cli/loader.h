/* Threads that decode a list of files ahead of their use. */
#pragma once

#include "sources.h"

typedef struct {
    const source *source;
    convolt_tensor tensor;
    char *failure; /* NULL if the tensor was made */
} sample;

typedef struct loader loader;

/* The threads finish up to `lead` files before they are asked for. Returns NULL after a failure. */
loader *loader_start(convolt_session *session, const options *options, size_t input,
                     const source_list *files, size_t lead);
/* Waits for the next file, in the list's order. The caller frees its tensor and its failure. */
sample loader_next(loader *loader);
void loader_stop(loader *loader);
