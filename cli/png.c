/* PNG, through libpng. Samples are taken as stored, with no gamma, as training code takes them. */
#include "picture.h"

#include <png.h>

static void give_up(png_structp decoder, png_const_charp message) {
    set_failure("cannot decode the PNG file: %s", message);
    png_longjmp(decoder, 1);
}

static void ignore_warning(png_structp decoder, png_const_charp message) {
    (void)decoder;
    (void)message;
}

static void read_bytes(png_structp decoder, png_bytep target, size_t size) {
    file_content *rest = png_get_io_ptr(decoder);
    if (size > rest->size)
        png_error(decoder, "it is cut short");
    memcpy(target, rest->bytes, size);
    rest->bytes += size;
    rest->size -= size;
}

static bool read_pixels(png_structp decoder, png_infop info, picture *picture) {
    if (setjmp(png_jmpbuf(decoder)))
        return false;
    png_read_info(decoder, info);
    size_t width = png_get_image_width(decoder, info), height = png_get_image_height(decoder, info);
    if (!picture_check_size(width, height))
        return false;
    png_set_expand(decoder);
    png_set_scale_16(decoder);
    png_set_strip_alpha(decoder);
    int passes = png_set_interlace_handling(decoder);
    png_read_update_info(decoder, info);
    if (!picture_allocate(picture, width, height, png_get_channels(decoder, info)))
        return false;
    for (int pass = 0; pass < passes; pass++)
        for (size_t row = 0; row < height; row++)
            png_read_row(decoder, picture->pixels + row * width * (size_t)picture->channels, NULL);
    png_read_end(decoder, info);

    png_bytep exif;
    png_uint_32 exif_size;
    if (png_get_eXIf_1(decoder, info, &exif_size, &exif))
        picture->orientation = exif_orientation(exif, exif_size);
    return true;
}

bool decode_png(const file_content *content, picture *picture) {
    file_content rest = *content;
    png_structp decoder =
        png_create_read_struct(PNG_LIBPNG_VER_STRING, NULL, give_up, ignore_warning);
    png_infop info = png_create_info_struct(decoder);
    png_set_read_fn(decoder, &rest, read_bytes);
    bool decoded = info ? read_pixels(decoder, info, picture) : fail("libpng could not start");
    png_destroy_read_struct(&decoder, &info, NULL);
    return decoded;
}
