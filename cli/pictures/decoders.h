/* The decoders, and what they share. */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "picture.h"

/* Each leaves the pixels as they are stored, and notes the orientation. */
bool decode_jpeg(decoding *job);
bool decode_png(decoding *job);
bool decode_webp(decoding *job);
bool decode_tiff(decoding *job);
bool decode_bmp(decoding *job);

__attribute__((format(printf, 2, 3))) void decoding_set_failure(decoding *job, const char *format,
                                                                ...);
#define refuse(job, ...) (decoding_set_failure(job, __VA_ARGS__), false)
#define decline(job, ...) ((job)->unsupported = true, refuse(job, __VA_ARGS__))

/* Sets the picture's size, if that is within the limits. Comes before any large allocation. */
bool decoding_set_size(decoding *job, size_t width, size_t height);
bool decoding_allocate(decoding *job, int channels);

/* Both pass over bytes of any other kind. */
void note_exif(decoding *job, const uint8_t *bytes, size_t size);
void note_xmp(decoding *job, const uint8_t *bytes, size_t size);
int orientation_of(const decoding *job);
bool turn_upright(decoding *job);
