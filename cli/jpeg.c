/* JPEG, through libjpeg. */
#include "picture.h"

#include <jpeglib.h>
#include <setjmp.h>

#include <jerror.h> /* after jpeglib.h, whose settings number its codes */

/* Each scan passes over the whole image, so a small file of many could take hours. */
#define MOST_SCANS 500

static void give_up(j_common_ptr decoder) {
    char message[JMSG_LENGTH_MAX];
    decoder->err->format_message(decoder, message);
    set_failure("cannot decode the JPEG file: %s", message);
    longjmp(*(jmp_buf *)decoder->client_data, 1);
}

/* After these warnings libjpeg would invent the rest of the image. */
static void judge_warning(j_common_ptr decoder, int level) {
    int code = decoder->err->msg_code;
    if (level < 0 && (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER ||
                      code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC))
        give_up(decoder);
}

static void count_scans(j_common_ptr decoder) {
    if (((j_decompress_ptr)decoder)->input_scan_number > MOST_SCANS) {
        set_failure("the JPEG file has more than %d scans", MOST_SCANS);
        longjmp(*(jmp_buf *)decoder->client_data, 1);
    }
}

static int find_orientation(const struct jpeg_decompress_struct *decoder) {
    static const char prefix[] = "Exif\0";
    for (jpeg_saved_marker_ptr marker = decoder->marker_list; marker; marker = marker->next)
        if (marker->data_length > sizeof prefix && memcmp(marker->data, prefix, sizeof prefix) == 0)
            return exif_orientation(marker->data + sizeof prefix,
                                    marker->data_length - sizeof prefix);
    return 0;
}

/* Adobe's files store the paper that shows, and others the ink. */
static void inks_to_rgb(picture *picture, bool adobe) {
    size_t count = (size_t)picture->width * (size_t)picture->height;
    int inversion = adobe ? 0 : 255;
    for (size_t i = 0; i < count; i++) {
        const uint8_t *inks = picture->pixels + 4 * i;
        int lightness = inks[3] ^ inversion;
        for (size_t channel = 0; channel < 3; channel++)
            picture->pixels[3 * i + channel] =
                ((inks[channel] ^ inversion) * lightness + 127) / 255;
    }
    picture->channels = 3;
}

static bool read_pixels(struct jpeg_decompress_struct *decoder, const file_content *content,
                        picture *picture) {
    if (setjmp(*(jmp_buf *)decoder->client_data))
        return false;
    struct jpeg_progress_mgr progress = {.progress_monitor = count_scans};
    jpeg_create_decompress(decoder);
    decoder->progress = &progress;
    jpeg_mem_src(decoder, content->bytes, content->size);
    jpeg_save_markers(decoder, JPEG_APP0 + 1, 0xFFFF);
    jpeg_read_header(decoder, TRUE);
    picture->orientation = find_orientation(decoder);
    if (decoder->out_color_space == JCS_UNKNOWN)
        return fail("the JPEG file is not grey, RGB or CMYK");
    if (!picture_check_size(decoder->image_width, decoder->image_height) ||
        !picture_allocate(picture, decoder->image_width, decoder->image_height,
                          decoder->num_components))
        return false;
    jpeg_start_decompress(decoder);
    while (decoder->output_scanline < decoder->output_height) {
        size_t row_bytes = (size_t)picture->width * (size_t)picture->channels;
        JSAMPROW row = picture->pixels + decoder->output_scanline * row_bytes;
        jpeg_read_scanlines(decoder, &row, 1);
    }
    if (decoder->out_color_space == JCS_CMYK)
        inks_to_rgb(picture, decoder->saw_Adobe_marker);
    return true;
}

bool decode_jpeg(const file_content *content, picture *picture) {
    jmp_buf escape;
    struct jpeg_error_mgr errors;
    struct jpeg_decompress_struct decoder = {.err = jpeg_std_error(&errors),
                                             .client_data = &escape};
    errors.error_exit = give_up;
    errors.emit_message = judge_warning;
    bool decoded = read_pixels(&decoder, content, picture);
    decoder.progress = NULL;
    jpeg_destroy_decompress(&decoder);
    return decoded;
}
