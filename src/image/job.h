/* From a caller's options and image to a job. */
#pragma once

#include "image/image.h"
#include "image/jpeg.h"

/* One image's part of a batch. */
typedef struct {
    cv_type type;
    int width, height, channels;
    bool channels_last;
} cv_image_target;

cv_status cv_image_check_options(const convolt_preprocess *options);
cv_status cv_image_check(const convolt_image *image);
/* False unless the headers are of a kind that a GPU may decode. */
bool cv_image_of_jpeg(const uint8_t *bytes, size_t size, int orientation, cv_jpeg *headers,
                      convolt_image *image);
/* `what` is the subject of the message. */
cv_status cv_image_check_size(const char *what, int64_t width, int64_t height);

/* Fits an input of a model. A size that neither it nor the options fix is the one given here. */
cv_status cv_image_target_for(const convolt_port *port, const convolt_preprocess *options,
                              int width, int height, cv_image_target *target);
/* Whether a JPEG file's stored rows are the upright image's columns. */
bool cv_image_is_transposed(const convolt_image *file);
/* Points the job of a JPEG file at its decoded RGB pixels, so that it reads them upright. */
void cv_image_read_turned(cv_image_job *job, const convolt_image *file, const uint8_t *pixels,
                          int64_t row_bytes);
cv_shape cv_image_batch_shape(const cv_image_target *target, size_t count);
/* For checked arguments. Leaves the job's `target` for the caller to set. */
cv_image_job cv_image_job_for(const convolt_preprocess *options, const convolt_image *image,
                              const cv_image_target *target);
