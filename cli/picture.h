/* JPEG and PNG files as upright 8-bit pixels. */
#pragma once

#include "files.h"

#define MOST_PIXELS (1 << 28)

typedef struct {
    uint8_t *pixels; /* dense; the caller frees them, also after a failure */
    int width, height;
    int channels;    /* 1 or 3 */
    int orientation; /* EXIF's, from 1 to 8; 0 if the file has none */
} picture;

/* Tells the format by content. */
bool is_picture(const file_content *content);
bool picture_decode(const file_content *content, picture *picture);

/* For the decoders. */

bool picture_check_size(size_t width, size_t height);
bool picture_allocate(picture *picture, size_t width, size_t height, int channels);
int exif_orientation(const uint8_t *tiff, size_t size);
bool decode_jpeg(const file_content *content, picture *picture);
bool decode_png(const file_content *content, picture *picture);
