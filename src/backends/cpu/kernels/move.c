/* Copies that change strides or storage. */
#include "backends/cpu/kernels/entries.h"

enum { FOLLOWED_STREAMS = 32, FETCHED_AHEAD = 32, LONG_RUN = 4096 };

/* Shuffles are cheapest within quads, which are groups of four lanes, or of whole quads. */
#define QUADS (LANES / 4)
#define ZIPPED_IN_QUADS(lane, first)                                                               \
    ((lane) / 4 * 4 + (first) + (lane) % 4 / 2 + (lane) % 2 * LANES)
#define EVERY_OTHER_QUAD(lane, first) (((lane) / 4 * 2 + (first)) * 4 + (lane) % 4)

/* Transposes the 4 x 4 blocks of four vectors, each in its place. */
INLINE void transpose_in_quads(vec *four) {
    UNROLL
    for (int round = 0; round < 2; round++) {
        vec before[] = {four[0], four[1], four[2], four[3]};
        UNROLL
        for (int i = 0; i < 2; i++) {
            four[2 * i] =
                __builtin_shufflevector(before[i], before[i + 2], EACH_LANE(ZIPPED_IN_QUADS, 0));
            four[2 * i + 1] =
                __builtin_shufflevector(before[i], before[i + 2], EACH_LANE(ZIPPED_IN_QUADS, 2));
        }
    }
}

/* Transposes the quads of every fourth vector. */
INLINE void transpose_quads(vec *first) {
    UNROLL
    for (int round = 0; round < __builtin_ctz(QUADS); round++) {
        vec before[QUADS];
        UNROLL
        for (int i = 0; i < QUADS; i++)
            before[i] = first[4 * i];
        UNROLL
        for (int i = 0; i < QUADS / 2; i++) {
            vec a = before[2 * i], b = before[2 * i + 1];
            first[4 * i] = __builtin_shufflevector(a, b, EACH_LANE(EVERY_OTHER_QUAD, 0));
            first[4 * i + LANES / 2] =
                __builtin_shufflevector(a, b, EACH_LANE(EVERY_OTHER_QUAD, 1));
        }
    }
}

INLINE void transpose(vec *square) {
    UNROLL
    for (int i = 0; i < LANES; i += 4)
        transpose_in_quads(square + i);
    UNROLL
    for (int i = 0; i < 4; i++)
        transpose_quads(square + i);
}

/* Of float32, uint8 or int8. */
INLINE vec load_column(cv_type storage, const void *from, int64_t offset, int64_t count) {
    if (storage == CV_FLOAT32)
        return load_part((const float *)from + offset, part_of(count));
    int32_t sign = storage == CV_INT8 ? 128 : 0;
    bits bytes = (bits)widen_bytes((const uint8_t *)from + offset, count);
    return __builtin_convertvector((bytes ^ sign) - sign, vec);
}

INLINE void transpose_square(cv_block from, int64_t offset, cv_area to) {
    vec square[LANES];
    UNROLL
    for (int i = 0; i < LANES; i++)
        square[i] = i < to.columns ? load_column(from.storage, from.data,
                                                 offset + i * from.column_stride, to.rows)
                                   : splat(0);
    transpose(square);
    UNROLL
    for (int i = 0; i < LANES; i++)
        if (i < to.rows)
            store_part(to.data + i * to.pitch, square[i], part_of(to.columns));
}

/* The colours of an image. Returns how many rows it wrote. */
static int64_t copy_three_planes(const float *from, int64_t stride, cv_area to) {
    int64_t row = 0;
    for (; row + LANES <= to.rows; row += LANES, to.data += 3 * LANES) {
        vec a = load(from + row), b = load(from + stride + row), c = load(from + 2 * stride + row);
        store(to.data, ZIP_THREE(a, b, c, 0));
        store(to.data + LANES, ZIP_THREE(a, b, c, 1));
        store(to.data + 2 * LANES, ZIP_THREE(a, b, c, 2));
    }
    return row;
}

INLINE void fetch_rows(const float *first, int64_t pitch, bool to_write) {
    UNROLL
    for (int i = 0; i < LANES; i++)
        if (to_write)
            __builtin_prefetch(first + i * pitch + FETCHED_AHEAD, 1);
        else
            __builtin_prefetch(first + i * pitch + FETCHED_AHEAD);
}

/* The shorter side numbers streams of memory, of which the processor follows only so many. */
INLINE void transpose_squares(cv_block from, int64_t first_row, cv_area to) {
    bool fetches = from.storage == CV_FLOAT32 && cv_min(to.rows, to.columns) > FOLLOWED_STREAMS;
    for (int64_t row = first_row; row < to.rows; row += LANES) {
        for (int64_t column = 0; column < to.columns; column += LANES) {
            int64_t offset = row + column * from.column_stride;
            float *square = to.data + row * to.pitch + column;
            transpose_square(from, offset,
                             (cv_area){square, to.pitch, to.rows - row, to.columns - column});
            if (fetches && to.rows > to.columns)
                fetch_rows((const float *)from.data + offset, from.column_stride, false);
            else if (fetches)
                fetch_rows(square, to.pitch, true);
        }
    }
}

