/* Image files as upright 8-bit pixels. The command and the Python package both read with this. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

typedef struct {
    uint8_t *pixels; /* dense grey, RGB or RGBA; the caller frees them */
    int width, height, channels;
} picture;

typedef struct {
    const uint8_t *bytes;
    size_t size;
    /* If set, it is told the size before any pixels are allocated, and may wait for room. */
    void (*expect)(void *context, size_t pixel_count);
    void *context;

    picture picture;   /* all zeros after a failure */
    char failure[512]; /* the cause */
    bool unsupported;  /* the file may be sound, but of a kind that has no decoder here */

    int exif_orientation, xmp_orientation; /* from 1 to 8; 0 if the file has none */
} decoding;

enum { PICTURE_SIGNATURE_BYTES = 32, MOST_PIXELS = 1 << 28 };

/* The name of the image format that the bytes start like, decoded or not. NULL if there is none. */
const char *picture_format(const uint8_t *bytes, size_t size);
/* The caller sets the first group of fields, and zeros the rest. */
bool picture_decode(decoding *job);

/* Reads only the headers. 0 unless they are those of a sound JPEG file; otherwise from 1 to 8. */
int picture_jpeg_orientation(const uint8_t *bytes, size_t size);

/* Both take three channels. */
bool picture_write_png(const picture *picture, FILE *file);
bool picture_write_jpeg(const picture *picture, FILE *file);
