/* Runs an expression of integers, one step at a time over pieces that stay in the first cache.
 * Every type is held as int64, and wrapped to its own range after each step. */
#include "backends/cpu/kernels/entries.h"
#include "ops/elementwise.h"

enum { FEW_COLUMNS = 8 }; /* fewer are taken one at a time */

INLINE int64_t truncated(float x) {
    int64_t whole = (int64_t)(fabsf(x) < 0x1p63F ? x : 0);
    return x >= 0x1p63F ? INT64_MAX : x <= -0x1p63F ? INT64_MIN : whole;
}

INLINE int64_t truth(int64_t x) {
    return x != 0;
}

static void load_row(cv_block from, int64_t count, int64_t *to) {
    int64_t stride = from.column_stride;
    switch (from.storage) {
    case CV_FLOAT32: CONVERT_ROW(float, from.data, stride, count, to, truncated); break;
    case CV_INT64: CONVERT_ROW(int64_t, from.data, stride, count, to, (int64_t)); break;
    case CV_INT32: CONVERT_ROW(int32_t, from.data, stride, count, to, (int64_t)); break;
    case CV_INT8: CONVERT_ROW(int8_t, from.data, stride, count, to, (int64_t)); break;
    case CV_UINT8: CONVERT_ROW(uint8_t, from.data, stride, count, to, (int64_t)); break;
    default: CONVERT_ROW(uint8_t, from.data, stride, count, to, truth);
    }
}

/* Returns where the values lie, which is `to` unless they can be read as they are. */
static const int64_t *load_piece(cv_block from, int64_t rows, int64_t columns, int64_t *to) {
    if (columns == 1)
        from.column_stride = from.row_stride;
    if (rows > 1 && !is_gapless(&from, columns))
        for (int64_t row = 0; row < rows; row++)
            load_row(block_from(from, row, 0), columns, to + row * columns);
    else if (from.storage == CV_INT64 && from.column_stride == 1)
        return from.data;
    else
        load_row(from, rows * columns, to);
    return to;
}

static void store_row(cv_type type, const int64_t *from, int64_t count, void *to) {
    switch (type) {
    case CV_INT64: memcpy(to, from, (size_t)count * sizeof *from); break;
    case CV_INT32: CONVERT_ROW(int64_t, from, 1, count, (int32_t *)to, (int32_t)); break;
    default: CONVERT_ROW(int64_t, from, 1, count, (uint8_t *)to, (uint8_t));
    }
}

static void store_piece(cv_type type, const int64_t *from, cv_integer_area to) {
    int64_t row_bytes = to.pitch * (int64_t)cv_type_size(type);
    if (to.pitch == to.columns)
        store_row(type, from, to.rows * to.columns, to.data);
    else if (to.columns == 1 && type == CV_INT64)
        for (int64_t i = 0; i < to.rows; i++)
            ((int64_t *)to.data)[i * to.pitch] = from[i];
    else
        for (int64_t i = 0; i < to.rows; i++)
            store_row(type, from + i * to.columns, to.columns, (char *)to.data + i * row_bytes);
}

static void wrap(cv_type type, int64_t count, int64_t *values) {
    switch (type) {
    case CV_INT32: CONVERT_ROW(int64_t, values, 1, count, values, (int32_t)); break;
    case CV_INT8: CONVERT_ROW(int64_t, values, 1, count, values, (int64_t)(int8_t)); break;
    case CV_UINT8: CONVERT_ROW(int64_t, values, 1, count, values, (uint8_t)); break;
    case CV_BOOL: CONVERT_ROW(int64_t, values, 1, count, values, truth); break;
    default: break;
    }
}

