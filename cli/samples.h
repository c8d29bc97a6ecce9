/* What a file, or a frame of a video, gives to one input of a model. */
#pragma once

#include <picture.h>

#include "files.h"
#include "sources.h"

typedef struct {
    source source;
    convolt_tensor
        tensor;          /* on the session's device; only described while `image` is a JPEG file */
    convolt_image image; /* owns its pixels, or its file */
    char *failure;

    void *answer;            /* for free() */
    convolt_tensor *outputs; /* of a run, which the last of its samples owns; otherwise NULL */
    size_t output_count;
    file_content drawing;
} sample;

static inline bool sample_is_jpeg(const sample *sample) {
    return sample->image.format == CONVOLT_JPEG;
}

typedef struct {
    convolt_session *session;
    const options *options;
    size_t input;
    bool keeps_images;                  /* makes no tensors, and refuses what is not an image */
    convolt_jpeg_decoder least_decoder; /* if set, JPEG files are left for a GPU that has it */

    /* If set, it is told about how much memory a file will need, before that is taken. */
    void (*expect)(void *context, size_t bytes);
    void *context;
} sampler;

/* Both are safe from several threads. A failure does not name the file, and leaves nothing. */
bool sample_read(const sampler *sampler, FILE *file, sample *sample);
/* Takes over the image's pixels. */
bool sample_from_image(const sampler *sampler, convolt_image image, sample *sample);

convolt_image image_of_picture(const picture *picture);

size_t sample_bytes(const sample *sample);
size_t sample_output_bytes(const sample *sample);
void sample_free(convolt_session *session, sample *sample);
