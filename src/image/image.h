/* Turning one image into a model's input. Stretching, cropping and letterboxing are all the same
 * job: resize to some size, and lay the result over the target at some offset. */
#pragma once

#include "graph/tensor.h"
#include "image/yuv.h"

/* The GPU's kernels/preprocess.cuh mirrors these two. */
typedef struct {
    int source_size, target_size;
    int64_t begin, end; /* of the resized image, in the target; either may lie outside it */
    double step;        /* source pixels for each target pixel */
    double reach;       /* half the width of the triangular filter, in source pixels */
} cv_image_axis;

typedef struct {
    const uint8_t *pixels;
    int64_t row_bytes;
    int pixel_bytes;  /* 1, 3 or 4; a fourth byte is ignored */
    int pixel_step;   /* to the next in its row; on the host, always `pixel_bytes` */
    cv_chroma chroma; /* with it, `pixels` are Y, and a pixel's bytes below are its R, G and B */
    cv_image_axis x, y;

    /* Channel c of the result is shift[c] plus the sum of mix[c][k] times byte k of the pixel. */
    float mix[3][3], shift[3];
    float fill[3]; /* the result outside the image */

    void *target;
    cv_type type;
    int channels;
    int64_t channel_stride, pixel_stride; /* in elements */
} cv_image_job;

/* The source pixels that one target pixel averages. There are none outside the image. */
typedef struct {
    int first, count;
    double centre;
} cv_image_taps;

cv_image_taps cv_image_find_taps(const cv_image_axis *axis, int position);
/* To be divided by the sum over the taps. */
double cv_image_tap_weight(const cv_image_axis *axis, const cv_image_taps *taps, int tap);

/* Stores the value of a channel at `pixel`, which counts from the target's top left corner. */
void cv_image_store(const cv_image_job *job, int64_t pixel, int channel, double value);
/* The plain implementation, in double. */
void cv_image_evaluate(const cv_image_job *job);
