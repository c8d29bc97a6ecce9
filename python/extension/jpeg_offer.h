/* How convolt._pictures offers a JPEG file to a session of convolt._core, without the GIL. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define JPEG_OFFER_CAPSULE "convolt.jpeg_offer"

typedef struct {
    const uint8_t *bytes;
    size_t size;
    int orientation, width, height;
} jpeg_file;

typedef struct jpeg_offer {
    /* If the GPU will decode the file, sets its size up to the image's end, and the upright sides.
     */
    bool (*is_taken)(const struct jpeg_offer *offer, jpeg_file *file);
    void *session;
    int least_decoder;
} jpeg_offer;