/* Unsigned arithmetic wraps. The other functions are as slow as a division, or rare. */
// clang-format off
#define VECTOR_FUNCTIONS(X)                                                                        \
    X(CAST, a[i]) X(NEG, -(uint64_t)a[i]) X(NOT, !a[i])                                            \
    X(ADD, (uint64_t)a[i] + (uint64_t)b[i]) X(SUB, (uint64_t)a[i] - (uint64_t)b[i])                \
    X(MUL, (uint64_t)a[i] * (uint64_t)b[i]) X(MIN, cv_min(a[i], b[i])) X(MAX, cv_max(a[i], b[i]))  \
    X(EQUAL, a[i] == b[i]) X(LESS, a[i] < b[i]) X(LESS_EQUAL, a[i] <= b[i])                        \
    X(AND, a[i] & b[i]) X(OR, a[i] | b[i]) X(XOR, a[i] ^ b[i])                                     \
    X(WHERE, (b[i] & -a[i]) | (c[i] & (a[i] - 1)))
// clang-format on

static void apply(const cv_step *step, const int64_t *const *values, int64_t count, int64_t *to) {
    int arity = cv_function_arity(step->function);
    const int64_t *a = values[step->args[0]];
    const int64_t *b = arity > 1 ? values[step->args[1]] : a;
    const int64_t *c = arity > 2 ? values[step->args[2]] : a;
    switch (step->function) {
#define APPLY(name, value)                                                                         \
    case CV_FN_##name:                                                                             \
        VECTORIZE                                                                                  \
        for (int64_t i = 0; i < count; i++)                                                        \
            to[i] = (int64_t)(value);                                                              \
        break;
        VECTOR_FUNCTIONS(APPLY) // NOLINT(bugprone-branch-clone): it does not look inside VECTORIZE
    default:
        for (int64_t i = 0; i < count; i++)
            to[i] = (int64_t)cv_integer_function(step->function, a[i], b[i]);
    }
}

static void evaluate_piece(const cv_expression *expression, const cv_block *inputs, int64_t row,
                           int64_t column, cv_integer_area piece, int64_t *scratch) {
    const int64_t *values[CV_MAX_STEPS], *latest = scratch;
    int64_t count = piece.rows * piece.columns;
    cv_type type = CV_INT64;
    for (int i = 0; i < expression->count; latest = values[i++]) {
        const cv_step *step = &expression->steps[i];
        int64_t *to = scratch + i * CV_INTEGER_PIECE;
        values[i] = to;
        type = step->type;
        if (step->function == CV_FN_INPUT) {
            values[i] =
                load_piece(block_from(inputs[i], row, column), piece.rows, piece.columns, to);
        } else if (step->function != CV_FN_CONSTANT) {
            apply(step, values, count, to);
            wrap(type, count, to);
        }
    }
    piece.data = (char *)piece.data + (row * piece.pitch + column) * (int64_t)cv_type_size(type);
    store_piece(type, latest, piece);
}

void KERNEL(evaluate_integers)(const cv_expression *expression, const cv_block *inputs,
                               const cv_integer_area *result, int64_t *scratch) {
    int64_t columns = result->columns < FEW_COLUMNS ? 1 : cv_min(result->columns, CV_INTEGER_PIECE);
    int64_t rows = cv_min(result->rows, CV_INTEGER_PIECE / columns);
    for (int i = 0; i < expression->count; i++) {
        if (expression->steps[i].function != CV_FN_CONSTANT)
            continue;
        int64_t value = (int64_t)expression->steps[i].alpha;
        for (int64_t j = 0; j < rows * columns; j++)
            scratch[i * CV_INTEGER_PIECE + j] = value;
    }
    for (int64_t row = 0; row < result->rows; row += rows)
        for (int64_t column = 0; column < result->columns; column += columns)
            evaluate_piece(expression, inputs, row, column,
                           (cv_integer_area){result->data, result->pitch,
                                             cv_min(rows, result->rows - row),
                                             cv_min(columns, result->columns - column)},
                           scratch);
}

bool KERNEL(resolve)(const cv_block *indices, int64_t count, int64_t size, int64_t stride,
                     int64_t *offsets) {
    load_row(*indices, count, offsets);
    int64_t outside = 0;
#pragma omp simd reduction(| : outside)
    for (int64_t i = 0; i < count; i++) {
        int64_t index = offsets[i] + (offsets[i] < 0 ? size : 0);
        outside |= (index < 0) | (index >= size);
        offsets[i] = (int64_t)((uint64_t)index * (uint64_t)stride);
    }
    return !outside;
}
