/* One row of a resized image. Source rows are averaged first, since that pass runs over adjacent
 * bytes whatever the pixel format; the pass along the row then takes a whole pixel at a time. */
#include "backends/cpu/kernels/entries.h"

typedef float quad __attribute__((vector_size(4 * sizeof(float))));

#define BYTE_AT(lane, bytes) (bytes)[lane]

INLINE vec load_bytes(const uint8_t *bytes) {
    return __builtin_convertvector(((bits){EACH_LANE(BYTE_AT, bytes)}), vec);
}

/* Every row has at least LANES bytes. The last vector overlaps the one before it. */
INLINE void average_rows(const cv_resampling *row, int row_count) {
    const uint8_t *pixels = row->pixels;
    const float *weights = row->row_weights;
    int64_t pitch = row->row_bytes, span = row->span;
    float *averages = row->averages;
    for (int64_t next = 0; next < span; next += LANES) {
        int64_t i = cv_min(next, span - LANES);
        vec sum = load_bytes(pixels + i) * weights[0];
        for (int tap = 1; tap < row_count; tap++)
            sum = multiply_add(load_bytes(pixels + tap * pitch + i), splat(weights[tap]), sum);
        store(averages + i, sum);
    }
}

static void average_short_rows(const cv_resampling *row) {
    for (int64_t i = 0; i < row->span; i++) {
        float sum = 0;
        for (int tap = 0; tap < row->row_count; tap++)
            sum += (float)row->pixels[tap * row->row_bytes + i] * row->row_weights[tap];
        row->averages[i] = sum;
    }
}

/* From four pixels to their first three bytes. */
INLINE void separate_bytes(const quad pixels[4], quad bytes[3]) {
    quad low01 = __builtin_shufflevector(pixels[0], pixels[1], 0, 4, 1, 5);
    quad low23 = __builtin_shufflevector(pixels[2], pixels[3], 0, 4, 1, 5);
    quad high01 = __builtin_shufflevector(pixels[0], pixels[1], 2, 6, 3, 7);
    quad high23 = __builtin_shufflevector(pixels[2], pixels[3], 2, 6, 3, 7);
    bytes[0] = __builtin_shufflevector(low01, low23, 0, 1, 4, 5);
    bytes[1] = __builtin_shufflevector(low01, low23, 2, 3, 6, 7);
    bytes[2] = __builtin_shufflevector(high01, high23, 0, 1, 4, 5);
}

INLINE void average_columns(const cv_resampling *given, int tap_count) {
    const cv_resampling row = *given; /* a copy, which the stores cannot alias */
    for (int64_t x = 0; x < row.columns; x += 4) {
        quad pixels[4] = {{0}}, bytes[3];
        for (int tap = 0; tap < tap_count; tap++) {
            UNROLL
            for (int i = 0; i < 4; i++) {
                quad source;
                memcpy(&source, row.averages + row.offsets[x + i] + tap * row.pixel_bytes,
                       sizeof source);
                pixels[i] += source * row.weights[(x + i) * tap_count + tap];
            }
        }
        separate_bytes(pixels, bytes);
        UNROLL
        for (int byte = 0; byte < 3; byte++)
            memcpy(row.planes + byte * row.plane_pitch + x, &bytes[byte], sizeof(quad));
    }
}

static void mix_channels(const cv_resampling *given) {
    const cv_resampling row = *given;
    for (int64_t x = 0; x < row.columns; x += LANES) {
        vec bytes[3];
        UNROLL
        for (int byte = 0; byte < 3; byte++)
            bytes[byte] = load(row.planes + byte * row.plane_pitch + x);
        UNROLL
        for (int channel = 0; channel < 3; channel++) {
            vec sum = splat(row.shift[channel]);
            UNROLL
            for (int byte = 0; byte < 3; byte++)
                sum = multiply_add(bytes[byte], splat(row.mix[channel][byte]), sum);
            store(row.planes + channel * row.plane_pitch + x, sum);
        }
    }
}

/* Two taps is every resize without antialiasing, and every enlargement. */
void KERNEL(resample)(const cv_resampling *row) {
    if (row->span < LANES)
        average_short_rows(row);
    else if (row->row_count == 2)
        average_rows(row, 2);
    else
        average_rows(row, row->row_count);
    if (row->tap_count == 2)
        average_columns(row, 2);
    else
        average_columns(row, row->tap_count);
    mix_channels(row);
}
