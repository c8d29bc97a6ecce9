/* Runs an expression of integers, one step at a time over pieces that stay in the L1 cache.
 * Every type is held in a LANE, and wrapped to its own range after each step.
 *
 * integers.c includes this once for each width. */

#define PIECE (CV_INTEGER_PIECE_BYTES / (int64_t)sizeof(LANE))
#define TRUNCATED(x) ((LANE)truncated(x))

/* Most floats fit 32 bits, where the conversion is quicker. */
static void IN_LANES(truncate_row)(const float *from, int64_t stride, int64_t count, LANE *to) {
    int32_t overflows = stride != 1;
    int64_t adjacent = overflows ? 0 : count;
#pragma omp simd reduction(| : overflows)
    for (int64_t i = 0; i < adjacent; i++) {
        int32_t fits = fabsf(from[i]) < 0x1p31F;
        overflows |= !fits;
        to[i] = (LANE)(int32_t)(fits ? from[i] : 0);
    }
    if (overflows)
        CONVERT_ROW(float, from, stride, count, to, TRUNCATED);
}

static void IN_LANES(load_row)(cv_block from, int64_t count, LANE *to) {
    int64_t stride = from.column_stride;
    switch (from.storage) {
    case CV_FLOAT32: IN_LANES(truncate_row)(from.data, stride, count, to); break;
    case CV_INT64: CONVERT_ROW(int64_t, from.data, stride, count, to, (LANE)); break;
    case CV_INT32: CONVERT_ROW(int32_t, from.data, stride, count, to, (LANE)); break;
    case CV_UINT32: CONVERT_ROW(uint32_t, from.data, stride, count, to, (LANE)); break;
    case CV_INT16: CONVERT_ROW(int16_t, from.data, stride, count, to, (LANE)); break;
    case CV_UINT16: CONVERT_ROW(uint16_t, from.data, stride, count, to, (LANE)); break;
    case CV_INT8: CONVERT_ROW(int8_t, from.data, stride, count, to, (LANE)); break;
    case CV_UINT8: CONVERT_ROW(uint8_t, from.data, stride, count, to, (LANE)); break;
    default: CONVERT_ROW(uint8_t, from.data, stride, count, to, IS_TRUE);
    }
}

/* Returns where the values lie, which is `to` unless they can be read as they are. */
static const LANE *IN_LANES(load_piece)(cv_block from, int64_t rows, int64_t columns, LANE *to) {
    if (columns == 1)
        from.column_stride = from.row_stride;
    if (rows > 1 && !is_gapless(&from, columns))
        for (int64_t row = 0; row < rows; row++)
            IN_LANES(load_row)(block_from(from, row, 0), columns, to + row * columns);
    else if (from.storage == LANE_TYPE && from.column_stride == 1)
        return from.data;
    else
        IN_LANES(load_row)(from, rows * columns, to);
    return to;
}

/* No result is wider than a lane. */
static void IN_LANES(store_row)(size_t size, const LANE *from, int64_t count, void *to) {
    if (size == sizeof(LANE))
        memmove(to, from, (size_t)count * size);
    else if (size == sizeof(int32_t))
        CONVERT_ROW(LANE, from, 1, count, (int32_t *)to, (int32_t));
    else if (size == sizeof(int16_t))
        CONVERT_ROW(LANE, from, 1, count, (uint16_t *)to, (uint16_t));
    else
        CONVERT_ROW(LANE, from, 1, count, (uint8_t *)to, (uint8_t));
}

static void IN_LANES(store_piece)(size_t size, const LANE *from, cv_integer_area to) {
    if (to.pitch == to.columns) {
        IN_LANES(store_row)(size, from, to.rows * to.columns, to.data);
    } else if (to.columns == 1 && size == sizeof(LANE)) {
        for (int64_t i = 0; i < to.rows; i++)
            ((LANE *)to.data)[i * to.pitch] = from[i];
    } else {
        for (int64_t i = 0; i < to.rows; i++) {
            char *row = (char *)to.data + i * to.pitch * (int64_t)size;
            IN_LANES(store_row)(size, from + i * to.columns, to.columns, row);
        }
    }
}

