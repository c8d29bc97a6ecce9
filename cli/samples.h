/* What a file, or a frame of a video, gives to one input of a model. */
#pragma once

#include "files.h"
#include "sources.h"

typedef struct {
    source source;
    convolt_tensor
        tensor;          /* an image's is pre-processed on the session's device, and stays there */
    convolt_image image; /* owns its pixels */
    char *failure;       /* set by the loader, if there is neither */
} sample;

typedef struct {
    convolt_session *session;
    const options *options;
    size_t input;
    bool keeps_images; /* makes no tensors, and refuses what is not an image */

    /* If set, it is told about how much memory a file will need, before that is taken. */
    void (*expect)(void *context, size_t bytes);
    void *context;
} sampler;

/* Both are safe from several threads. A failure does not name the file, and leaves nothing. */
bool sample_read(const sampler *sampler, FILE *file, sample *sample);
/* Takes over the image's pixels. */
bool sample_from_image(const sampler *sampler, convolt_image image, sample *sample);

size_t sample_bytes(const sample *sample);
void sample_free(convolt_session *session, sample *sample);
