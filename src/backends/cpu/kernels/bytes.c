/* Kernels that move, compare and add bytes. */
#include "backends/cpu/kernels/entries.h"

enum { BYTES = sizeof(vec) };

/* Rows that follow one another without gaps are quicker as one. */
INLINE cv_integer_area joined(cv_integer_area area, int64_t source_pitch) {
    if (area.pitch == area.columns && source_pitch == area.columns)
        return (cv_integer_area){area.data, 0, 1, area.rows * area.columns};
    return area;
}

INLINE void map_rows(const uint8_t *restrict entries, const cv_block *source, cv_integer_area to) {
    int64_t pitch = source->row_stride;
    const uint8_t *from = source->data;
    to = joined(to, pitch);
    uint8_t *row = to.data;
    for (int64_t left = to.rows; left > 0; left--, from += pitch, row += to.pitch) {
        for (int64_t i = 0; i < to.columns; i += BYTES) {
            vec x = load_bytes(from + i, to.columns - i);
            store_bytes(row + i, entries ? look_up_bytes(entries, x) : x, to.columns - i);
        }
    }
}

static void gather_bytes(cv_block source, cv_integer_area to) {
    for (int64_t row = 0; row < to.rows; row++) {
        const uint8_t *from = (const uint8_t *)source.data + row * source.row_stride;
        uint8_t *line = (uint8_t *)to.data + row * to.pitch;
        for (int64_t i = 0; i < to.columns; i++)
            line[i] = from[i * source.column_stride];
    }
}

INLINE void stack_vector(const uint8_t *const *lines, int64_t at, int64_t count, const vec *fills,
                         float *to) {
    vec rows[4], words[4];
    UNROLL
    for (int i = 0; i < 4; i++)
        rows[i] = lines[i] ? load_bytes(lines[i] + at, count) : fills[i];
    interleave_bytes(rows, words);
    UNROLL
    for (int i = 0; i < 4; i++)
        if (i * LANES < count)
            store_part(to + i * LANES, words[i], part_of(count - i * LANES));
}

void KERNEL(stack_bytes)(const cv_stacking *stacking) {
    const uint8_t *lines[4];
    vec fills[4];
    UNROLL
    for (int i = 0; i < 4; i++) {
        lines[i] = stacking->lines[i];
        fills[i] = splat_word(stacking->fills[i] * 0x01010101U);
    }
    int64_t pitch = stacking->pitch;
    cv_integer_area to = joined(stacking->result, pitch);
    for (int64_t row = 0; row < to.rows; row++) {
        float *words = (float *)to.data + row * to.pitch;
        int64_t i = 0;
        for (; i + BYTES <= to.columns; i += BYTES)
            stack_vector(lines, row * pitch + i, BYTES, fills, words + i);
        if (i < to.columns)
            stack_vector(lines, row * pitch + i, to.columns - i, fills, words + i);
    }
}

void KERNEL(map_bytes)(const uint8_t *entries, const cv_block *source,
                       const cv_integer_area *result) {
    cv_block from = *source;
    if (from.column_stride != 1) {
        gather_bytes(from, *result);
        from = (cv_block){result->data, result->pitch, 1, CV_UINT8};
    }
    if (entries)
        map_rows(entries, &from, *result);
    else if (from.data != result->data)
        map_rows(NULL, &from, *result);
}

void KERNEL(widen_to_shorts)(const cv_block *source, const cv_integer_area *result) {
    cv_integer_area to = source->column_stride == 1 ? joined(*result, source->row_stride) : *result;
    for (int64_t row = 0; row < to.rows; row++)
        CONVERT_ROW(uint8_t, (const uint8_t *)source->data + row * source->row_stride,
                    source->column_stride, to.columns, (int16_t *)to.data + row * to.pitch,
                    (int16_t));
}

void KERNEL(largest_bytes)(const uint8_t *const *lines, int64_t count, int64_t pitch,
                           const cv_integer_area *result) {
    cv_integer_area to = joined(*result, pitch);
    for (int64_t row = 0; row < to.rows; row++) {
        for (int64_t i = 0; i < to.columns; i += BYTES) {
            vec largest = {0};
            for (int64_t line = 0; line < count; line++)
                largest = larger_bytes(largest,
                                       load_bytes(lines[line] + row * pitch + i, to.columns - i));
            store_bytes((uint8_t *)to.data + row * to.pitch + i, largest, to.columns - i);
        }
    }
}

INLINE void sum_columns(const uint8_t *from, int64_t pitch, int64_t rows, int vectors,
                        int64_t count, int32_t *to) {
    bits sums[4];
    memcpy(sums, to, (size_t)vectors * sizeof(bits));
    for (; rows > 0; rows--, from += pitch) {
        UNROLL
        for (int i = 0; i < vectors; i++)
            sums[i] += (bits)widen_bytes(from + i * LANES, count);
    }
    memcpy(to, sums, (size_t)vectors * sizeof(bits));
}

void KERNEL(sum_bytes)(const cv_block *source, int64_t rows, int64_t columns, int32_t *sums) {
    const uint8_t *from = source->data;
    int64_t i = 0;
    for (; i + 4 * LANES <= columns; i += 4 * LANES)
        sum_columns(from + i, source->row_stride, rows, 4, LANES, sums + i);
    for (; i + 2 * LANES <= columns; i += 2 * LANES)
        sum_columns(from + i, source->row_stride, rows, 2, LANES, sums + i);
    for (; i < columns; i += LANES)
        sum_columns(from + i, source->row_stride, rows, 1, columns - i, sums + i);
}
