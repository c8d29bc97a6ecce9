/* The steps of a quantised node, on four vectors at a time, whose bytes fill one. */
#include "backends/cpu/kernels/entries.h"

enum { MIN_JOINED_ROWS = 16 };

/* Which steps there are. The usual lists are constants, and so get loops of their own. */
typedef struct {
    cv_type source;
    cv_function activation;
    bool rounds;
    cv_function combine;
    cv_type operand, result;
    bool is_bounded;
} recipe;

/* In locals, since a store of bytes could otherwise change any of it. */
typedef struct {
    const char *source, *operand;
    int64_t source_pitch, operand_pitch; /* in bytes */
    const float *multipliers, *shifts, *gains;
    cv_finish finish;
    cv_integer_area result;
    cv_quantized_factors factors;
    float alpha, beta, divisor;
    float inner_low, inner_high;
    uint8_t low, high;
    int source_zero, operand_zero, zero;
} job;

INLINE int64_t size_of(cv_type type) {
    return type == CV_UINT8 ? 1 : 4;
}

/* Of the `count` elements from `from`, those of vector `index`. */
INLINE vec load_as_floats(cv_type type, const char *from, int index, int64_t count, int zero) {
    from += index * LANES * size_of(type);
    count -= index * LANES;
    if (type == CV_UINT8)
        return __builtin_convertvector((bits)widen_bytes((const uint8_t *)from, count) - zero, vec);
    if (type == CV_INT32)
        return __builtin_convertvector((bits)load((const float *)from), vec);
    return load_part((const float *)from, part_of(count)) - (float)zero;
}

#define EACH_VECTOR UNROLL for (int i = 0; i < vectors; i++)

INLINE void apply_activation(const job *at, cv_function function, int64_t column, int vectors,
                             vec *x) {
    if (function == CV_FN_CLAMP) {
        EACH_VECTOR x[i] = clamp(x[i], splat(at->alpha), splat(at->beta));
    } else if (function == CV_FN_LEAKY_RELU) {
        EACH_VECTOR x[i] = choose(x[i] < 0, x[i] * at->alpha, x[i]);
    } else if (function == CV_FN_HARD_SWISH) {
        EACH_VECTOR x[i] = hard_swish(x[i]);
    } else if (function == CV_FN_SILU) {
        EACH_VECTOR x[i] = times_sigmoid(x[i], x[i]);
    } else {
        EACH_VECTOR x[i] = gelu(x[i]);
    }
    EACH_VECTOR x[i] *= load(at->gains + column + i * LANES);
}

INLINE void apply_operand(const job *at, recipe steps, const char *from, int vectors, int64_t count,
                          vec *x) {
    vec others[4];
    EACH_VECTOR others[i] = load_as_floats(steps.operand, from, i, count, at->operand_zero);
    if (steps.combine == CV_FN_ADD) {
        EACH_VECTOR x[i] =
            multiply_add(x[i], splat(at->factors.first), others[i] * at->factors.second);
    } else {
        EACH_VECTOR x[i] = x[i] * others[i] * at->factors.first;
    }
}

INLINE void store_floats(const job *at, int64_t row, int64_t column, int vectors, int64_t count,
                         vec *x) {
    const cv_finish *finish = &at->finish;
    if (finish->bias) {
        EACH_VECTOR x[i] += load_bias(finish, column + i * LANES, part_of(count - i * LANES));
    }
    if (finish->residual) {
        const float *from = finish->residual + row * finish->residual_pitch + column;
        EACH_VECTOR x[i] += load_as_floats(CV_FLOAT32, (const char *)from, i, count, 0);
        EACH_VECTOR __builtin_prefetch(from + at->result.rows * finish->residual_pitch + i * LANES,
                                       0, 2);
    }
    activate(finish, x, vectors);
    float *to = (float *)at->result.data + row * at->result.pitch + column;
    EACH_VECTOR store_part(to + i * LANES, x[i], part_of(count - i * LANES));
    EACH_VECTOR __builtin_prefetch(to + at->result.rows * at->result.pitch + i * LANES, 1, 2);
}

