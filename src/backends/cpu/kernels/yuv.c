/* A row of a video frame as RGB, four bytes to a pixel. */
#include "backends/cpu/kernels/entries.h"

INLINE void convert_pairs(const uint8_t *restrict luma, const uint8_t *restrict u,
                          const uint8_t *restrict v, int step, cv_yuv_matrix matrix, int64_t pairs,
                          uint32_t *restrict pixels) {
#pragma omp simd
    for (int64_t i = 0; i < pairs; i++) {
        pixels[2 * i] = cv_yuv_to_rgb(&matrix, luma[2 * i], u[i * step], v[i * step]);
        pixels[2 * i + 1] = cv_yuv_to_rgb(&matrix, luma[2 * i + 1], u[i * step], v[i * step]);
    }
}

void KERNEL(convert_yuv)(const uint8_t *luma, const cv_chroma *chroma, int64_t width,
                         uint32_t *pixels) {
    int64_t pairs = width / 2, last = pairs * chroma->step;
    if (chroma->step == 2)
        convert_pairs(luma, chroma->u, chroma->u + 1, 2, chroma->matrix, pairs, pixels);
    else
        convert_pairs(luma, chroma->u, chroma->v, 1, chroma->matrix, pairs, pixels);
    if (width % 2)
        pixels[width - 1] =
            cv_yuv_to_rgb(&chroma->matrix, luma[width - 1], chroma->u[last], chroma->v[last]);
}
