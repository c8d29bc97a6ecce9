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

typedef struct {
    const float *a, *panel, *bias;
    float *sums;
    int64_t a_pitch, width, pitch, depth;
    const char *fetched;
    int64_t fetched_lines; /* for each step */
} square;

#define START(tile, column)                                                                        \
    do {                                                                                           \
        if (at->bias)                                                                              \
            LOAD_TILE(tile, at->bias + (column), INT64_C(0));                                      \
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

INLINE void multiply_square(square *at, cv_word word, bool tall, bool wide) {
    int64_t a_bytes = 4 * at->a_pitch, line_bytes = 4 * at->width, sum_bytes = 4 * at->pitch;
    START(0, 0);
    if (wide)
        START(1, SIDE);
    if (tall)
        START(2, 0);
    if (tall && wide)
        START(3, SIDE);
    const float *lines = at->panel;
    for (int64_t k = 0; k < at->depth; k += SIDE, lines += SIDE * at->width) {
        LOAD_TILE(4, at->a + k, a_bytes);
        LOAD_TILE(6, lines, line_bytes);
        MULTIPLY(0, 4, 6);
        if (wide) {
            LOAD_TILE(7, lines + SIDE, line_bytes);
            MULTIPLY(1, 4, 7);
        }
        if (tall) {
            LOAD_TILE(5, at->a + SIDE * at->a_pitch + k, a_bytes);
            MULTIPLY(2, 5, 6);
        }
        if (tall && wide)
            MULTIPLY(3, 5, 7);
        for (int64_t i = 0; i < at->fetched_lines; i++, at->fetched += CACHE_LINE)
            __builtin_prefetch(at->fetched, 0, 2);
    }
    STORE_TILE(0, at->sums, sum_bytes);
    if (wide)
        STORE_TILE(1, at->sums + SIDE, sum_bytes);
    if (tall)
        STORE_TILE(2, at->sums + SIDE * at->pitch, sum_bytes);
    if (tall && wide)
        STORE_TILE(3, at->sums + SIDE * at->pitch + SIDE, sum_bytes);
}

INLINE void multiply_squares(const cv_product *product, cv_word word) {
    const cv_area *to = &product->result;
    square at = {.a_pitch = product->a_pitch,
                 .width = cv_round_up(to->columns, SIDE),
                 .pitch = to->pitch,
                 .depth = product->run_length,
                 .fetched = product->upcoming.data};
    int64_t steps =
        cv_ceil_div(to->rows, 2 * SIDE) * cv_ceil_div(at.width, 2 * SIDE) * at.depth / SIDE;
    at.fetched_lines =
        cv_min(cv_ceil_div(product->upcoming.bytes, steps * CACHE_LINE), MAX_FETCHED_LINES);
    for (int64_t row = 0; row < to->rows; row += 2 * SIDE) {
        for (int64_t column = 0; column < at.width; column += 2 * SIDE) {
            at.a = product->a + row * at.a_pitch;
            at.panel = product->panel + column;
            at.bias = product->finish.bias ? product->finish.bias + column : NULL;
            at.sums = to->data + row * at.pitch + column;
            bool tall = row + SIDE < to->rows, wide = column + SIDE < at.width;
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
    else
        multiply_squares(product, CV_BF16_WORD);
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