static void copy_transposed(const float *from, int64_t stride, cv_area to) {
    int64_t done = to.columns == 3 && to.pitch == 3 ? copy_three_planes(from, stride, to) : 0;
    transpose_squares((cv_block){from, 1, stride, CV_FLOAT32}, done, to);
}

static __attribute__((noinline)) void widen_transposed(cv_block from, cv_area to) {
    if (from.storage == CV_FLOAT32)
        __builtin_unreachable();
    transpose_squares(from, 0, to);
}

static void copy_floats(cv_block source, cv_area to) {
    if (to.pitch == to.columns && is_gapless(&source, to.columns))
        to = (cv_area){to.data, 0, 1, to.rows * to.columns};
    int64_t whole = to.columns / LANES * LANES;
    part tail = part_of(to.columns - whole);
    for (int64_t row = 0; row < to.rows; row++) {
        const float *from = (const float *)source.data + row * source.row_stride;
        float *line = to.data + row * to.pitch;
        if (source.column_stride == 1 && to.columns >= LONG_RUN) {
            /* The C library's string moves overwrite cache lines without reading them first. */
            memmove(line, from, (size_t)to.columns * sizeof(float));
        } else if (source.column_stride == 1) {
            for (int64_t i = 0; i < whole; i += LANES)
                store(line + i, load(from + i));
            if (whole < to.columns)
                store_part(line + whole, load_part(from + whole, tail), tail);
        } else if (source.column_stride == 0) {
            vec x = splat(*from);
            for (int64_t i = 0; i < whole; i += LANES)
                store(line + i, x);
            if (whole < to.columns)
                store_part(line + whole, x, tail);
        } else {
#pragma GCC unroll 4
            for (int64_t i = 0; i < to.columns; i++)
                line[i] = from[i * source.column_stride];
        }
    }
}

INLINE void copy_few_columns(cv_block source, cv_area to, int columns) {
    const float *from = source.data;
    for (int64_t row = 0; row < to.rows; row++, from += source.row_stride, to.data += to.pitch) {
        UNROLL
        for (int column = 0; column < columns; column++)
            to.data[column] = from[column * source.column_stride];
    }
}

void KERNEL(copy)(const cv_block *source, const cv_area *result) {
    bool strided = source->column_stride != 0 && source->column_stride != 1;
    bool transposes = strided && source->row_stride == 1 && result->rows > 1;
    if (transposes && (source->storage == CV_UINT8 || source->storage == CV_INT8))
        widen_transposed(*source, *result);
    else if (source->storage != CV_FLOAT32)
        KERNEL(widen)(source, result);
    else if (transposes)
        copy_transposed(source->data, source->column_stride, *result);
    else if (result->columns == 1)
        copy_few_columns(*source, *result, 1);
    else if (strided && result->columns == 3)
        copy_few_columns(*source, *result, 3);
    else
        copy_floats(*source, *result);
}

/* Each vector of the result chooses among permutations of the row's `vectors`. */
INLINE void pick_by_permuting(cv_block source, int64_t source_columns, int vectors,
                              const int64_t *picks, cv_area to) {
    for (int64_t first = 0; first < to.columns; first += LANES) {
        bits columns;
        for (int i = 0; i < LANES; i++)
            columns[i] = (int32_t)picks[first + i];
        vec lanes = (vec)(columns & (LANES - 1));
        part tail = part_of(source_columns - (vectors - 1) * LANES),
             written = part_of(to.columns - first);
        for (int64_t row = 0; row < to.rows; row++) {
            const float *from = (const float *)source.data + row * source.row_stride;
            vec x = permute(load_part(from + (vectors - 1) * LANES, tail), lanes);
            UNROLL
            for (int i = vectors - 2; i >= 0; i--)
                x = choose(columns < (i + 1) * LANES, permute(load(from + i * LANES), lanes), x);
            store_part(to.data + row * to.pitch + first, x, written);
        }
    }
}

/* Once a vector's worth of rows is transposed, each column is one vector. The next rows are
 * fetched meanwhile. */