/* `count` columns, which take `vectors`. */
INLINE void requantize_columns(const job *at, recipe steps, int64_t column, int vectors,
                               int64_t count) {
    vec multipliers[4] = {0}, shifts[4] = {0};
    if (steps.source == CV_INT32) {
        EACH_VECTOR multipliers[i] = load(at->multipliers + column + i * LANES);
        EACH_VECTOR shifts[i] = load(at->shifts + column + i * LANES);
    }
    if (count <= (vectors - 1) * LANES)
        __builtin_unreachable();
    const char *source = at->source + column * size_of(steps.source);
    for (int64_t row = 0; row < at->result.rows; row++, source += at->source_pitch) {
        vec x[4];
        EACH_VECTOR x[i] = load_as_floats(steps.source, source, i, count, at->source_zero);
        if (steps.source == CV_INT32) {
            EACH_VECTOR x[i] = multiply_add(x[i], multipliers[i], shifts[i]);
        }
        if (steps.activation != CV_FN_INPUT)
            apply_activation(at, steps.activation, column, vectors, x);
        if (steps.rounds) {
            EACH_VECTOR x[i] = clamp(x[i], splat(at->inner_low), splat(at->inner_high));
            EACH_VECTOR x[i] = (x[i] + ROUNDING_SHIFT) - ROUNDING_SHIFT;
        }
        if (steps.combine != CV_FN_INPUT) {
            const char *from =
                at->operand + row * at->operand_pitch + column * size_of(steps.operand);
            apply_operand(at, steps, from, vectors, count, x);
            if (steps.source == CV_INT32)
                __builtin_prefetch(from + at->result.rows * at->operand_pitch);
        } else if (steps.source != CV_INT32 && steps.result == CV_FLOAT32) {
            EACH_VECTOR x[i] *= at->factors.first;
        } else if (steps.source != CV_INT32) {
            EACH_VECTOR x[i] /= at->divisor;
        }
        if (steps.result == CV_FLOAT32) {
            store_floats(at, row, column, vectors, count, x);
            continue;
        }
        UNROLL
        for (int i = 0; i < 4; i++)
            x[i] = i >= vectors       ? x[i % 2 % vectors]
                   : steps.is_bounded ? x[i]
                                      : at_most(x[i], splat(UINT8_MAX));
        vec bytes = larger_bytes(round_to_bytes(x, at->zero), splat_byte(at->low));
        uint8_t *to = (uint8_t *)at->result.data + row * at->result.pitch + column;
        store_bytes(to, smaller_bytes(bytes, splat_byte(at->high)), count);
        if (steps.source == CV_INT32) /* the rows that are being summed meanwhile */
            __builtin_prefetch(to + at->result.rows * at->result.pitch, 1);
    }
}

INLINE void requantize(const cv_requantizing *work, recipe steps) {
    const cv_requantization *given = work->steps;
    const job at = {work->source.data,
                    work->operand.data,
                    work->source.row_stride * size_of(steps.source),
                    work->operand.row_stride * size_of(steps.operand),
                    work->multipliers,
                    work->shifts,
                    work->gains,
                    work->finish,
                    work->result,
                    work->factors,
                    (float)given->activation.alpha,
                    (float)given->activation.beta,
                    given->output.scale,
                    (float)(given->inner.low - given->inner.zero),
                    (float)(given->inner.high - given->inner.zero),
                    (uint8_t)given->output.low,
                    (uint8_t)given->output.high,
                    work->source_zero,
                    work->operand_zero,
                    given->output.zero};
    int64_t column = 0;
    for (; column + 4 * LANES <= at.result.columns; column += 4 * LANES)
        requantize_columns(&at, steps, column, 4, 4 * LANES);
    int64_t rest = at.result.columns - column;
    UNROLL
    for (int vectors = 1; vectors <= 4; vectors++)
        if (rest > (vectors - 1) * LANES && rest <= vectors * LANES)
            requantize_columns(&at, steps, column, vectors, rest);
}

// clang-format off
#define EACH_USUAL_RECIPE(X)                                                                       \
    X(sums, INT32, INPUT, false, INPUT) X(residual, INT32, INPUT, true, ADD)                       \
    X(silu, INT32, SILU, false, INPUT) X(hard_swish, INT32, HARD_SWISH, false, INPUT)              \
    X(sum, UINT8, INPUT, false, ADD) X(product, UINT8, INPUT, false, MUL)