static void IN_LANES(wrap)(cv_type type, int64_t count, LANE *values) {
    switch (type) {
    case CV_INT32: CONVERT_ROW(LANE, values, 1, count, values, (LANE)(int32_t)); break;
    case CV_UINT32: CONVERT_ROW(LANE, values, 1, count, values, (LANE)(uint32_t)); break;
    case CV_INT16: CONVERT_ROW(LANE, values, 1, count, values, (LANE)(int16_t)); break;
    case CV_UINT16: CONVERT_ROW(LANE, values, 1, count, values, (LANE)(uint16_t)); break;
    case CV_INT8: CONVERT_ROW(LANE, values, 1, count, values, (LANE)(int8_t)); break;
    case CV_UINT8: CONVERT_ROW(LANE, values, 1, count, values, (uint8_t)); break;
    default: CONVERT_ROW(LANE, values, 1, count, values, IS_TRUE);
    }
}

/* A double's quotient is exact enough for 32 bits, and unlike an integer's it has a vector form. */
INLINE LANE IN_LANES(quotient)(LANE a, LANE b) {
    if (sizeof a > 4)
        return (LANE)cv_integer_function(CV_FN_DIV, a, b);
    int32_t divisor = (int32_t)b;
    bool multiplies = divisor == 0 || divisor == -1;
    LANE whole = (LANE)(int32_t)((double)a / (multiplies ? 1 : divisor));
    return multiplies ? (LANE)((UNSIGNED_LANE)a * (UNSIGNED_LANE)b) : whole;
}

/* A remainder takes no division where it only counts a negative index from the end. False if some
 * does more. */
static bool IN_LANES(wrap_indices)(const LANE *a, const LANE *b, int64_t count, LANE *to) {
    int64_t outside = 0;
#pragma omp simd reduction(| : outside)
    for (int64_t i = 0; i < count; i++) {
        int64_t given = a[i], size = b[i];
        int64_t index = (int64_t)((uint64_t)given + (uint64_t)(given < 0 ? size : 0));
        outside |= (index < 0) | (index >= size);
        to[i] = (LANE)index;
    }
    return !outside;
}

/* Unsigned arithmetic wraps. The other functions are rare. */
// clang-format off
#define VECTOR_FUNCTIONS(X)                                                                        \
    X(CAST, a[i]) X(NEG, -(UNSIGNED_LANE)a[i]) X(NOT, !a[i])                                       \
    X(ADD, (UNSIGNED_LANE)a[i] + (UNSIGNED_LANE)b[i])                                              \
    X(SUB, (UNSIGNED_LANE)a[i] - (UNSIGNED_LANE)b[i])                                              \
    X(MUL, (UNSIGNED_LANE)a[i] * (UNSIGNED_LANE)b[i]) X(DIV, IN_LANES(quotient)(a[i], b[i]))       \
    X(MIN, a[i] < b[i] ? a[i] : b[i]) X(MAX, a[i] > b[i] ? a[i] : b[i])                            \
    X(EQUAL, a[i] == b[i]) X(LESS, a[i] < b[i]) X(LESS_EQUAL, a[i] <= b[i])                        \
    X(AND, a[i] & b[i]) X(OR, a[i] | b[i]) X(XOR, a[i] ^ b[i])                                     \
    X(WHERE, (b[i] & -a[i]) | (c[i] & (a[i] - 1)))
// clang-format on