static void pick_by_transposing(const cv_block *source, int64_t source_columns,
                                const int64_t *picks, const cv_area *result) {
    vec columns[CV_MAX_PICKED_FROM];
    cv_area to = *result;
    int64_t stride = source->row_stride;
    for (int64_t next = 0; next < to.rows; next += LANES) {
        int64_t row = cv_min(next, to.rows - LANES);
        const float *from = (const float *)source->data + row * stride;
        for (int64_t first = 0; first < source_columns; first += LANES) {
            vec square[LANES];
            UNROLL
            for (int i = 0; i < LANES; i++)
                square[i] = load_part(from + i * stride + first, part_of(source_columns - first));
            transpose(square);
            UNROLL
            for (int i = 0; i < LANES; i++) {
                columns[first + i] = square[i];
                __builtin_prefetch(from + LANES * stride + (first + i) * LANES);
            }
        }
        for (int64_t first = 0; first < to.columns; first += LANES) {
            vec square[LANES];
            UNROLL
            for (int i = 0; i < LANES; i++) {
                square[i] = columns[picks[first + i]];
                __builtin_prefetch(to.data + (row + LANES) * to.pitch + (first + i) * LANES, 1);
            }
            transpose(square);
            UNROLL
            for (int i = 0; i < LANES; i++)
                store_part(to.data + (row + i) * to.pitch + first, square[i],
                           part_of(to.columns - first));
        }
    }
}

void KERNEL(pick_columns)(const cv_block *source, int64_t source_columns, const int64_t *picks,
                          const cv_area *result) {
    int64_t needed = cv_ceil_div(source_columns, LANES);
    UNROLL
    for (int vectors = 1; vectors <= CV_PERMUTED_VECTORS; vectors++)
        if (needed == vectors)
            pick_by_permuting(*source, source_columns, vectors, picks, *result);
    if (needed > CV_PERMUTED_VECTORS)
        pick_by_transposing(source, source_columns, picks, result);
}

static void interleave_byte_rows(cv_block even, cv_block odd, cv_area to) {
    for (int64_t row = 0; row < to.rows; row++) {
        const uint8_t *a = (const uint8_t *)even.data + row * even.row_stride;
        const uint8_t *b = (const uint8_t *)odd.data + row * odd.row_stride;
        uint8_t *line = (uint8_t *)to.data + row * to.pitch;
        for (int64_t i = 0; i < to.columns / 2; i += 2 * LANES) {
            int64_t left = to.columns / 2 - i;
            bits pairs = (bits)load_as_shorts(a + i, left) | (bits)load_as_shorts(b + i, left) << 8;
            store_bytes(line + 2 * i, (vec)pairs, 2 * left);
        }
    }
}

void KERNEL(interleave)(const cv_block *even, const cv_block *odd, const cv_area *result) {
    cv_area to = *result;
    if (even->storage != CV_FLOAT32) {
        interleave_byte_rows(*even, *odd, to);
        return;
    }
    for (int64_t row = 0; row < to.rows; row++) {
        const float *a = (const float *)even->data + row * even->row_stride;
        const float *b = (const float *)odd->data + row * odd->row_stride;
        float *line = to.data + row * to.pitch;
        for (int64_t left = to.columns; left > 0; left -= 2 * LANES) {
            vec zipped[2];
            zip(load_part(a, part_of(left / 2)), load_part(b, part_of(left / 2)), zipped);
            store_part(line, zipped[0], part_of(left));
            if (left > LANES)
                store_part(line + LANES, zipped[1], part_of(left - LANES));
            a += LANES, b += LANES, line += 2 * LANES;
        }
    }
}

#ifdef HAS_BF16
#define PADDED_LANE(lane, n) ((lane) % 4 < 3 ? (lane) / 4 * 3 + (lane) % 4 : LANES)

/* Pixels of three colours, eight at a time. Returns how many it wrote. */
static int64_t narrow_triples(const float *from, cv_area to) {
    int64_t row = 0;
    for (; row + LANES / 2 <= to.rows; row += LANES / 2) {
        vec halves[2];
        UNROLL
        for (int i = 0; i < 2; i++, from += LANES / 4 * 3)
            halves[i] = __builtin_shufflevector(load_part(from, part_of(LANES / 4 * 3)), splat(0),
                                                EACH_LANE(PADDED_LANE, 0));
        store(to.data + 2 * row, narrow_to_pairs(halves[0], halves[1]));
    }
    return row;
}

void KERNEL(narrow)(const cv_block *source, int64_t columns, const cv_area *result) {
    cv_area to = *result;
    bool gapless = source->row_stride == columns && to.pitch == to.columns;
    int64_t done = gapless && columns == 3 ? narrow_triples(source->data, to) : 0;
    if (gapless && columns % 2 == 0) {
        columns *= to.rows;
        to.rows = 1;
    }
    int64_t whole = columns / (2 * LANES) * (2 * LANES), rest = columns - whole;
    part first = part_of(rest), second = part_of(cv_max(0, rest - LANES));
    for (int64_t row = done; row < to.rows; row++) {
        const float *from = (const float *)source->data + row * source->row_stride;
        float *line = to.data + row * to.pitch;
        for (int64_t i = 0; i < whole; i += 2 * LANES, from += 2 * LANES, line += LANES)
            store(line, narrow_to_pairs(load(from), load(from + LANES)));
        if (rest)
            store_part(line,
                       narrow_to_pairs(load_part(from, first), load_part(from + LANES, second)),
                       part_of((rest + 1) / 2));
    }
}
#endif
