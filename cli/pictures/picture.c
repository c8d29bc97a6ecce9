#include <stdarg.h>
#include <stdio.h>

#include "convolt.h"
#include "decoders.h"

#ifndef WITH_WEBP
#define decode_webp NULL
#endif
#ifndef WITH_TIFF
#define decode_tiff NULL
#endif
#ifndef WITH_BMP
#define decode_bmp NULL
#endif

typedef struct {
    const char *name;
    const char *signature; /* a dot stands for any byte */
    size_t signature_bytes;
    bool (*decode)(decoding *job);
    const char *library; /* if the build can do without it */
} format;

#define STARTS(text) .signature = (text), .signature_bytes = sizeof(text) - 1

static const format formats[] = {
    {"JPEG", STARTS("\xff\xd8\xff"), decode_jpeg},
    {"PNG", STARTS("\x89PNG"), decode_png},
    {"WebP", STARTS("RIFF....WEBP"), decode_webp, "libwebp"},
    {"TIFF", STARTS("II*\0"), decode_tiff, "libtiff 4.5"},
    {"TIFF", STARTS("MM\0*"), decode_tiff, "libtiff 4.5"},
    {"TIFF", STARTS("II+\0"), decode_tiff, "libtiff 4.5"},
    {"TIFF", STARTS("MM\0+"), decode_tiff, "libtiff 4.5"},
    {"BMP", STARTS("BM.............\0\0\0"), decode_bmp, "stb_image"},
    {"AVIF", STARTS("....ftypavi")},
    {"GIF", STARTS("GIF8.a")},
    {"HEIF", STARTS("....ftyphei")},
    {"HEIF", STARTS("....ftypmif1")},
    {"JPEG 2000", STARTS("\0\0\0\x0cjP  ")},
    {"JPEG 2000", STARTS("\xff\x4f\xff\x51")},
    {"JPEG XL", STARTS("\0\0\0\x0cJXL ")},
    {"OpenEXR", STARTS("v/1\x01")},
    {"PGM", STARTS("P5\n")},
    {"PPM", STARTS("P6\n")},
    {"Photoshop", STARTS("8BPS\0")},
};

static const format *find_format(const uint8_t *bytes, size_t size) {
    for (size_t i = 0; i < sizeof formats / sizeof *formats; i++) {
        const uint8_t *signature = (const uint8_t *)formats[i].signature;
        bool matches = size >= formats[i].signature_bytes;
        for (size_t at = 0; matches && at < formats[i].signature_bytes; at++)
            matches = signature[at] == '.' || signature[at] == bytes[at];
        if (matches)
            return &formats[i];
    }
    return NULL;
}

const char *picture_format(const uint8_t *bytes, size_t size) {
    const format *format = find_format(bytes, size);
    return format ? format->name : NULL;
}

void decoding_set_failure(decoding *job, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(job->failure, sizeof job->failure, format, arguments);
    va_end(arguments);
}

bool decoding_set_size(decoding *job, size_t width, size_t height) {
    if (width > CONVOLT_MAX_IMAGE_SIDE || height > CONVOLT_MAX_IMAGE_SIDE ||
        width * height > MOST_PIXELS)
        return refuse(job, "the image is %zux%zu; the limits are %d pixels a side and %d in all",
                      width, height, CONVOLT_MAX_IMAGE_SIDE, MOST_PIXELS);
    job->picture.width = (int)width;
    job->picture.height = (int)height;
    if (job->expect)
        job->expect(job->context, width * height);
    return true;
}

bool decoding_allocate(decoding *job, int channels) {
    picture *picture = &job->picture;
    picture->channels = channels;
    picture->pixels = malloc((size_t)picture->width * (size_t)picture->height * (size_t)channels);
    return picture->pixels ||
           refuse(job, "not enough memory for an image of %dx%d", picture->width, picture->height);
}

bool picture_decode(decoding *job) {
    const format *format = find_format(job->bytes, job->size);
    if (!format)
        return decline(job, "it is not a JPEG, PNG, WebP, TIFF or BMP file");
    if (!format->decode && format->library)
        return decline(job, "Convolt was built without %s, so it cannot read %s files",
                       format->library, format->name);
    if (!format->decode)
        return decline(job, "%s files are not read; convert it to JPEG or PNG", format->name);
    if (format->decode(job) && turn_upright(job))
        return true;
    free(job->picture.pixels);
    job->picture = (picture){0};
    return false;
}
