/* Runs a compiled expression, one instruction at a time over pieces that stay in the L1 cache.
 * Booleans are the floats 0 and 1. */
#include <stdalign.h>

#include "backends/cpu/kernels/entries.h"

enum {
    SLOT_FLOATS = 1024,
    MIN_JOINED_ROWS = 4 * LANES,
    MAX_CONSTANT_ROWS = 32,
    FETCHED_AHEAD = 512
};

/* A constant is one vector, which `column_mask` keeps every column on. */
typedef struct {
    const float *data;
    int64_t pitch, column_mask;
} argument;

typedef struct {
    argument args[3];
    cv_area result;
    float alpha, beta;
} operation;

INLINE vec truth(bits condition) {
    return choose(condition, splat(1), splat(0));
}

INLINE vec round_down(vec x) {
    vec nearest = round_to_even(x);
    return nearest - truth(nearest > x);
}

/* For the range of 16 bits. */
INLINE vec truncate(vec x) {
    return __builtin_convertvector(whole_part(x), vec);
}

INLINE vec quantize(vec a, vec b, vec c, vec low, vec high) {
    return clamp(round_to_even(a / b) + c, low, high);
}

/* Adding a multiple of the leading bit leaves only the bits that a narrower float has. */
INLINE vec drop_bits(vec size, float least_normal, float multiple) {
    vec shift = at_least((vec)((bits)size & (bits)splat(INFINITY)), splat(least_normal)) * multiple;
    return (size + shift) - shift;
}

INLINE vec round_to_half(vec x) {
    vec size = magnitude(x);
    return with_sign_of(choose(size >= 65520, splat(INFINITY), drop_bits(size, 0x1p-14f, 0x1p13f)),
                        x);
}

INLINE vec round_to_float8(vec x) {
    vec size = magnitude(x), largest = splat((float)CV_LARGEST_FLOAT8);
    return with_sign_of(choose(size > largest, largest, drop_bits(size, 0x1p-6f, 0x1p20f)), x);
}

// clang-format off
#define VECTOR_FUNCTIONS(X)                                                                        \
    X(NEG, -a) X(ABS, magnitude(a)) X(RECIPROCAL, 1 / a) X(SQRT, square_root(a))                   \
    X(SIGN, choose(a == a, truth(a > 0) - truth(a < 0), a))                                        \
    X(CAST, alpha[0] != 0 ? round_to_half(a) : truncate(a)) X(LOG, logarithm(a))                   \
    X(FLOOR, round_down(a)) X(CEIL, -round_down(-a)) X(ROUND, round_to_even(a))                    \
    X(EXP, exponential(a)) X(ERF, error_function(a)) X(TANH, hyperbolic_tangent(a))                \
    X(SIN, sine(a, 0)) X(COS, sine(a, 1)) X(ROUND_FLOAT8, round_to_float8(a))                      \
    X(CLAMP, clamp(multiply_add(a, b, c), alpha, beta))                                            \
    X(PRELU, choose(a < 0, a * b, a))                                                              \
    X(ELU, choose(a < 0, alpha * exp_minus_one(a), a))                                             \
    X(HARD_SIGMOID, hard_sigmoid(a, alpha, beta)) X(HARD_SWISH, hard_swish(a))                     \
    X(SIGMOID, times_sigmoid(splat(1), a)) X(SILU, times_sigmoid(a, a))                            \
    X(GELU, gelu(a)) X(GELU_TANH, gelu_tanh(a)) X(SOFTPLUS, softplus(a))                           \
    X(SUB, (a - b) * c) X(MUL, a * b) X(DIV, a / b) X(MIN, smaller(a, b)) X(MAX, larger(a, b))     \
    X(EQUAL, truth(a == b)) X(LESS, truth(a < b)) X(LESS_EQUAL, truth(a <= b))                     \
    X(IS_NAN, truth(a != a)) X(NOT, 1 - a) X(AND, a * b) X(OR, at_least(a, b))                     \
    X(XOR, truth(a != b)) X(WHERE, choose(a != 0, b, c))

/* Those that often end in bytes, and so can write them. */
#define BYTE_FUNCTIONS(X) X(CAST) X(EQUAL) X(LESS) X(LESS_EQUAL) X(XOR)

#define LIBRARY_FUNCTIONS(X)                                                                       \
    X(TAN, tanf) X(ASIN, asinf) X(ACOS, acosf) X(ATAN, atanf)                                      \
    X(SINH, sinhf) X(COSH, coshf) X(ASINH, asinhf) X(ACOSH, acoshf) X(ATANH, atanhf)
