/* Writing RGB pictures. */
#include "picture.h"

#include <jpeglib.h>
#include <png.h>
#include <setjmp.h>

enum { JPEG_QUALITY = 90 };

bool picture_write_png(const picture *picture, FILE *file) {
    png_image image = {.version = PNG_IMAGE_VERSION,
                       .width = (png_uint_32)picture->width,
                       .height = (png_uint_32)picture->height,
                       .format = PNG_FORMAT_RGB,
                       .flags = PNG_IMAGE_FLAG_FAST};
    return png_image_write_to_stdio(&image, file, false, picture->pixels, 0, NULL);
}

static void give_up(j_common_ptr encoder) {
    longjmp(*(jmp_buf *)encoder->client_data, 1);
}

static bool write_rows(struct jpeg_compress_struct *encoder, const picture *picture, FILE *file) {
    if (setjmp(*(jmp_buf *)encoder->client_data))
        return false;
    jpeg_create_compress(encoder);
    jpeg_stdio_dest(encoder, file);
    encoder->image_width = (JDIMENSION)picture->width;
    encoder->image_height = (JDIMENSION)picture->height;
    encoder->input_components = 3;
    encoder->in_color_space = JCS_RGB;
    jpeg_set_defaults(encoder);
    jpeg_set_quality(encoder, JPEG_QUALITY, TRUE);
    jpeg_start_compress(encoder, TRUE);
    while (encoder->next_scanline < encoder->image_height) {
        JSAMPROW row = picture->pixels + (size_t)encoder->next_scanline * encoder->image_width * 3;
        jpeg_write_scanlines(encoder, &row, 1);
    }
    jpeg_finish_compress(encoder);
    return true;
}

bool picture_write_jpeg(const picture *picture, FILE *file) {
    jmp_buf escape;
    struct jpeg_error_mgr errors;
    struct jpeg_compress_struct encoder = {.err = jpeg_std_error(&errors), .client_data = &escape};
    errors.error_exit = give_up;
    bool written = write_rows(&encoder, picture, file);
    jpeg_destroy_compress(&encoder);
    return written;
}
