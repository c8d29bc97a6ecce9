/* Kernels that move, compare and add bytes. */
#include "backends/cpu/kernels/entries.h"

enum {
    BYTES = sizeof(vec),
    SIDE = sizeof(sixteen_bytes),
    COLOURS = 3,
    MIN_TRANSPOSED = 4,
    MIN_MAPPED_COLUMNS = 5
};

/* Rows that follow one another without gaps are quicker as one. */
INLINE cv_integer_area joined(cv_integer_area area, int64_t source_pitch) {
    if (area.pitch == area.columns && source_pitch == area.columns)
        return (cv_integer_area){area.data, 0, 1, area.rows * area.columns};
    return area;
}

typedef vec (*byte_map)(const vec *table, vec x);

INLINE vec unchanged(const vec *table, vec x) {
    return (void)table, x;
}

INLINE void map_rows(byte_map map, const uint8_t *entries, cv_block source, cv_integer_area to) {
    vec table[CV_TABLE_SIZE / BYTES];
    UNROLL
    for (int i = 0; entries && i < CV_COUNT(table); i++)
        table[i] = load_bytes(entries + i * BYTES, BYTES);
    to = joined(to, source.row_stride);
    const uint8_t *from = source.data;
    uint8_t *row = to.data;
    int64_t whole = to.columns / BYTES * BYTES, rest = to.columns - whole;
    for (int64_t left = to.rows; left > 0; left--, from += source.row_stride, row += to.pitch) {
        for (int64_t i = 0; i < whole; i += BYTES)
            store_bytes(row + i, map(table, load_bytes(from + i, BYTES)), BYTES);
        if (rest)
            store_bytes(row + whole, map(table, load_bytes(from + whole, rest)), rest);
    }
}

/* Zipping the two halves of the rows four times transposes them. */
INLINE void transpose_square(const uint8_t *from, int64_t stride, uint8_t *to, int64_t pitch) {
    sixteen_bytes rows[SIDE], zipped[SIDE];
    UNROLL
    for (int i = 0; i < SIDE; i++)
        memcpy(&rows[i], from + i * stride, SIDE);
    UNROLL
    for (int round = 0; round < __builtin_ctz(SIDE); round++) {
        UNROLL
        for (int i = 0; i < SIDE; i++)
            zipped[i] = zip_bytes(rows[i / 2], rows[i / 2 + SIDE / 2], i % 2);
        UNROLL
        for (int i = 0; i < SIDE; i++)
            rows[i] = zipped[i];
    }
    UNROLL
    for (int i = 0; i < SIDE; i++)
        memcpy(to + i * pitch, &rows[i], SIDE);
}

/* The last squares overlap the ones before them. */
static void transpose_squares(cv_block source, cv_integer_area to) {
    for (int64_t y = 0; y < to.rows; y += SIDE) {
        for (int64_t x = 0; x < to.columns; x += SIDE) {
            int64_t row = cv_min(y, to.rows - SIDE), column = cv_min(x, to.columns - SIDE);
            transpose_square((const uint8_t *)source.data + row + column * source.column_stride,
                             source.column_stride, (uint8_t *)to.data + row * to.pitch + column,
                             to.pitch);
        }
    }
}

/* Between an image's pixels and its planes. */
INLINE void join_colours(const uint8_t *from, int64_t stride, int64_t count, uint8_t *to) {
    VECTORIZE
    for (int64_t i = 0; i < count; i++) {
        UNROLL
        for (int colour = 0; colour < COLOURS; colour++)
            to[i * COLOURS + colour] = from[colour * stride + i];
    }
}

INLINE void split_colours(const uint8_t *from, int64_t count, uint8_t *to, int64_t pitch) {
    VECTORIZE
    for (int64_t i = 0; i < count; i++) {
        UNROLL
        for (int colour = 0; colour < COLOURS; colour++)
            to[colour * pitch + i] = from[i * COLOURS + colour];
    }
}

/* By way of floats, whose transpose takes any size. */
static void transpose_narrow(cv_block source, cv_integer_area to) {
    vec floats[LANES][4];
    for (int64_t row = 0; row < to.rows; row += LANES) {
        for (int64_t column = 0; column < to.columns; column += BYTES) {
            cv_area square = {(float *)floats, BYTES, cv_min(LANES, to.rows - row),
                              cv_min(BYTES, to.columns - column)};
            cv_block from = block_from(source, row, column);
            KERNEL(copy)(&from, &square);
            for (int64_t i = 0; i < square.rows; i++)
                store_bytes((uint8_t *)to.data + (row + i) * to.pitch + column,
                            round_to_bytes(floats[i], 0), square.columns);
        }
    }
}

static void copy_strided(cv_block source, cv_integer_area to) {
    for (int64_t row = 0; row < to.rows; row++) {
        const uint8_t *from = (const uint8_t *)source.data + row * source.row_stride;
        uint8_t *line = (uint8_t *)to.data + row * to.pitch;
        for (int64_t i = 0; source.column_stride == 0 && i < to.columns; i += BYTES)
            store_bytes(line + i, splat_byte(*from), to.columns - i);
        for (int64_t i = 0; source.column_stride != 0 && i < to.columns; i++)
            line[i] = from[i * source.column_stride];
    }
}

static void gather_bytes(cv_block source, cv_integer_area to) {
    source.storage = CV_UINT8;
    int64_t side = source.row_stride == 1 ? cv_min(to.rows, to.columns) : 0;
    if (side >= SIDE)
        transpose_squares(source, to);
    else if (side >= MIN_TRANSPOSED)
        transpose_narrow(source, to);
    else if (side > 0 && to.columns == COLOURS && to.pitch == COLOURS)
        join_colours(source.data, source.column_stride, to.rows, to.data);
    else if (side > 0 && to.rows == COLOURS && source.column_stride == COLOURS)
        split_colours(source.data, to.columns, to.data, to.pitch);
    else
        copy_strided(source, to);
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
        fills[i] = splat_byte(stacking->fills[i]);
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

static void look_up_one_by_one(const uint8_t *entries, cv_block source, cv_integer_area to) {
    for (int64_t row = 0; row < to.rows; row++)
        for (int64_t i = 0; i < to.columns; i++)
            ((uint8_t *)to.data)[row * to.pitch + i] =
                entries[((const uint8_t *)source.data)[row * source.row_stride + i]];
}

void KERNEL(map_bytes)(const uint8_t *entries, const cv_block *source,
                       const cv_integer_area *result) {
    cv_block from = *source;
    if (from.column_stride != 1) {
        gather_bytes(from, *result);
        from = (cv_block){result->data, result->pitch, 1, CV_UINT8};
    }
    if (entries && joined(*result, from.row_stride).columns < MIN_MAPPED_COLUMNS) {
        look_up_one_by_one(entries, from, *result);
        return;
    }
#ifdef HAS_QUICK_LOOK_UP
    if (entries && HAS_QUICK_LOOK_UP) {
        map_rows(look_up_bytes_quickly, entries, from, *result);
        return;
    }
#endif
    if (entries)
        map_rows(look_up_bytes, entries, from, *result);
    else if (from.data != result->data)
        map_rows(unchanged, NULL, from, *result);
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
