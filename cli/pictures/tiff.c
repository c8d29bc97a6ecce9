/* TIFF, through libtiff. A file of many pages gives its first. */
#include "decoders.h"

#include <stdio.h>
#include <tiffio.h>

enum { MOST_BUFFER_BYTES = INT32_MAX, MESSAGE_BYTES = 1024 /* what libtiff may write */ };

typedef struct {
    const decoding *job;
    toff_t position;
} cursor;

static toff_t measure(thandle_t file) {
    return ((cursor *)file)->job->size;
}

static tmsize_t read_bytes(thandle_t file, void *target, tmsize_t size) {
    cursor *at = file;
    if (at->position > measure(file) || (toff_t)size > measure(file) - at->position)
        return 0;
    memcpy(target, at->job->bytes + at->position, (size_t)size);
    at->position += (toff_t)size;
    return size;
}

static toff_t seek(thandle_t file, toff_t offset, int origin) {
    cursor *at = file;
    toff_t start = origin == SEEK_SET ? 0 : origin == SEEK_CUR ? at->position : measure(file);
    return at->position = start + offset;
}

static int map(thandle_t file, void **bytes, toff_t *size) {
    *bytes = (void *)((cursor *)file)->job->bytes;
    *size = measure(file);
    return true;
}

static int leave_open(thandle_t file) {
    (void)file;
    return 0;
}

/* The first error is the cause of the rest. */
static int keep_error(TIFF *tiff, void *context, const char *module, const char *format,
                      va_list arguments) {
    (void)tiff;
    (void)module;
    decoding *job = context;
    char message[MESSAGE_BYTES] = "";
    if (job && !*job->failure && vsnprintf(message, sizeof message, format, arguments) > 0)
        decoding_set_failure(job, "cannot decode the TIFF file: %s", message);
    return true;
}

static bool check_samples(TIFF *tiff, decoding *job) {
    uint16_t format = 0, bits = 0;
    uint32_t purpose = 0;
    TIFFGetFieldDefaulted(tiff, TIFFTAG_SAMPLEFORMAT, &format);
    TIFFGetFieldDefaulted(tiff, TIFFTAG_BITSPERSAMPLE, &bits);
    TIFFGetFieldDefaulted(tiff, TIFFTAG_SUBFILETYPE, &purpose);
    if (purpose & FILETYPE_REDUCEDIMAGE)
        return refuse(job, "its first image is only a preview, as in a camera's raw file");
    if (bits <= 16 && (format == SAMPLEFORMAT_UINT || format == SAMPLEFORMAT_VOID))
        return true;
    const char *kind = format == SAMPLEFORMAT_IEEEFP ? "float"
                       : format == SAMPLEFORMAT_UINT ? "uint"
                                                     : "int";
    return refuse(job, "its samples are %s%d, whose range is not known; scale them to 8 or 16 bits",
                  kind, bits);
}

/* libtiff multiplies colours by alpha, unless it takes that to be done already. */
static void ignore_alpha(TIFF *tiff) {
    uint16_t count = 0, *kinds = NULL;
    if (TIFFGetField(tiff, TIFFTAG_EXTRASAMPLES, &count, &kinds) && count)
        kinds[0] = EXTRASAMPLE_ASSOCALPHA;
}

/* In place of libtiff's own, which loses its way in edge tiles of more than a byte a pixel. */
static void put_grey(TIFFRGBAImage *reader, uint32_t *target, uint32_t x, uint32_t y,
                     uint32_t width, uint32_t height, int32_t source_skip, int32_t target_skip,
                     unsigned char *source) {
    (void)x;
    (void)y;
    ptrdiff_t step = reader->samplesperpixel * reader->bitspersample / 8;
    uint32_t inversion = reader->photometric == PHOTOMETRIC_MINISWHITE ? UINT8_MAX : 0;
    for (uint32_t row = 0; row < height; row++, source += source_skip * step, target += target_skip)
        for (uint32_t column = 0; column < width; column++, source += step) {
            uint32_t level =
                reader->bitspersample == 8 ? *source : (*(uint16_t *)source + 128) / 257;
            *target++ = (level ^ inversion) * 0x01010101;
        }
}

static bool read_pixels(TIFF *tiff, decoding *job) {
    char reason[MESSAGE_BYTES];
    TIFFRGBAImage reader;
    ignore_alpha(tiff);
    if (!TIFFRGBAImageBegin(&reader, tiff, true, reason))
        return decline(job, "this kind of TIFF file is not read: %s", reason);
    reader.req_orientation = reader.orientation;
    if (reader.isContig && reader.photometric <= PHOTOMETRIC_MINISBLACK &&
        reader.bitspersample >= 8)
        reader.put.contig = put_grey;
    uint16_t orientation;
    uint32_t xmp_size;
    const uint8_t *xmp;
    if (TIFFGetField(tiff, TIFFTAG_ORIENTATION, &orientation))
        job->exif_orientation = orientation;
    if (TIFFGetField(tiff, TIFFTAG_XMLPACKET, &xmp_size, &xmp))
        note_xmp(job, xmp, xmp_size);

    *job->failure = '\0'; /* libtiff got past any error so far */
    bool decoded =
        decoding_set_size(job, reader.width, reader.height) && decoding_allocate(job, 4) &&
        TIFFRGBAImageGet(&reader, (uint32_t *)job->picture.pixels, reader.width, reader.height);
    TIFFRGBAImageEnd(&reader);
    return decoded;
}

bool decode_tiff(decoding *job) {
    cursor file = {job, 0};
    TIFFOpenOptions *options = TIFFOpenOptionsAlloc();
    TIFF *tiff = NULL;
    if (options) {
        TIFFOpenOptionsSetErrorHandlerExtR(options, keep_error, job);
        TIFFOpenOptionsSetWarningHandlerExtR(options, keep_error, NULL);
        TIFFOpenOptionsSetMaxSingleMemAlloc(options, MOST_BUFFER_BYTES);
        tiff = TIFFClientOpenExt("", "r", &file, read_bytes, read_bytes, seek, leave_open, measure,
                                 map, NULL, options);
    }
    bool decoded = tiff && check_samples(tiff, job) && read_pixels(tiff, job);
    if (tiff)
        TIFFClose(tiff);
    TIFFOpenOptionsFree(options);
    return decoded || (!*job->failure && refuse(job, "cannot decode the TIFF file"));
}