// clang-format on
#define DEFINE_RECIPE(name, source, activation, rounds, combine)                                   \
    static __attribute__((noinline)) void requantize_##name(const cv_requantizing *work) {         \
        requantize(work, (recipe){CV_##source, CV_FN_##activation, rounds, CV_FN_##combine,        \
                                  CV_UINT8, CV_UINT8, CV_FN_##activation == CV_FN_INPUT});         \
    }
EACH_USUAL_RECIPE(DEFINE_RECIPE)

static __attribute__((noinline)) void requantize_floats(const cv_requantizing *work) {
    requantize(work, (recipe){work->source.storage, .result = CV_FLOAT32});
}

static __attribute__((noinline)) void requantize_any(const cv_requantizing *work, recipe steps) {
    steps.result = CV_UINT8;
    requantize(work, steps);
}

static void requantize_rows(const cv_requantizing *work) {
    const cv_requantization *given = work->steps;
    recipe steps = {work->source.storage,
                    given->activation.function,
                    given->inner.type == CV_UINT8,
                    given->combine,
                    given->combine == CV_FN_INPUT ? CV_UINT8 : work->operand.storage,
                    given->output.type,
                    false};
    bool usual = work->is_bounded && steps.operand == CV_UINT8 && steps.result == CV_UINT8;
#define TRY_RECIPE(name, from, function, first_rounds, operation)                                  \
    if (usual && steps.source == CV_##from && steps.activation == CV_FN_##function &&              \
        steps.rounds == (first_rounds) && steps.combine == CV_FN_##operation) {                    \
        requantize_##name(work);                                                                   \
        return;                                                                                    \
    }
    EACH_USUAL_RECIPE(TRY_RECIPE)
    if (steps.result == CV_FLOAT32)
        requantize_floats(work);
    else
        requantize_any(work, steps);
}

/* Whether each row fills one or two vectors, and four vectors could take several rows as one. */
static bool has_narrow_rows(const cv_requantizing *work) {
    int64_t columns = work->result.columns;
    bool operand_fits = work->steps->combine == CV_FN_INPUT ||
                        work->operand.row_stride == columns || work->operand.row_stride == 0;
    return (columns == LANES || columns == 2 * LANES) && work->result.pitch == columns &&
           work->source.row_stride == columns && operand_fits &&
           work->result.rows >= MIN_JOINED_ROWS && work->steps->output.type == CV_UINT8;
}

INLINE const void *repeated(const void *row, cv_type type, int64_t columns, vec *room) {
    UNROLL
    for (int i = 0; i < 4; i++) {
        int64_t bytes = LANES * size_of(type);
        memcpy((char *)room + i * bytes, (const char *)row + (columns > LANES ? i % 2 : 0) * bytes,
               (size_t)bytes);
    }
    return room;
}

void KERNEL(requantize)(const cv_requantizing *work) {
    if (!has_narrow_rows(work)) {
        requantize_rows(work);
        return;
    }
    vec rooms[4][4];
    cv_requantizing joined = *work;
    int64_t columns = work->result.columns, together = columns == LANES ? 4 : 2;
    if (work->source.storage == CV_INT32) {
        joined.multipliers = repeated(work->multipliers, CV_FLOAT32, columns, rooms[0]);
        joined.shifts = repeated(work->shifts, CV_FLOAT32, columns, rooms[1]);
        joined.gains = repeated(work->gains, CV_FLOAT32, columns, rooms[2]);
    }
    if (work->operand.data && work->operand.row_stride == 0)
        joined.operand.data =
            repeated(work->operand.data, work->operand.storage, columns, rooms[3]);
    joined.source.row_stride *= together;
    joined.operand.row_stride *= together;
    int64_t rows = work->result.rows / together, rest = work->result.rows % together;
    joined.result = (cv_integer_area){work->result.data, 4 * LANES, rows, 4 * LANES};
    requantize_rows(&joined);
    if (rest == 0)
        return;
    joined.source = block_from(joined.source, rows, 0);
    joined.operand = work->operand.data ? block_from(joined.operand, rows, 0) : work->operand;
    joined.result =
        (cv_integer_area){(uint8_t *)work->result.data + rows * 4 * LANES, 0, 1, rest * columns};
    requantize_rows(&joined);
}