// clang-format on

static float library_function(int function, float a, float b) {
    switch (function) {
#define CALL_LIBRARY(name, call)                                                                   \
    case CV_FN_##name: return call(a);
        LIBRARY_FUNCTIONS(CALL_LIBRARY)
    case CV_FN_POW: return powf(a, b);
    default: return fmodf(a, b);
    }
}

typedef vec (*formula)(vec a, vec b, vec c, vec alpha, vec beta);

INLINE const float *element(const argument *arg, int64_t row, int64_t column) {
    return arg->data + row * arg->pitch + (column & arg->column_mask);
}

INLINE void apply(operation op, formula compute) {
    vec alpha = splat(op.alpha), beta = splat(op.beta);
    for (int64_t row = 0; row < op.result.rows; row++) {
        float *to = op.result.data + row * op.result.pitch;
        int64_t i = 0;
        for (; i + LANES <= op.result.columns; i += LANES)
            store(to + i,
                  compute(load(element(&op.args[0], row, i)), load(element(&op.args[1], row, i)),
                          load(element(&op.args[2], row, i)), alpha, beta));
        if (i < op.result.columns) {
            part tail = part_of(op.result.columns - i);
            vec a = load_part(element(&op.args[0], row, i), tail);
            vec b = load_part(element(&op.args[1], row, i), tail);
            vec c = load_part(element(&op.args[2], row, i), tail);
            store_part(to + i, compute(a, b, c, alpha, beta), tail);
        }
    }
}

#define DEFINE_FUNCTION(name, value)                                                               \
    INLINE vec compute_##name(vec a, vec b, vec c, vec alpha, vec beta) {                          \
        return (void)b, (void)c, (void)alpha, (void)beta, (value);                                 \
    }                                                                                              \
    static void apply_##name(const operation *op) {                                                \
        apply(*op, compute_##name);                                                                \
    }
VECTOR_FUNCTIONS(DEFINE_FUNCTION)

DEFINE_FUNCTION(QUANTIZE, truncate(quantize(a, b, c, alpha, beta)))

static void apply_function(int function, const operation *op) {
    switch (function) {
    case CV_QUANTIZE: apply_QUANTIZE(op); return;
#define CALL_VECTOR(name, value)                                                                   \
    case CV_FN_##name: apply_##name(op); return;
        VECTOR_FUNCTIONS(CALL_VECTOR)
    default: break;
    }
    for (int64_t row = 0; row < op->result.rows; row++)
        for (int64_t i = 0; i < op->result.columns; i++)
            op->result.data[row * op->result.pitch + i] = library_function(
                function, *element(&op->args[0], row, i), *element(&op->args[1], row, i));
}

INLINE void store_as_bytes(const operation *op, formula compute, int64_t row, int64_t column,
                           int64_t count) {
    typedef uint8_t lane_bytes __attribute__((vector_size(LANES)));
    vec args[3], bytes = {0};
    UNROLL
    for (int i = 0; i < 3; i++)
        args[i] = load_part(element(&op->args[i], row, column), part_of(count));
    bits whole =
        (bits)whole_bytes(compute(args[0], args[1], args[2], splat(op->alpha), splat(op->beta)));
    lane_bytes narrow = __builtin_convertvector(whole, lane_bytes);
    uint8_t *to = (uint8_t *)op->result.data + row * op->result.pitch + column;
    memcpy(count == LANES ? (void *)to : &bytes, &narrow, LANES);
    if (count < LANES)
        store_bytes(to, bytes, count);
}

INLINE void apply_to_bytes(operation op, formula compute) {
    for (int64_t row = 0; row < op.result.rows; row++) {
        int64_t i = 0;
        for (; i + LANES <= op.result.columns; i += LANES) {
            __builtin_prefetch(element(&op.args[0], row, i) + FETCHED_AHEAD);
            store_as_bytes(&op, compute, row, i, LANES);
        }
        if (i < op.result.columns)
            store_as_bytes(&op, compute, row, i, op.result.columns - i);
    }
}

#define DEFINE_BYTE_FUNCTION(name)                                                                 \
    static void name##_to_bytes(const operation *op) {                                             \
        apply_to_bytes(*op, compute_##name);                                                       \
    }
BYTE_FUNCTIONS(DEFINE_BYTE_FUNCTION)

static void quantize_to_bytes(const operation *op) {
    apply_to_bytes(*op, quantize);
}

