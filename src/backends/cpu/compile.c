#include "backends/cpu/compile.h"

#include <math.h>
#include <string.h>

typedef struct {
    const cv_step *steps;
    cv_compiled *out;
    int uses[CV_MAX_STEPS];
    int places[CV_MAX_STEPS];
    int readers[CV_PLACES]; /* the reads of each place that are yet to come */
    bool overflowed;
} compiler;

static bool is_computable(cv_type type) {
    return cv_is_single(type) || type == CV_BOOL;
}

/* Whether it is the cast that ends a saturating conversion to 16 bits or fewer. */
static bool casts_into_range(const cv_step *cast, const cv_step *arg) {
    return !cv_type_is_float(cast->type) && cast->type != CV_BOOL &&
           cv_type_bits(cast->type) <= 16 && arg->function == CV_FN_CLAMP &&
           arg->alpha >= (double)cv_type_least(cast->type) && arg->alpha <= arg->beta &&
           arg->beta <= (double)cv_type_greatest(cast->type);
}

/* If the step ends a QuantizeLinear, gives the steps of its input, its scale and any zero point,
 * and returns how many those are. */
static int quantizer_arguments(const cv_step *steps, const cv_step *cast, int *args) {
    if (cast->function != CV_FN_CAST || !casts_into_range(cast, &steps[cast->args[0]]))
        return 0;
    const cv_step *sum = &steps[steps[cast->args[0]].args[0]];
    bool has_zero = sum->function == CV_FN_ADD;
    const cv_step *rounded = has_zero ? &steps[sum->args[0]] : sum;
    const cv_step *quotient = rounded->function == CV_FN_ROUND ? &steps[rounded->args[0]] : rounded;
    if (quotient == rounded || quotient->function != CV_FN_DIV || quotient->type != CV_FLOAT32)
        return 0;
    args[0] = quotient->args[0], args[1] = quotient->args[1], args[2] = sum->args[1];
    return 2 + has_zero;
}

/* The steps whose results this one's instruction reads. Returns how many. */
static int list_arguments(const cv_step *steps, const cv_step *step, int *args) {
    int count = quantizer_arguments(steps, step, args);
    if (count == 0)
        memcpy(args, step->args, sizeof step->args);
    return count ? count : cv_function_arity(step->function);
}

/* Other types can be read, but only to be converted, or as an exponent. */
static bool is_supported(const cv_step *steps, const cv_step *step) {
    if (cv_function_arity(step->function) == 0)
        return true;
    if (step->function == CV_FN_CAST)
        return step->type == CV_FLOAT32 || casts_into_range(step, &steps[step->args[0]]) ||
               (is_computable(step->type) && is_computable(steps[step->args[0]].type));
    for (int i = 0; i < cv_function_arity(step->function); i++) {
        const cv_step *arg = &steps[step->args[i]];
        if (!is_computable(arg->type) && !(step->function == CV_FN_POW && i == 1))
            return false;
    }
    return is_computable(step->type) && step->function != CV_FN_MOD;
}

static int constant_place(compiler *c, float value) {
    cv_compiled *out = c->out;
    int i = 0;
    while (i < out->constant_count &&
           (out->constants[i] != value || signbit(out->constants[i]) != signbit(value)))
        i++;
    if (i == CV_MAX_CONSTANTS) {
        c->overflowed = true;
        return CV_FIRST_CONSTANT;
    }
    out->constants[i] = value;
    out->constant_count += i == out->constant_count;
    return CV_FIRST_CONSTANT + i;
}

static int operand_place(compiler *c, int input) {
    cv_compiled *out = c->out;
    int i = 0;
    while (i < out->operand_count && out->operands[i] != input)
        i++;
    if (i == CV_MAX_OPERANDS) {
        c->overflowed = true;
        return CV_FIRST_OPERAND;
    }
    out->operands[i] = input;
    out->operand_count += i == out->operand_count;
    return CV_FIRST_OPERAND + i;
}

/* Returns the place of the result. */
static int emit(compiler *c, int function, const int *args, double alpha, double beta) {
    int slot = CV_FIRST_SLOT;
    while (slot + 1 < CV_PLACES && c->readers[slot] > 0)
        slot++;
    c->overflowed |= c->readers[slot] > 0;
    c->out->instructions[c->out->count++] =
        (cv_instruction){function,
                         {(uint8_t)args[0], (uint8_t)args[1], (uint8_t)args[2]},
                         (uint8_t)slot,
                         (float)alpha,
                         (float)beta};
    return slot;
}

/* The latest instruction, if it is of this function and wrote `place`, which nothing else reads. */
static const cv_instruction *sole_source(const compiler *c, int place, int function) {
    const cv_instruction *last = c->out->count ? &c->out->instructions[c->out->count - 1] : NULL;
    bool fits = last && last->function == function && last->result == place;
    return fits && c->readers[place] == 0 ? last : NULL;
}

static int emit_sum(compiler *c, int a, int b) {
    int args[3] = {a, constant_place(c, 1), b};
    for (int side = 0; side < 2 && a != b; side++) {
        const cv_instruction *product = sole_source(c, side ? b : a, CV_FN_MUL);
        if (product) {
            args[0] = product->args[0], args[1] = product->args[1], args[2] = side ? a : b;
            c->out->count--;
            break;
        }
    }
    return emit(c, CV_FN_CLAMP, args, -INFINITY, INFINITY);
}

