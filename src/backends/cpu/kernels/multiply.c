/* The matrix product. A tile of sums stays in registers, and each step adds one broadcast word of
 * each row times one line of the panel. */
#include "backends/cpu/kernels/entries.h"

enum {
    MAX_ROWS = 10,
    CACHE_LINE = 64,
    MAX_DOT_COLUMNS = 3,
    MIN_DOT_LENGTH = 4,
    MIN_TWIN_LENGTH = 4,
    MAX_DOT_LENGTH = 2048
};

static const int tile_rows[] = TILE_ROWS;

/* What one step takes of a row: a word, or two floats. The last is for panels that fill half a
 * vector, whose columns then have a lane for each of the two. */
typedef enum {
    FLOATS = CV_FLOAT_WORD,
    PAIRS = CV_BF16_WORD,
    SHORTS = CV_SHORT_WORD,
    BYTES = CV_BYTE_WORD,
    DOT_SHORTS,
    TWINS
} step_kind;

typedef struct {
    int rows, vectors;
    step_kind step;
} tile_shape;

typedef struct {
    int64_t row;
    uintptr_t prefetch, prefetch_step;
} progress;

INLINE cv_word word_of(step_kind step) {
    return step == DOT_SHORTS ? CV_SHORT_WORD : step == TWINS ? CV_FLOAT_WORD : (cv_word)step;
}

INLINE vec add_step(step_kind step, vec a, vec weights, vec sums) {
#ifdef HAS_SHORT_DOT
    if (step == DOT_SHORTS)
        return dot_shorts(a, weights, sums);
#endif
    return add_products(word_of(step), a, weights, sums);
}

INLINE vec broadcast(const float *from) {
    uint32_t word;
    memcpy(&word, from, sizeof word);
    return splat_word(word);
}

INLINE const float *row_start(const cv_product *product, int64_t row) {
    return product->a + (product->row_offsets ? product->row_offsets[row] : row * product->a_pitch);
}

INLINE void accumulate(const cv_product *product, const float *const *rows, progress *at,
                       tile_shape shape, vec *sums) {
    const float *line = product->panel;
    uintptr_t prefetch = at->prefetch, prefetch_step = at->prefetch_step;
    for (int64_t run = 0; run < product->run_count; run++) {
        int64_t k = product->run_offsets[run], end = k + product->run_length;
        do {
            vec weights[PANEL_VECTORS];
            UNROLL
            for (int j = 0; j < shape.vectors; j++, line += LANES)
                weights[j] = load_once(line);
            if (shape.vectors > 1) { /* the narrowest tiles have no load to spare */
                __builtin_prefetch((const void *)prefetch, 0, 2);
                prefetch += prefetch_step;
            }
            UNROLL
            for (int i = 0; i < shape.rows; i++) {
                vec word = broadcast(rows[i] + k), *row = sums + i * shape.vectors;
                UNROLL
                for (int j = 0; j < shape.vectors; j++)
                    row[j] = add_step(shape.step, word, weights[j], row[j]);
            }
        } while (++k < end);
    }
    at->prefetch = prefetch;
}

INLINE vec zip_halves(vec a, vec b) {
    vec zipped[2];
    zip(a, b, zipped);
    return zipped[0];
}

/* `count` is 2, or 1 at the end of a run, where the second of the twins is zero. */
INLINE void add_twins(const float *const *rows, int64_t k, const float *line, int count,
                      tile_shape shape, vec *sums) {
    typedef uint64_t twins __attribute__((vector_size(sizeof(vec))));
    vec weights = zip_halves(load(line), count == 2 ? load(line + LANES) : splat(0));
    UNROLL
    for (int i = 0; i < shape.rows; i++) {
        uint64_t both = 0;
        memcpy(&both, rows[i] + k, (size_t)count * sizeof(float));
        sums[i] = multiply_add((vec)((twins){0} + both), weights, sums[i]);
    }
}

