/* JPEG files as images, which are upright however they are stored. */
#include "image/job.h"

enum { FIRST_TRANSPOSED = 5, LAST_ORIENTATION = 8 };
/* The orientations that reverse the stored columns, and the stored rows. */
enum { MIRRORED = 1 << 2 | 1 << 3 | 1 << 7 | 1 << 8, FLIPPED = 1 << 3 | 1 << 4 | 1 << 6 | 1 << 7 };

bool cv_image_is_transposed(const convolt_image *file) {
    return file->orientation >= FIRST_TRANSPOSED;
}

bool cv_image_of_jpeg(const uint8_t *bytes, size_t size, int orientation, cv_jpeg *headers,
                      convolt_image *image) {
    if (orientation < 0 || orientation > LAST_ORIENTATION ||
        !cv_jpeg_read_headers(bytes, size, headers))
        return false;
    *image = (convolt_image){bytes, .format = CONVOLT_JPEG, .file_bytes = size,
                             .orientation = orientation};
    image->width = cv_image_is_transposed(image) ? headers->height : headers->width;
    image->height = cv_image_is_transposed(image) ? headers->width : headers->height;
    return true;
}

void cv_image_read_turned(cv_image_job *job, const convolt_image *file, const uint8_t *pixels,
                          int64_t row_bytes) {
    bool transposed = cv_image_is_transposed(file);
    int64_t across = job->pixel_bytes, down = row_bytes;
    if (MIRRORED >> file->orientation & 1) {
        pixels += across * ((transposed ? file->height : file->width) - 1);
        across = -across;
    }
    if (FLIPPED >> file->orientation & 1) {
        pixels += down * ((transposed ? file->width : file->height) - 1);
        down = -down;
    }
    job->pixels = pixels;
    job->pixel_step = (int)(transposed ? down : across);
    job->row_bytes = transposed ? across : down;
}
