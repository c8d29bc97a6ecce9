/* What each elementwise function means: the plain evaluation of expressions. Every step is taken
 * in double or int64, and rounded to its working type. */
#include <math.h>

#include "base/numbers.h"
#include "ops/elementwise.h"
#include "ops/plain.h"

static double larger(double a, double b) {
    return a > b || isnan(a) ? a : b;
}

static double smaller(double a, double b) {
    return a < b || isnan(a) ? a : b;
}

static double clamp(double x, double low, double high) {
    return smaller(larger(x, low), high);
}

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static double floored_remainder(double a, double b) {
    double remainder = fmod(a, b);
    if (remainder == 0)
        return copysign(0, b);
    return (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

static double real_function(const cv_step *step, double x, double y) {
    switch (step->function) {
    case CV_FN_NEG: return -x;
    case CV_FN_ABS: return fabs(x);
    case CV_FN_SIGN: return isnan(x) ? x : (x > 0) - (x < 0);
    case CV_FN_RECIPROCAL: return 1 / x;
    case CV_FN_FLOOR: return floor(x);
    case CV_FN_CEIL: return ceil(x);
    case CV_FN_ROUND: return nearbyint(x);
    case CV_FN_ROUND_FLOAT8: return cv_float8_to_float(cv_float8_from_double(x));
    case CV_FN_SQRT: return sqrt(x);
    case CV_FN_EXP: return exp(x);
    case CV_FN_LOG: return log(x);
    case CV_FN_ERF: return erf(x);
    case CV_FN_SIN: return sin(x);
    case CV_FN_COS: return cos(x);
    case CV_FN_TAN: return tan(x);
    case CV_FN_ASIN: return asin(x);
    case CV_FN_ACOS: return acos(x);
    case CV_FN_ATAN: return atan(x);
    case CV_FN_SINH: return sinh(x);
    case CV_FN_COSH: return cosh(x);
    case CV_FN_TANH: return tanh(x);
    case CV_FN_ASINH: return asinh(x);
    case CV_FN_ACOSH: return acosh(x);
    case CV_FN_ATANH: return atanh(x);
    case CV_FN_RELU: return larger(x, 0);
    case CV_FN_CLAMP: return clamp(x, step->alpha, step->beta);
    case CV_FN_LEAKY_RELU: return x < 0 ? step->alpha * x : x;
    case CV_FN_ELU: return x < 0 ? step->alpha * expm1(x) : x;
    case CV_FN_HARD_SIGMOID: return clamp(step->alpha * x + step->beta, 0, 1);
    case CV_FN_HARD_SWISH: return x * clamp(x / 6 + 0.5, 0, 1);
    case CV_FN_SIGMOID: return sigmoid(x);
    case CV_FN_SILU: return x * sigmoid(x);
    case CV_FN_SOFTPLUS: return larger(x, 0) + log1p(exp(-fabs(x)));
    case CV_FN_GELU: return 0.5 * x * erfc(-x * M_SQRT1_2);
    case CV_FN_GELU_TANH: return x * sigmoid(M_2_SQRTPI * M_SQRT2 * (x + 0.044715 * x * x * x));
    case CV_FN_IS_NAN: return isnan(x) != 0;
    case CV_FN_ADD: return x + y;
    case CV_FN_SUB: return x - y;
    case CV_FN_MUL: return x * y;
    case CV_FN_DIV: return x / y;
    case CV_FN_MOD: return floored_remainder(x, y);
    case CV_FN_FMOD: return fmod(x, y);
    case CV_FN_POW: return pow(x, y);
    case CV_FN_MIN: return smaller(x, y);
    case CV_FN_MAX: return larger(x, y);
    case CV_FN_PRELU: return x < 0 ? x * y : x;
    case CV_FN_EQUAL: return x == y;
    case CV_FN_LESS: return x < y;
    case CV_FN_LESS_EQUAL: return x <= y;
    default: return x; /* a cast */
    }
}

static uint64_t integer_power(int64_t base, int64_t exponent) {
    if (exponent < 0 && base != 1 && base != -1)
        return 0;
    uint64_t power = 1, square = (uint64_t)base;
    for (uint64_t bits = (uint64_t)exponent; bits; bits >>= 1, square *= square)
        power *= bits & 1 ? square : 1;
    return power;
}

uint64_t cv_integer_function(cv_function function, int64_t x, int64_t y) {
    uint64_t a = (uint64_t)x, b = (uint64_t)y;
    switch (function) {
    case CV_FN_NEG: return -a;
    case CV_FN_ABS: return x < 0 ? -a : a;
    case CV_FN_SIGN: return (uint64_t)((x > 0) - (x < 0));
    case CV_FN_RELU: return x < 0 ? 0 : a;
    case CV_FN_NOT: return !x;
    case CV_FN_ADD: return a + b;
    case CV_FN_SUB: return a - b;
    case CV_FN_MUL: return a * b;
    case CV_FN_DIV: return y == 0 || y == -1 ? a * b : (uint64_t)(x / y);
    case CV_FN_MOD:
    case CV_FN_FMOD: {
        int64_t remainder = y == 0 || y == -1 ? 0 : x % y;
        bool moves = function == CV_FN_MOD && remainder && (remainder < 0) != (y < 0);
        return (uint64_t)(moves ? remainder + y : remainder);
    }
    case CV_FN_POW: return integer_power(x, y);
    case CV_FN_MIN: return x < y ? a : b;
    case CV_FN_MAX: return x > y ? a : b;
    case CV_FN_PRELU: return x < 0 ? a * b : a;
    case CV_FN_EQUAL: return x == y;
    case CV_FN_LESS: return x < y;
    case CV_FN_LESS_EQUAL: return x <= y;
    case CV_FN_AND: return a & b;
    case CV_FN_OR: return a | b;
    case CV_FN_XOR: return a ^ b;
    default: return a; /* a cast */
    }
}

/* For uint64, the one type whose values int64 cannot hold. */
static uint64_t unsigned_function(cv_function function, int64_t x, int64_t y) {
    uint64_t a = (uint64_t)x, b = (uint64_t)y;
    switch (function) {
    case CV_FN_ABS:
    case CV_FN_RELU:
    case CV_FN_PRELU: return a;
    case CV_FN_SIGN: return a != 0;
    case CV_FN_DIV: return b ? a / b : 0;
    case CV_FN_MOD:
    case CV_FN_FMOD: return b ? a % b : 0;
    case CV_FN_MIN: return a < b ? a : b;
    case CV_FN_MAX: return a > b ? a : b;
    case CV_FN_LESS: return a < b;
    case CV_FN_LESS_EQUAL: return a <= b;
    default: return cv_integer_function(function, x, y);
    }
}

enum { CHUNK = 64 };

/* One step's results for a chunk of elements. */
typedef struct {
    cv_tensor tensor;
    /* An INPUT step takes each element under `source` for a run of `repeats` results. */
    cv_cursor source;
    int64_t repeats, taken;
    int64_t storage[CHUNK];
} step_chunk;

static void apply_to_reals(const cv_step *step, const cv_tensor *x, const cv_tensor *y,
                           int64_t count, cv_tensor *result) {
    double left[CHUNK] = {0}, second[CHUNK] = {0};
    const double *right = y == x ? left : second;
    cv_tensor_reals(x, count, left);
    if (y != x)
        cv_tensor_reals(y, count, second);
    for (int64_t i = 0; i < count && step->function != CV_FN_CAST; i++)
        left[i] = real_function(step, left[i], right[i]);
    for (int64_t i = 0; i < count && step->function == CV_FN_CAST && step->type == CV_FLOAT16; i++)
        left[i] = cv_half_to_float(cv_half_from_double(left[i]));
    cv_tensor_set_reals(result, count, left);
}

static void apply(const cv_step *step, const step_chunk *chunks, int64_t count, cv_tensor *result) {
    const cv_tensor *x = &chunks[step->args[0]].tensor;
    const cv_tensor *y = cv_function_arity(step->function) > 1 ? &chunks[step->args[1]].tensor : x;
    if (step->function == CV_FN_WHERE) {
        const cv_tensor *z = &chunks[step->args[2]].tensor;
        for (int64_t i = 0; i < count; i++)
            cv_copy_elements(result, i, cv_tensor_integer(x, i) ? y : z, i, 1);
    } else if (cv_type_is_float(x->type) || cv_type_is_float(y->type) ||
               cv_type_is_float(result->type)) {
        apply_to_reals(step, x, y, count, result);
    } else {
        for (int64_t i = 0; i < count; i++)
            cv_tensor_set_integer(
                result, i,
                (int64_t)(x->type == CV_UINT64 ? unsigned_function : cv_integer_function)(
                    step->function, cv_tensor_integer(x, i), cv_tensor_integer(y, i)));
    }
}

/* Converts where a tensor is stored in another float type than its step has. */
static void transfer(cv_tensor *target, int64_t target_index, const cv_tensor *source,
                     int64_t source_index, int64_t count) {
    if (target->type == source->type) {
        cv_copy_elements(target, target_index, source, source_index, count);
        return;
    }
    for (int64_t i = 0; i < count; i++)
        cv_tensor_set_real(target, target_index + i, cv_tensor_real(source, source_index + i));
}

static void start_input(step_chunk *chunk, const cv_shape *input, const cv_shape *result) {
    cv_cursor *source = &chunk->source;
    *source = cv_cursor_broadcast(input, result);
    chunk->repeats = 1;
    chunk->taken = 0;
    while (source->shape.rank > 0 && source->strides[source->shape.rank - 1] == 0)
        chunk->repeats *= source->shape.dims[--source->shape.rank];
}

static void load(step_chunk *chunk, const cv_tensor *input, int64_t first, int64_t count,
                 int64_t total) {
    if (cv_shape_count(&input->shape) == total) {
        transfer(&chunk->tensor, 0, input, first, count);
        return;
    }
    for (int64_t i = 0, run; i < count; i += run) {
        run = cv_min(count - i, chunk->repeats - chunk->taken);
        transfer(&chunk->tensor, i, input, chunk->source.offset, 1);
        for (int64_t done = 1; done < run; done *= 2)
            cv_copy_elements(&chunk->tensor, i + done, &chunk->tensor, i, cv_min(done, run - done));
        chunk->taken += run;
        if (chunk->taken == chunk->repeats) {
            chunk->taken = 0;
            cv_cursor_advance(&chunk->source);
        }
    }
}

void cv_expression_evaluate(const cv_expression *expression, const cv_tensor *subject,
                            const cv_tensor *const *inputs, cv_tensor *result) {
    if (expression->count < 1)
        return;
    int64_t total = cv_shape_count(&result->shape);
    step_chunk chunks[CV_MAX_STEPS];
    for (int s = 0; s < expression->count; s++) {
        const cv_step *step = &expression->steps[s];
        chunks[s].tensor =
            (cv_tensor){.type = cv_unrounded_type(step->type), .data = chunks[s].storage};
        if (step->function == CV_FN_INPUT)
            start_input(&chunks[s], &inputs[step->input]->shape, &result->shape);
        for (int i = 0; step->function == CV_FN_CONSTANT && i < CHUNK; i++)
            cv_tensor_set_real(&chunks[s].tensor, i, step->alpha);
    }
    for (int64_t first = 0; first < total; first += CHUNK) {
        int64_t count = cv_min(CHUNK, total - first);
        for (int s = 0; s < expression->count; s++) {
            const cv_step *step = &expression->steps[s];
            if (step->function == CV_FN_INPUT)
                load(&chunks[s], inputs[step->input], first, count, total);
            else if (step->function == CV_FN_SUBJECT)
                transfer(&chunks[s].tensor, 0, subject, first, count);
            else if (step->function != CV_FN_CONSTANT)
                apply(step, chunks, count, &chunks[s].tensor);
        }
        transfer(result, first, &chunks[expression->count - 1].tensor, 0, count);
    }
}