INLINE void accumulate_twins(const cv_product *product, const float *const *rows, tile_shape shape,
                             vec *sums) {
    UNROLL
    for (int i = 0; i < shape.rows; i++)
        sums[i] = zip_halves(sums[i], splat(0));
    const float *line = product->panel;
    for (int64_t run = 0; run < product->run_count; run++) {
        int64_t k = product->run_offsets[run], end = k + product->run_length;
        for (; k + 1 < end; k += 2, line += 2 * LANES)
            add_twins(rows, k, line, 2, shape, sums);
        for (; k < end; k++, line += LANES)
            add_twins(rows, k, line, 1, shape, sums);
    }
    UNROLL
    for (int i = 0; i < shape.rows; i++) {
        vec both = sums[i] + SWAP_LANES(sums[i], 1);
        sums[i] = __builtin_shufflevector(both, both, EACH_LANE(EVEN_LANE, LANES));
    }
}

/* Stores to lines that another core holds would otherwise wait for them one at a time. */
INLINE void fetch_tile(const float *row, int64_t pitch, tile_shape shape, bool to_write) {
    UNROLL
    for (int i = 0; i < shape.rows; i++) {
        UNROLL
        for (int j = 0; j < shape.vectors * LANES; j += CACHE_LINE / sizeof(float))
            if (to_write)
                __builtin_prefetch(row + j, 1);
            else
                __builtin_prefetch(row + j);
        ADVANCE(row, pitch);
    }
}

INLINE void multiply_tile(const cv_product *product, progress *at, tile_shape shape) {
    const cv_finish *finish = &product->finish;
    int last = shape.vectors - 1;
    bool integers = cv_holds_integers(word_of(shape.step));
    part tail = part_of(integers ? LANES : product->result.columns - last * LANES);
    vec sums[MAX_ROWS * PANEL_VECTORS];
    UNROLL
    for (int j = 0; j < shape.vectors; j++) {
        vec bias = load_bias(finish, j * LANES, j < last ? part_of(LANES) : tail);
        UNROLL
        for (int i = 0; i < shape.rows; i++)
            sums[i * shape.vectors + j] = bias;
    }

    if (!integers && finish->residual)
        fetch_tile(finish->residual + at->row * finish->residual_pitch, finish->residual_pitch,
                   shape, false);
    if (!integers && shape.step != TWINS)
        fetch_tile(product->result.data + at->row * product->result.pitch, product->result.pitch,
                   shape, true);
    const float *rows[MAX_ROWS];
    UNROLL
    for (int i = 0; i < shape.rows; i++)
        rows[i] = row_start(product, at->row + i);
    if (shape.step == TWINS)
        accumulate_twins(product, rows, shape, sums);
    else
        accumulate(product, rows, at, shape, sums);

    if (!integers && finish->residual) {
        const float *from = finish->residual + at->row * finish->residual_pitch;
        UNROLL
        for (int i = 0; i < shape.rows; i++, from += finish->residual_pitch) {
            UNROLL
            for (int j = 0; j < last; j++)
                sums[i * shape.vectors + j] += load(from + j * LANES);
            sums[i * shape.vectors + last] += load_part(from + last * LANES, tail);
        }
    }
    if (!integers)
        activate(finish, sums, shape.rows * shape.vectors);
    int64_t pitch = product->result.pitch;
    float *to = product->result.data + at->row * pitch;
    UNROLL
    for (int i = 0; i < shape.rows; i++, to += pitch) {
        UNROLL
        for (int j = 0; j < last; j++)
            store(to + j * LANES, sums[i * shape.vectors + j]);
        (shape.step == TWINS ? store_narrow_part
                             : store_part)(to + last * LANES, sums[i * shape.vectors + last], tail);
    }
}

INLINE void multiply_tiles(const cv_product *product, progress *at, int64_t count,
                           tile_shape shape) {
    if (shape.vectors > PANEL_VECTORS || shape.rows > tile_rows[shape.vectors - 1] ||
        (shape.step == TWINS && shape.vectors > 1))
        return;
    for (; count > 0; count--, at->row += shape.rows)
        multiply_tile(product, at, shape);
}

