/* Tiles 0 to 3 hold a square of sums, 4 and 5 two sets of rows, and 6 and 7 two vectors of the
 * panel's columns. */
#include "backends/cpu/amx/amx.h"

#if defined(__x86_64__) && defined(__linux__)
#ifndef CV_TILE_HEADER
#define CV_TILE_HEADER "backends/cpu/amx/instructions.h"
#endif
#include CV_TILE_HEADER
#include "base/numbers.h"

enum { SIDE = CV_TILE_SIDE, CACHE_LINE = 64, MAX_FETCHED_LINES = 16 };

#define INLINE static inline __attribute__((always_inline))

enum { HIGH, MIDDLE = SIDE * SIDE, LOW = 2 * MIDDLE }; /* where a term's tile lies in its step */

/* Where one factor's two tiles lie, in words. */
typedef struct {
    const float *data;
    int64_t pitch, second, step;
} factor;

typedef struct {
    factor rows, columns;
    const float *start; /* what the sums start from; may be NULL */
    float *sums;
    int64_t start_pitch, pitch, steps;
    const char *fetched;
    int64_t fetched_lines; /* for each product of tiles */
} square;

#define START(tile, row, column)                                                                   \
    do {                                                                                           \
        if (at->start)                                                                             \
            LOAD_TILE(tile, at->start + (row)*at->start_pitch + (column), 4 * at->start_pitch);    \
        else                                                                                       \
            CLEAR_TILE(tile);                                                                      \
    } while (0)

#define MULTIPLY(sums, a, b)                                                                       \
    do {                                                                                           \
        if (word == CV_BYTE_WORD)                                                                  \
            MULTIPLY_BYTE_TILES(sums, a, b);                                                       \
        else                                                                                       \
            MULTIPLY_BF16_TILES(sums, a, b);                                                       \
    } while (0)

/* A factor that is NULL is in its tiles already. */
INLINE void multiply_tiles(square *at, cv_word word, const float *a, const float *b, bool tall,
                           bool wide) {
    if (a)
        LOAD_TILE(4, a, 4 * at->rows.pitch);
    if (b)
        LOAD_TILE(6, b, 4 * at->columns.pitch);
    MULTIPLY(0, 4, 6);
    if (wide && b)
        LOAD_TILE(7, b + at->columns.second, 4 * at->columns.pitch);
    if (wide)
        MULTIPLY(1, 4, 7);
    if (tall && a)
        LOAD_TILE(5, a + at->rows.second, 4 * at->rows.pitch);
    if (tall)
        MULTIPLY(2, 5, 6);
    if (tall && wide)
        MULTIPLY(3, 5, 7);
    for (int64_t i = 0; i < at->fetched_lines; i++, at->fetched += CACHE_LINE)
        __builtin_prefetch(at->fetched, 0, 2);
}

/* Of the nine products of terms, three lie below float32's last bit and are left out. */
INLINE void multiply_terms(square *at, const float *a, const float *b, bool tall, bool wide) {
    multiply_tiles(at, CV_BF16_WORD, a + LOW, b + HIGH, tall, wide);
    multiply_tiles(at, CV_BF16_WORD, a + MIDDLE, NULL, tall, wide);
    multiply_tiles(at, CV_BF16_WORD, NULL, b + MIDDLE, tall, wide);
    multiply_tiles(at, CV_BF16_WORD, a + HIGH, NULL, tall, wide);
    multiply_tiles(at, CV_BF16_WORD, NULL, b + LOW, tall, wide);
    multiply_tiles(at, CV_BF16_WORD, NULL, b + HIGH, tall, wide);
}

INLINE void multiply_square(square *at, cv_word word, bool tall, bool wide) {
    int64_t sum_bytes = 4 * at->pitch;
    START(0, 0, 0);
    if (wide)
        START(1, 0, SIDE);
    if (tall)
        START(2, SIDE, 0);
    if (tall && wide)
        START(3, SIDE, SIDE);
    const float *a = at->rows.data, *b = at->columns.data;
    for (int64_t i = 0; i < at->steps; i++, a += at->rows.step, b += at->columns.step) {
        if (word == CV_FLOAT_WORD)
            multiply_terms(at, a, b, tall, wide);
        else
            multiply_tiles(at, word, a, b, tall, wide);
    }
    STORE_TILE(0, at->sums, sum_bytes);
    if (wide)
        STORE_TILE(1, at->sums + SIDE, sum_bytes);
    if (tall)
        STORE_TILE(2, at->sums + SIDE * at->pitch, sum_bytes);
    if (tall && wide)
        STORE_TILE(3, at->sums + SIDE * at->pitch + SIDE, sum_bytes);
}

INLINE square describe_square(const cv_product *product, cv_word word, int64_t width) {
    square at = {
        .rows = {.pitch = product->a_pitch, .second = SIDE * product->a_pitch, .step = SIDE},
        .columns = {.pitch = width, .second = SIDE, .step = SIDE * width},
        .start_pitch = product->finish.residual ? product->result.pitch : 0,
        .pitch = product->result.pitch,
        .steps = product->run_length / SIDE,
        .fetched = product->upcoming.data};
    int64_t products =
        cv_ceil_div(product->result.rows, 2 * SIDE) * cv_ceil_div(width, 2 * SIDE) * at.steps;
    if (word == CV_FLOAT_WORD) {
        at.rows = (factor){NULL, SIDE, at.rows.second, CV_BF16X6_STEP};
        at.columns = (factor){NULL, SIDE, CV_BF16X6_STEP, CV_BF16X6_WORDS * width};
        at.steps /= 3;
        products *= 2;
    }
    at.fetched_lines =
        cv_min(cv_ceil_div(product->upcoming.bytes, products * CACHE_LINE), MAX_FETCHED_LINES);
    return at;
}

INLINE void multiply_squares(const cv_product *product, cv_word word) {
    const cv_area *to = &product->result;
    const float *start = product->finish.residual ? product->finish.residual : product->finish.bias;
    int64_t width = cv_round_up(to->columns, SIDE);
    square at = describe_square(product, word, width);
    for (int64_t row = 0; row < to->rows; row += 2 * SIDE) {
        for (int64_t column = 0; column < width; column += 2 * SIDE) {
            at.rows.data = product->a + row / SIDE * at.rows.second;
            at.columns.data = product->panel + column / SIDE * at.columns.second;
            at.start = start ? start + row * at.start_pitch + column : NULL;
            at.sums = to->data + row * at.pitch + column;
            bool tall = row + SIDE < to->rows, wide = column + SIDE < width;
            if (tall && wide)
                multiply_square(&at, word, true, true);
            else
                multiply_square(&at, word, tall, wide);
        }
    }
}

static void multiply(const cv_product *product) {
    if (product->word == CV_BYTE_WORD)
        multiply_squares(product, CV_BYTE_WORD);
    else if (product->word == CV_BF16_WORD)
        multiply_squares(product, CV_BF16_WORD);
    else
        multiply_squares(product, CV_FLOAT_WORD);
}

const cv_amx *cv_find_amx(void) {
    static const cv_amx amx = {configure_tiles, release_tiles, multiply};
    return has_tiles() ? &amx : NULL;
}
#else
const cv_amx *cv_find_amx(void) {
    return NULL;
}
#endif
