/* PNG, through libpng. Samples are taken as stored, with no gamma, as training code takes them. */
#include "decoders.h"

#include <ctype.h>
#include <png.h>

typedef struct {
    const uint8_t *bytes;
    size_t size;
} unread;

static void give_up(png_structp decoder, png_const_charp message) {
    decoding_set_failure(png_get_error_ptr(decoder), "cannot decode the PNG file: %s", message);
    png_longjmp(decoder, 1);
}

static void ignore_warning(png_structp decoder, png_const_charp message) {
    (void)decoder;
    (void)message;
}

static void read_bytes(png_structp decoder, png_bytep target, size_t size) {
    unread *rest = png_get_io_ptr(decoder);
    if (size > rest->size)
        png_error(decoder, "it is cut short");
    memcpy(target, rest->bytes, size);
    rest->bytes += size;
    rest->size -= size;
}

/* ImageMagick's form: three lines of heading, then hexadecimal digits. Decodes them in place. */
static size_t decode_raw_profile(char *text) {
    char *digits = text;
    for (int line = 0; line < 3; line++)
        strsep(&digits, "\n");
    size_t size = 0;
    for (; digits && *digits; digits++)
        if (isxdigit((unsigned char)digits[0]) && digits[1]) {
            text[size++] = (char)strtol((char[]){digits[0], digits[1], 0}, NULL, 16);
            digits++;
        }
    return size;
}

static void note_orientation(png_structp decoder, png_infop info, decoding *job) {
    png_bytep exif;
    png_uint_32 exif_size;
    if (png_get_eXIf_1(decoder, info, &exif_size, &exif))
        note_exif(job, exif, exif_size);
    png_textp texts = NULL;
    int count = png_get_text(decoder, info, &texts, NULL);
    for (int i = 0; i < count; i++) {
        char *text = texts[i].text;
        if (strcmp(texts[i].key, "Raw profile type exif") == 0)
            note_exif(job, (uint8_t *)text, decode_raw_profile(text));
        else if (strcmp(texts[i].key, "XML:com.adobe.xmp") == 0)
            note_xmp(job, (uint8_t *)text, strlen(text));
    }
}

static bool read_pixels(png_structp decoder, png_infop info, decoding *job) {
    if (setjmp(png_jmpbuf(decoder)))
        return false;
    picture *picture = &job->picture;
    png_read_info(decoder, info);
    size_t width = png_get_image_width(decoder, info), height = png_get_image_height(decoder, info);
    if (!decoding_set_size(job, width, height))
        return false;
    png_set_expand(decoder);
    png_set_scale_16(decoder);
    png_set_strip_alpha(decoder);
    int passes = png_set_interlace_handling(decoder);
    png_read_update_info(decoder, info);
    if (!decoding_allocate(job, png_get_channels(decoder, info)))
        return false;
    for (int pass = 0; pass < passes; pass++)
        for (size_t row = 0; row < height; row++)
            png_read_row(decoder, picture->pixels + row * width * (size_t)picture->channels, NULL);
    png_read_end(decoder, info);
    note_orientation(decoder, info, job);
    return true;
}

bool decode_png(decoding *job) {
    unread rest = {job->bytes, job->size};
    png_structp decoder =
        png_create_read_struct(PNG_LIBPNG_VER_STRING, job, give_up, ignore_warning);
    png_infop info = png_create_info_struct(decoder);
    png_set_read_fn(decoder, &rest, read_bytes);
    bool decoded = info ? read_pixels(decoder, info, job) : refuse(job, "libpng could not start");
    png_destroy_read_struct(&decoder, &info, NULL);
    return decoded;
}