typedef void (*tile_function)(const cv_product *product, progress *at, int64_t count);
typedef tile_function tile_table[MAX_ROWS][CV_MAX_PANEL_VECTORS];

#define EACH_WIDTH(X, rows, kind)                                                                  \
    X(rows, 1, kind) X(rows, 2, kind) X(rows, 3, kind) X(rows, 4, kind)
// clang-format off
#define EACH_SHAPE(X, kind)                                                                        \
    EACH_WIDTH(X, 1, kind) EACH_WIDTH(X, 2, kind) EACH_WIDTH(X, 3, kind)                           \
    EACH_WIDTH(X, 4, kind) EACH_WIDTH(X, 5, kind) EACH_WIDTH(X, 6, kind)                           \
    EACH_WIDTH(X, 7, kind) EACH_WIDTH(X, 8, kind) EACH_WIDTH(X, 9, kind)                           \
    EACH_WIDTH(X, 10, kind)
// clang-format on
#define DEFINE_TILE(rows, vectors, kind)                                                           \
    static void tiles_##rows##x##vectors##_##kind(const cv_product *p, progress *at, int64_t n) {  \
        multiply_tiles(p, at, n, (tile_shape){rows, vectors, kind});                               \
    }
#define LIST_TILE(rows, vectors, kind) [(rows)-1][(vectors)-1] = tiles_##rows##x##vectors##_##kind,

/* Tiles differ in height by one at most, so that none is too short to fill the pipelines. */
static void multiply(const cv_product *product, const tile_table functions) {
    uint32_t rows = (uint32_t)product->result.rows;
    uint32_t width = (uint32_t)(product->result.columns - 1) / LANES;
    uint32_t tiles = (rows - 1) / (uint32_t)tile_rows[width] + 1;
    uint32_t height = rows / tiles, taller = rows % tiles;

    progress at = {0, (uintptr_t)product->panel, 0};
    int64_t steps = tiles * product->run_count * product->run_length;
    if (product->upcoming.bytes > 0 && steps > 0) {
        at.prefetch = (uintptr_t)product->upcoming.data;
        at.prefetch_step =
            (uintptr_t)cv_min(cv_ceil_div(product->upcoming.bytes, steps), CACHE_LINE);
    }
    if (taller)
        functions[height][width](product, &at, taller);
    functions[height - 1][width](product, &at, tiles - taller);
}

void KERNEL(join_runs)(const cv_product *given, const cv_area *result) {
    cv_product product = *given;
    cv_area to = *result;
    int64_t whole = product.run_length / LANES * LANES;
    part tail = part_of(product.run_length - whole);
    for (int64_t row = 0; row < to.rows; row++) {
        float *line = to.data + row * to.pitch;
        store(line + to.columns - LANES, splat(0));
        for (int64_t run = 0; run < product.run_count; run++, line += product.run_length) {
            const float *from = row_start(&product, row) + product.run_offsets[run];
            for (int64_t i = 0; i < whole; i += LANES)
                store(line + i, load_once(from + i));
            if (whole < product.run_length)
                store_part(line + whole, load_part(from + whole, tail), tail);
        }
    }
}

/* Lane i is the sum of the lanes of `terms[i]`. */
INLINE vec sum_each(vec *terms) {
    UNROLL
    for (int round = 1; round <= __builtin_ctz(LANES); round++) {
        UNROLL
        for (int i = 0; i < LANES >> round; i++) {
            vec zipped[2];
            zip(terms[i], terms[i + (LANES >> round)], zipped);
            terms[i] = zipped[0] + zipped[1];
        }
    }
    return terms[0];
}