static void write_halves(const operation *op) {
    for (int64_t row = 0; row < op->result.rows; row++)
        KERNEL(store_as)
    (CV_FLOAT16, element(&op->args[0], row, 0), op->result.columns,
     (uint16_t *)op->result.data + row * op->result.pitch);
}

static bool is_row_constant(const cv_routine *program, int place) {
    return program->row_constants << CV_FIRST_OPERAND >> place & 1;
}

typedef void (*writer)(const operation *op);

/* The last instruction in a form that writes a narrow result itself, or NULL. */
static writer narrow_writer(const cv_routine *program) {
    const cv_instruction *last = &program->instructions[program->count - 1];
    int source = last->args[0];
    bool is_adjacent = source >= CV_FIRST_SLOT ||
                       (source < CV_FIRST_CONSTANT && !is_row_constant(program, source));
    if (program->storage == CV_FLOAT16 && last->function == CV_FN_CAST && last->alpha != 0)
        return is_adjacent ? write_halves : NULL;
    if (program->storage == CV_FLOAT32 || cv_type_size(program->storage) != 1)
        return NULL;
    switch (last->function) {
#define LIST_WRITER(name)                                                                          \
    case CV_FN_##name: return name##_to_bytes;
        BYTE_FUNCTIONS(LIST_WRITER)
    case CV_QUANTIZE: return quantize_to_bytes;
    default: return NULL;
    }
}

/* Rows that follow one another without gaps are quicker as one. */
static void join_rows(operation *op) {
    bool gapless = op->result.pitch == op->result.columns;
    for (int i = 0; i < 3; i++)
        gapless &= op->args[i].pitch == (op->result.columns & op->args[i].column_mask);
    if (gapless) {
        op->result.columns *= op->result.rows;
        op->result.rows = 1;
    }
}

typedef struct {
    const cv_routine *program;
    const cv_block *places;
    writer write_narrow; /* may be NULL */
    bool converts;       /* the last instruction writes a slot, which is then stored */
    int64_t row, column; /* of the piece */
    cv_area piece;
    vec constants[CV_MAX_CONSTANTS], row_constants[CV_MAX_OPERANDS][MAX_CONSTANT_ROWS];
    alignas(vec) float slots[CV_MAX_SLOTS][SLOT_FLOATS];
} machine;

static cv_block block_at(const machine *m, int place) {
    if (place >= CV_FIRST_SLOT)
        return (cv_block){m->slots[place - CV_FIRST_SLOT], m->piece.columns, 1, CV_FLOAT32};
    if (place >= CV_FIRST_CONSTANT)
        return (cv_block){&m->constants[place - CV_FIRST_CONSTANT], 0, 0, CV_FLOAT32};
    if (is_row_constant(m->program, place))
        return (cv_block){m->row_constants[place - CV_FIRST_OPERAND],
                          m->places[place].row_stride ? LANES : 0, 0, CV_FLOAT32};
    return block_from(m->places[place], m->row, m->column);
}

static void spread_row_constants(machine *m, int64_t rows) {
    for (unsigned left = m->program->row_constants; left; left &= left - 1) {
        int operand = __builtin_ctz(left);
        cv_block from = block_from(m->places[CV_FIRST_OPERAND + operand], m->row, 0);
        for (int64_t i = 0; i < (from.row_stride ? rows : 1); i++)
            m->row_constants[operand][i] = splat(((const float *)from.data)[i * from.row_stride]);
    }
}

static void store_slot(const machine *m, const float *slot) {
    cv_area to = m->piece;
    if (to.pitch == to.columns)
        to = (cv_area){to.data, 0, 1, to.rows * to.columns};
    int64_t pitch = to.pitch * (int64_t)cv_type_size(m->program->storage);
    for (int64_t row = 0; row < to.rows; row++)
        KERNEL(store_as)
    (m->program->storage, slot + row * to.columns, to.columns, (char *)to.data + row * pitch);
}