static int emit_product(compiler *c, int a, int b) {
    const cv_instruction *difference = a != b ? sole_source(c, a, CV_FN_SUB) : NULL;
    if (!difference || difference->args[2] != constant_place(c, 1))
        return emit(c, CV_FN_MUL, (int[]){a, b, a}, 0, 0);
    c->out->count--;
    return emit(c, CV_FN_SUB, (int[]){difference->args[0], difference->args[1], b}, 0, 0);
}

static int emit_clamp(compiler *c, int x, double low, double high) {
    int args[3] = {x, constant_place(c, 1), constant_place(c, -0.0F)};
    const cv_instruction *sum = sole_source(c, x, CV_FN_CLAMP);
    if (sum && sum->alpha == -INFINITY && sum->beta == INFINITY) {
        args[0] = sum->args[0], args[1] = sum->args[1], args[2] = sum->args[2];
        c->out->count--;
    }
    return emit(c, CV_FN_CLAMP, args, low, high);
}

static int emit_cast(compiler *c, cv_type type, int x) {
    if (type == CV_BOOL)
        return emit(c, CV_FN_XOR, (int[]){x, constant_place(c, 0), x}, 0, 0);
    return type == CV_FLOAT32 ? x : emit(c, CV_FN_CAST, (int[]){x, x, x}, type == CV_FLOAT16, 0);
}

static int emit_power(compiler *c, const cv_step *exponent, const int *args) {
    if (exponent->function != CV_FN_CONSTANT || (exponent->alpha != 2 && exponent->alpha != 3))
        return emit(c, CV_FN_POW, args, 0, 0);
    int x = args[0];
    c->readers[x] += exponent->alpha == 3; /* so that the square does not take its place */
    int square = emit(c, CV_FN_MUL, (int[]){x, x, x}, 0, 0);
    c->readers[x] -= exponent->alpha == 3;
    return exponent->alpha == 2 ? square : emit(c, CV_FN_MUL, (int[]){square, x, x}, 0, 0);
}

static int emit_function(compiler *c, const cv_step *step) {
    int sources[3], args[3], arity = list_arguments(c->steps, step, sources);
    for (int i = 0; i < 3; i++) {
        args[i] = c->places[sources[i < arity ? i : 0]];
        c->readers[args[i]] -= i < arity;
    }
    if (step->function == CV_FN_CAST && arity > 1) {
        const cv_step *clamp = &c->steps[step->args[0]];
        args[2] = arity > 2 ? args[2] : constant_place(c, 0);
        return emit(c, CV_QUANTIZE, args, clamp->alpha, clamp->beta);
    }
    switch (step->function) {
    case CV_FN_CAST: return emit_cast(c, step->type, args[0]);
    case CV_FN_ADD: return emit_sum(c, args[0], args[1]);
    case CV_FN_SUB:
        return emit(c, CV_FN_SUB, (int[]){args[0], args[1], constant_place(c, 1)}, 0, 0);
    case CV_FN_MUL: return emit_product(c, args[0], args[1]);
    case CV_FN_RELU: return emit_clamp(c, args[0], 0, INFINITY);
    case CV_FN_CLAMP: return emit_clamp(c, args[0], step->alpha, step->beta);
    case CV_FN_LEAKY_RELU:
        args[1] = constant_place(c, (float)step->alpha);
        return emit(c, CV_FN_PRELU, args, 0, 0);
    case CV_FN_POW: return emit_power(c, &c->steps[step->args[1]], args);
    default: return emit(c, step->function, args, step->alpha, step->beta);
    }
}

static int emit_copy(compiler *c, int place) {
    return emit(c, CV_FN_INPUT, (int[]){place, place, place}, 0, 0);
}

static int place_step(compiler *c, const cv_step *step, unsigned readable_inputs) {
    if (step->function == CV_FN_CONSTANT)
        return constant_place(c, (float)step->alpha);
    if (step->function != CV_FN_INPUT)
        return step->function == CV_FN_SUBJECT ? 0 : emit_function(c, step);
    int place = operand_place(c, step->input);
    return step->input < 32 && readable_inputs >> step->input & 1 ? place : emit_copy(c, place);
}

bool cv_compile(const cv_expression *expression, int subject, unsigned readable_inputs,
                cv_compiled *compiled) {
    compiled->count = compiled->operand_count = compiled->constant_count = 0;
    int last = expression->count - 1;
    if (last < 0)
        return true;
    compiler c = {.steps = expression->steps, .out = compiled};
    c.uses[last] = 1;
    for (int i = last; i >= 0; i--) {
        int args[3],
            count = c.uses[i] && i != subject ? list_arguments(c.steps, &c.steps[i], args) : 0;
        for (int j = 0; j < count; j++)
            c.uses[args[j]]++;
    }

    for (int i = 0; i <= last; i++) {
        if (!c.uses[i] || i == subject)
            continue;
        if (!is_supported(c.steps, &c.steps[i]))
            return false;
        c.places[i] = place_step(&c, &c.steps[i], readable_inputs);
        c.readers[c.places[i]] += c.uses[i];
    }
    int result = c.places[last];
    bool written = compiled->count && compiled->instructions[compiled->count - 1].result == result;
    if (!written && result != 0)
        emit_copy(&c, result);
    return !c.overflowed &&
           (cv_is_single(c.steps[last].type) || cv_type_size(c.steps[last].type) == 1);
}