/* As many whole rows of the result as fit a vector, from `first`. */
INLINE vec dot_rows(const cv_product *product, const float *weights, int columns, int64_t first) {
    const float *rows[LANES];
    vec sums[LANES] = {0};
    UNROLL
    for (int i = 0; i < LANES; i++)
        rows[i] = row_start(product, cv_min(first + i / columns, product->result.rows - 1)) +
                  product->run_offsets[0];
    for (int64_t k = 0; k < product->run_length; k += LANES) {
        part lanes = part_of(product->run_length - k);
        UNROLL
        for (int i = 0; i < LANES; i++)
            sums[i] =
                multiply_add(load_part(rows[i] + k, lanes),
                             load_part(weights + i % columns * MAX_DOT_LENGTH + k, lanes), sums[i]);
    }
    return sum_each(sums);
}

/* Lanes run along the rows, since there are too few columns to fill them. */
INLINE void multiply_by_dots(const cv_product *product, int columns) {
    float weights[MAX_DOT_COLUMNS * MAX_DOT_LENGTH];
    for (int64_t k = 0; k < product->run_length; k++)
        for (int j = 0; j < columns; j++)
            weights[j * MAX_DOT_LENGTH + k] = product->panel[k * LANES + j];
    cv_finish finish = product->finish;
    vec bias = splat(0);
    for (int i = 0; finish.bias && i < LANES; i++)
        bias[i] = finish.bias[i % columns];

    for (int64_t row = 0; row < product->result.rows; row += LANES / columns) {
        part lanes = part_of(cv_min(LANES / columns, product->result.rows - row) * columns);
        vec result = bias + dot_rows(product, weights, columns, row);
        if (finish.residual)
            result += load_part(finish.residual + row * columns, lanes);
        activate(&finish, &result, 1);
        store_part(product->result.data + row * columns, result, lanes);
    }
}

static bool suits_dots(const cv_product *product) {
    int64_t columns = product->result.columns, length = product->run_length;
    bool gapless = product->result.pitch == columns &&
                   (!product->finish.residual || product->finish.residual_pitch == columns);
    return 4 * columns <= LANES && product->is_pointwise && gapless &&
           length >= MIN_DOT_LENGTH * columns && length <= MAX_DOT_LENGTH;
}

#define DEFINE_TILES(name, kind)                                                                   \
    EACH_SHAPE(DEFINE_TILE, kind)                                                                  \
    static const tile_table name = {EACH_SHAPE(LIST_TILE, kind)};

DEFINE_TILES(float_tiles, FLOATS)
DEFINE_TILES(twin_tiles, TWINS)
DEFINE_TILES(short_tiles, SHORTS)
#ifdef HAS_BF16
DEFINE_TILES(pair_tiles, PAIRS)
#endif
#ifdef HAS_DOT
DEFINE_TILES(byte_tiles, BYTES)
#endif
#ifdef HAS_SHORT_DOT
DEFINE_TILES(short_dot_tiles, DOT_SHORTS)
#endif

static void multiply_floats(const cv_product *product) {
    bool twins = 2 * product->result.columns <= LANES && product->is_only_panel &&
                 product->run_length >= MIN_TWIN_LENGTH;
    switch (suits_dots(product) ? product->result.columns : 0) {
    case 1: multiply_by_dots(product, 1); break;
    case 2: multiply_by_dots(product, 2); break;
    case 3: multiply_by_dots(product, 3); break;
    default: multiply(product, twins ? twin_tiles : float_tiles);
    }
}

void KERNEL(multiply)(const cv_product *product) {
    switch (product->word) {
#ifdef HAS_BF16
    case CV_BF16_WORD: multiply(product, pair_tiles); break;
#endif
#ifdef HAS_DOT
    case CV_BYTE_WORD: multiply(product, byte_tiles); break;
#endif
#ifdef HAS_SHORT_DOT
    case CV_SHORT_WORD: multiply(product, product->has_dot ? short_dot_tiles : short_tiles); break;
#else
    case CV_SHORT_WORD: multiply(product, short_tiles); break;
#endif
    default: multiply_floats(product);
    }
}
