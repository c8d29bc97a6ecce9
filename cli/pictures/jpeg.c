/* JPEG, through libjpeg. */
#include "decoders.h"

#include <jpeglib.h>
#include <setjmp.h>

#include <jerror.h> /* after jpeglib.h, whose settings number its codes */

/* Each scan passes over the whole image, so a small file of many could take hours. */
#define MOST_SCANS 500

typedef struct {
    decoding *job;
    bool wants_pixels;
    jmp_buf escape;
} client;

static void give_up(j_common_ptr decoder) {
    client *client = decoder->client_data;
    char message[JMSG_LENGTH_MAX];
    decoder->err->format_message(decoder, message);
    decoding_set_failure(client->job, "cannot decode the JPEG file: %s", message);
    longjmp(client->escape, 1);
}

/* After these warnings libjpeg would invent the rest of the image. */
static void judge_warning(j_common_ptr decoder, int level) {
    int code = decoder->err->msg_code;
    if (level < 0 && (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER ||
                      code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC))
        give_up(decoder);
}

static void count_scans(j_common_ptr decoder) {
    client *client = decoder->client_data;
    if (((j_decompress_ptr)decoder)->input_scan_number > MOST_SCANS) {
        decoding_set_failure(client->job, "the JPEG file has more than %d scans", MOST_SCANS);
        longjmp(client->escape, 1);
    }
}

static void note_orientation(const struct jpeg_decompress_struct *decoder, decoding *job) {
    static const char xmp[] = "http://ns.adobe.com/xap/1.0/";
    for (jpeg_saved_marker_ptr marker = decoder->marker_list; marker; marker = marker->next) {
        bool is_xmp = marker->data_length > sizeof xmp && !memcmp(marker->data, xmp, sizeof xmp);
        (is_xmp ? note_xmp : note_exif)(job, marker->data, marker->data_length);
    }
}

/* Files hold the paper that shows and not the ink, as Adobe's do, whether or not they say so. */
static void inks_to_rgb(picture *picture) {
    size_t count = (size_t)picture->width * (size_t)picture->height;
    for (size_t i = 0; i < count; i++) {
        const uint8_t *inks = picture->pixels + 4 * i;
        int lightness = inks[3];
        for (size_t channel = 0; channel < 3; channel++)
            picture->pixels[3 * i + channel] = (inks[channel] * lightness + 127) / 255;
    }
    picture->channels = 3;
}

static bool read_file(struct jpeg_decompress_struct *decoder, client *client) {
    if (setjmp(client->escape))
        return false;
    decoding *job = client->job;
    picture *picture = &job->picture;
    struct jpeg_progress_mgr progress = {.progress_monitor = count_scans};
    jpeg_create_decompress(decoder);
    decoder->progress = &progress;
    jpeg_mem_src(decoder, job->bytes, job->size);
    jpeg_save_markers(decoder, JPEG_APP0 + 1, 0xFFFF);
    jpeg_read_header(decoder, TRUE);
    note_orientation(decoder, job);
    if (!client->wants_pixels)
        return true;
    if (decoder->out_color_space == JCS_UNKNOWN)
        return refuse(job, "the JPEG file is not grey, RGB or CMYK");
    if (!decoding_set_size(job, decoder->image_width, decoder->image_height) ||
        !decoding_allocate(job, decoder->num_components))
        return false;
    jpeg_start_decompress(decoder);
    while (decoder->output_scanline < decoder->output_height) {
        size_t row_bytes = (size_t)picture->width * (size_t)picture->channels;
        JSAMPROW row = picture->pixels + decoder->output_scanline * row_bytes;
        jpeg_read_scanlines(decoder, &row, 1);
    }
    if (decoder->out_color_space == JCS_CMYK)
        inks_to_rgb(picture);
    return true;
}

static bool read_jpeg(decoding *job, bool wants_pixels) {
    client client = {job, .wants_pixels = wants_pixels};
    struct jpeg_error_mgr errors;
    struct jpeg_decompress_struct decoder = {.err = jpeg_std_error(&errors),
                                             .client_data = &client};
    errors.error_exit = give_up;
    errors.emit_message = judge_warning;
    bool decoded = read_file(&decoder, &client);
    decoder.progress = NULL;
    jpeg_destroy_decompress(&decoder);
    return decoded;
}

bool decode_jpeg(decoding *job) {
    return read_jpeg(job, true);
}

int picture_jpeg_orientation(const uint8_t *bytes, size_t size) {
    decoding job = {bytes, .size = size};
    return read_jpeg(&job, false) ? orientation_of(&job) : 0;
}