static void evaluate_piece(machine *m) {
    const cv_instruction *last = &m->program->instructions[m->program->count - 1];
    for (const cv_instruction *next = m->program->instructions; next <= last; next++) {
        operation op = {.result = m->piece, .alpha = next->alpha, .beta = next->beta};
        if (next < last || m->converts) {
            op.result.data = m->slots[next->result - CV_FIRST_SLOT];
            op.result.pitch = op.result.columns;
        }
        if (next->function == CV_FN_INPUT) {
            cv_block source = block_at(m, next->args[0]);
            KERNEL(copy)(&source, &op.result);
            continue;
        }
        for (int j = 0; j < 3; j++) {
            cv_block block = block_at(m, next->args[j]);
            op.args[j] = (argument){block.data, block.row_stride, block.column_stride ? -1 : 0};
        }
        join_rows(&op);
        if (next == last && m->write_narrow)
            m->write_narrow(&op);
        else
            apply_function(next->function, &op);
    }
    if (m->converts)
        store_slot(m, m->slots[last->result - CV_FIRST_SLOT]);
}

/* The most rows and columns of a piece. */
static cv_area piece_size(const machine *m, cv_area size) {
    bool transposes = false, has_row_constants = false;
    for (int i = 0; i < m->program->operand_count; i++) {
        const cv_block *operand = &m->places[CV_FIRST_OPERAND + i];
        transposes |= operand->column_stride > 1;
        has_row_constants |=
            is_row_constant(m->program, CV_FIRST_OPERAND + i) && operand->row_stride;
    }
    if (m->program->count > 1 || m->converts) {
        /* A transpose works on squares. */
        size.columns =
            cv_min(size.columns, SLOT_FLOATS / (transposes ? cv_min(size.rows, LANES) : 1));
        size.rows = SLOT_FLOATS / size.columns;
    }
    size.rows = has_row_constants ? cv_min(size.rows, MAX_CONSTANT_ROWS) : size.rows;
    return size;
}

static float *result_at(const cv_routine *program, const cv_area *result, int64_t row,
                        int64_t column) {
    return (float *)block_from((cv_block){result->data, result->pitch, 1, program->storage}, row,
                               column)
        .data;
}

static void evaluate_rows(const cv_routine *program, const cv_block *places,
                          const cv_area *result) {
    machine m;
    m.program = program;
    m.places = places;
    m.write_narrow = narrow_writer(program);
    m.converts = program->storage != CV_FLOAT32 && !m.write_narrow;
    for (int i = 0; i < program->constant_count; i++)
        m.constants[i] = splat(program->constants[i]);

    cv_area most = piece_size(&m, *result);
    for (m.row = 0; m.row < result->rows; m.row += most.rows) {
        int64_t rows = cv_min(most.rows, result->rows - m.row);
        spread_row_constants(&m, rows);
        for (m.column = 0; m.column < result->columns; m.column += most.columns) {
            m.piece = (cv_area){result_at(program, result, m.row, m.column), result->pitch, rows,
                                cv_min(most.columns, result->columns - m.column)};
            evaluate_piece(&m);
        }
    }
}

static bool has_narrow_rows(const cv_routine *program, const cv_block *places,
                            const cv_area *result) {
    if (!cv_is_narrow(result->columns, LANES) || result->pitch != result->columns ||
        result->rows < MIN_JOINED_ROWS)
        return false;
    for (const cv_block *at = places; at <= places + program->operand_count; at++) {
        bool is_one_row =
            at->row_stride == 0 && at->column_stride == 1 && at->storage == CV_FLOAT32;
        if (!is_one_row && !is_gapless(at, result->columns))
            return false;
    }
    return true;
}

/* Narrow rows would leave lanes empty, so LANES of them are taken as one. */
static void evaluate_narrow_rows(const cv_routine *program, const cv_block *places,
                                 cv_area result) {
    alignas(vec) repeated_row repeated[CV_FIRST_CONSTANT];
    cv_block joined[CV_FIRST_CONSTANT], rest[CV_FIRST_CONSTANT];
    int64_t columns = result.columns, width = LANES * columns, rows = result.rows / LANES;
    for (int i = 0; i <= program->operand_count; i++) {
        joined[i] = places[i];
        joined[i].row_stride *= LANES;
        if (!is_gapless(&places[i], columns))
            joined[i].data = repeat_row(places[i].data, columns, repeated[i]);
        rest[i] = block_from(joined[i], rows, 0);
    }
    evaluate_rows(program, joined, &(cv_area){result.data, width, rows, width});
    if (result.rows % LANES)
        evaluate_rows(program, rest,
                      &(cv_area){result_at(program, &result, rows * LANES, 0), width, 1,
                                 result.rows % LANES * columns});
}

void KERNEL(evaluate)(const cv_routine *program, const cv_block *places, const cv_area *result) {
    if (has_narrow_rows(program, places, result))
        evaluate_narrow_rows(program, places, *result);
    else
        evaluate_rows(program, places, result);
}