static void IN_LANES(apply)(const cv_step *step, const LANE *const *values, int64_t count,
                            LANE *to) {
    int arity = cv_function_arity(step->function);
    const LANE *a = values[step->args[0]];
    const LANE *b = arity > 1 ? values[step->args[1]] : a;
    const LANE *c = arity > 2 ? values[step->args[2]] : a;
    switch (step->function) {
#define APPLY(name, value)                                                                         \
    case CV_FN_##name:                                                                             \
        VECTORIZE                                                                                  \
        for (int64_t i = 0; i < count; i++)                                                        \
            to[i] = (LANE)(value);                                                                 \
        break;
        VECTOR_FUNCTIONS(APPLY) // NOLINT(bugprone-branch-clone): it does not look inside VECTORIZE
    default:
        if (step->function == CV_FN_MOD && IN_LANES(wrap_indices)(a, b, count, to))
            break;
        for (int64_t i = 0; i < count; i++)
            to[i] = (LANE)cv_integer_function(step->function, a[i], b[i]);
    }
    if (step->type != LANE_TYPE && !gives_truth(step->function))
        IN_LANES(wrap)(step->type, count, to);
}

static void IN_LANES(evaluate_piece)(const cv_expression *expression, const cv_block *inputs,
                                     int64_t row, int64_t column, cv_integer_area piece,
                                     LANE *scratch) {
    const LANE *values[CV_MAX_STEPS], *latest = scratch;
    const cv_step *last = &expression->steps[expression->count - 1];
    size_t size = cv_type_size(last->type);
    piece.data = (char *)piece.data + (row * piece.pitch + column) * (int64_t)size;
    bool ends_in_place = size == sizeof(LANE) &&
                         (piece.rows == 1 || piece.pitch == piece.columns) &&
                         cv_function_arity(last->function) > 0;
    for (int i = 0; &expression->steps[i] <= last; latest = values[i++]) {
        const cv_step *step = &expression->steps[i];
        LANE *to = step == last && ends_in_place ? piece.data : scratch + i * PIECE;
        values[i] = to;
        if (step->function == CV_FN_INPUT)
            values[i] = IN_LANES(load_piece)(block_from(inputs[i], row, column), piece.rows,
                                             piece.columns, to);
        else if (step->function != CV_FN_CONSTANT)
            IN_LANES(apply)(step, values, piece.rows * piece.columns, to);
    }
    if (!ends_in_place)
        IN_LANES(store_piece)(size, latest, piece);
}

static void IN_LANES(evaluate)(const cv_expression *expression, const cv_block *inputs,
                               const cv_integer_area *result, LANE *scratch) {
    /* Loading a float is all that it takes to cast it to the lanes' own type. */
    const cv_step *steps = expression->steps;
    if (expression->count == 2 && steps[0].function == CV_FN_INPUT && steps[0].type == CV_FLOAT32 &&
        steps[1].function == CV_FN_CAST && steps[1].type == LANE_TYPE &&
        result->columns >= FEW_COLUMNS) {
        for (int64_t row = 0; row < result->rows; row++)
            IN_LANES(load_row)
        (block_from(inputs[0], row, 0), result->columns,
         (LANE *)result->data + row * result->pitch);
        return;
    }
    int64_t columns = result->columns < FEW_COLUMNS ? 1 : cv_min(result->columns, PIECE);
    int64_t rows = cv_min(result->rows, PIECE / columns);
    for (int i = 0; i < expression->count; i++) {
        if (expression->steps[i].function != CV_FN_CONSTANT)
            continue;
        LANE value = (LANE)(int64_t)expression->steps[i].alpha;
        VECTORIZE
        for (int64_t j = 0; j < rows * columns; j++)
            scratch[i * PIECE + j] = value;
    }
    for (int64_t row = 0; row < result->rows; row += rows) {
        for (int64_t column = 0; column < result->columns; column += columns) {
            cv_integer_area piece = {result->data, result->pitch, cv_min(rows, result->rows - row),
                                     cv_min(columns, result->columns - column)};
            IN_LANES(evaluate_piece)(expression, inputs, row, column, piece, scratch);
        }
    }
}

#undef LANE
#undef UNSIGNED_LANE
#undef LANE_TYPE
#undef IN_LANES
