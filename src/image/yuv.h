/* Video's Y, U and V as 8-bit RGB. The arithmetic is in integers, so every device agrees. */
#pragma once

#include <stdint.h>

enum { CV_YUV_FRACTION_BITS = 16 };

/* In fixed point. The GPU's kernels/preprocess.cuh mirrors this and the next. */
typedef struct {
    int32_t y_gain, offset; /* the offset takes away black, and rounds */
    int32_t v_red, u_green, v_green, u_blue;
} cv_yuv_matrix;

/* U and V have a sample for each 2x2 pixels. */
typedef struct {
    const uint8_t *u, *v;
    int64_t row_bytes;
    int step; /* from one sample to the next: 1 or 2 bytes; 0 if the image is not YUV */
    cv_yuv_matrix matrix;
} cv_chroma;

static inline uint32_t cv_yuv_level(int32_t fixed) {
    int32_t level = fixed >> CV_YUV_FRACTION_BITS;
    level = level < 0 ? 0 : level;
    return (uint32_t)(level > UINT8_MAX ? UINT8_MAX : level);
}

/* Red is the lowest byte. */
static inline uint32_t cv_yuv_to_rgb(const cv_yuv_matrix *matrix, int32_t y, int32_t u, int32_t v) {
    int32_t grey = y * matrix->y_gain + matrix->offset, blue = u - 128, red = v - 128;
    return cv_yuv_level(grey + red * matrix->v_red) |
           cv_yuv_level(grey + blue * matrix->u_green + red * matrix->v_green) << 8 |
           cv_yuv_level(grey + blue * matrix->u_blue) << 16;
}
