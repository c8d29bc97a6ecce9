/* One row of a resized image. Source rows are averaged first, since that pass runs over adjacent
 * bytes whatever the pixel format; the pass along the row then takes a whole pixel at a time. */
#include "backends/cpu/kernels/entries.h"

typedef float quad __attribute__((vector_size(4 * sizeof(float))));

#define UNROLL_TAPS _Pragma("GCC unroll 6")

INLINE vec load_levels(const uint8_t *bytes) {
    return __builtin_convertvector((bits)widen_bytes(bytes, LANES), vec);
}

/* Every row has at least LANES bytes. The last vector overlaps the one before it. */
INLINE void average_rows(const cv_resampling *row, int row_count) {
    const uint8_t *pixels = row->pixels;
    const float *weights = row->row_weights;
    int64_t pitch = row->row_bytes, span = row->span;
    float *averages = row->averages;
    for (int64_t next = 0; next < span; next += LANES) {
        int64_t i = cv_min(next, span - LANES);
        vec sum = load_levels(pixels + i) * weights[0];
        __builtin_prefetch(pixels + row_count * pitch + i, 0, 2); /* for the next row */
        UNROLL_TAPS
        for (int tap = 1; tap < row_count; tap++)
            sum = multiply_add(load_levels(pixels + tap * pitch + i), splat(weights[tap]), sum);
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

INLINE quad load_quad(const float *from) {
    quad pixel;
    memcpy(&pixel, from, sizeof pixel);
    return pixel;
}

#define SAME_LANE(lane, unused) (lane)
#define JOIN_QUADS(a, b) __builtin_shufflevector(a, b, 0, 1, 2, 3, 4, 5, 6, 7)

/* A pixel in each quad of the vector: those of every fourth offset. */
INLINE vec load_pixels(const float *from, const int32_t *offsets) {
#if LANES == 4
    return load_quad(from + offsets[0]);
#elif LANES == 8
    return JOIN_QUADS(load_quad(from + offsets[0]), load_quad(from + offsets[4]));
#else
    return __builtin_shufflevector(
        JOIN_QUADS(load_quad(from + offsets[0]), load_quad(from + offsets[4])),
        JOIN_QUADS(load_quad(from + offsets[8]), load_quad(from + offsets[12])),
        EACH_LANE(SAME_LANE, 0));
#endif
}

/* Shuffles within each quad: a0 b0 a1 b1 or a0 a1 b0 b1, from lane `first` of both quads on. */
#define MERGED_LANE(lane, first) ((lane) / 4 * 4 + (first) + (lane) % 4 / 2 + (lane) % 2 * LANES)
#define PAIRED_LANE(lane, first) ((lane) / 4 * 4 + (first) + (lane) % 2 + (lane) % 4 / 2 * LANES)
#define SPREAD_LANE(lane, index) ((lane) / 4 * 4 + (index))
#define SHUFFLE(a, b, pattern, n) __builtin_shufflevector(a, b, EACH_LANE(pattern, n))

/* A 4x4 transpose within each quad, from pixels to their first three bytes. */
INLINE void separate_bytes(const vec pixels[4], vec bytes[3]) {
    vec low01 = SHUFFLE(pixels[0], pixels[1], MERGED_LANE, 0);
    vec low23 = SHUFFLE(pixels[2], pixels[3], MERGED_LANE, 0);
    vec high01 = SHUFFLE(pixels[0], pixels[1], MERGED_LANE, 2);
    vec high23 = SHUFFLE(pixels[2], pixels[3], MERGED_LANE, 2);
    bytes[0] = SHUFFLE(low01, low23, PAIRED_LANE, 0);
    bytes[1] = SHUFFLE(low01, low23, PAIRED_LANE, 2);
    bytes[2] = SHUFFLE(high01, high23, PAIRED_LANE, 0);
}

INLINE void store_channels(const cv_resampling *row, int64_t x, const vec bytes[3]) {
    part lanes = part_of(row->columns - x);
    UNROLL
    for (int channel = 0; channel < 3; channel++) {
        vec sum = splat(row->shift[channel]);
        UNROLL
        for (int byte = 0; byte < 3; byte++)
            sum = multiply_add(bytes[byte], splat(row->mix[channel][byte]), sum);
        store_part(row->planes + channel * row->plane_pitch + x, sum, lanes);
    }
}

INLINE void average_columns(const cv_resampling *given, int tap_count) {
    const cv_resampling row = *given; /* a copy, which the stores cannot alias */
    for (int64_t x = 0; x < row.columns; x += LANES) {
        vec pixels[4] = {0}, bytes[3];
        UNROLL_TAPS
        for (int tap = 0; tap < tap_count; tap++) {
            const float *from = row.averages + tap * row.pixel_bytes;
            vec all = load(row.weights + tap * row.weight_pitch + x);
            vec weights[] = {SHUFFLE(all, all, SPREAD_LANE, 0), SHUFFLE(all, all, SPREAD_LANE, 1),
                             SHUFFLE(all, all, SPREAD_LANE, 2), SHUFFLE(all, all, SPREAD_LANE, 3)};
            UNROLL
            for (int i = 0; i < 4; i++)
                pixels[i] =
                    multiply_add(load_pixels(from, row.offsets + x + i), weights[i], pixels[i]);
        }
        separate_bytes(pixels, bytes);
        store_channels(&row, x, bytes);
    }
}

/* Small counts of taps get loops of their own. Two is every resize without antialiasing. */
#define WITH_TAPS(function, row, count)                                                            \
    switch (count) {                                                                               \
    case 2: function(row, 2); break;                                                               \
    case 3: function(row, 3); break;                                                               \
    case 4: function(row, 4); break;                                                               \
    case 5: function(row, 5); break;                                                               \
    case 6: function(row, 6); break;                                                               \
    default: function(row, count);                                                                 \
    }

void KERNEL(resample)(const cv_resampling *row) {
    if (row->span < LANES) {
        average_short_rows(row);
    } else {
        WITH_TAPS(average_rows, row, row->row_count)
    }
    WITH_TAPS(average_columns, row, row->tap_count)
}
