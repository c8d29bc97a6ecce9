/* Finds GELU, SiLU, hard-swish and hard-sigmoid where exporters spell them in pieces.
 *
 * Each is outer(x, gate(inner(x))) for two small polynomials. Comparing coefficients finds them
 * however the factors were ordered and grouped. */
#include <math.h>

#include "ops/elementwise.h"
#include "passes/rewrites.h"

enum { POWERS = 4, MAX_DEPTH = 5, MAX_GATE_DEPTH = 3 };

/* terms[j][i] multiplies gate^j * x^i. */
typedef struct {
    double terms[2][POWERS];
} polynomial;

#define GELU_TANH_SLOPE 0.7978845608028654 /* sqrt(2 / pi) */

/* CV_FN_CLAMP stands for a clamp to [0, 1]. */
static const struct {
    cv_function result, gate;
    polynomial inner, outer;
} patterns[] = {
    {CV_FN_SILU, CV_FN_SIGMOID, {{{0, 1}}}, {{{0}, {0, 1}}}},
    {CV_FN_HARD_SWISH, CV_FN_CLAMP, {{{0.5, 1.0 / 6}}}, {{{0}, {0, 1}}}},
    {CV_FN_GELU, CV_FN_ERF, {{{0, M_SQRT1_2}}}, {{{0, 0.5}, {0, 0.5}}}},
    {CV_FN_GELU_TANH,
     CV_FN_TANH,
     {{{0, GELU_TANH_SLOPE, 0, 0.044715 * GELU_TANH_SLOPE}}},
     {{{0, 0.5}, {0, 0.5}}}},
};

typedef struct {
    const cv_value *x, *gate;
    double tolerance; /* follows the precision in which the constants were stored */
    cv_function gate_function;
    polynomial inner, outer;
} candidate;

static bool is_arithmetic(cv_function function) {
    return function == CV_FN_ADD || function == CV_FN_MUL || function == CV_FN_DIV ||
           function == CV_FN_POW;
}

/* False if the product has powers that a polynomial cannot hold. */
static bool multiply(polynomial a, polynomial b, polynomial *product) {
    *product = (polynomial){0};
    for (int i = 0; i < 2 * POWERS; i++) {
        for (int j = 0; j < 2 * POWERS; j++) {
            double term = a.terms[i / POWERS][i % POWERS] * b.terms[j / POWERS][j % POWERS];
            int gates = i / POWERS + j / POWERS, power = i % POWERS + j % POWERS;
            if (gates < 2 && power < POWERS)
                product->terms[gates][power] += term;
            else if (term != 0)
                return false;
        }
    }
    return true;
}

static bool expand(candidate *match, const cv_value *value, int depth, polynomial *result);

static bool expand_power(const cv_value *exponent, polynomial base, polynomial *result) {
    if (!exponent->constant || exponent->shape.rank != 0)
        return false;
    double power = cv_tensor_real(exponent->constant, 0);
    return (power == 2 || power == 3) && multiply(base, base, result) &&
           (power == 2 || multiply(*result, base, result));
}

static bool expand_arithmetic(candidate *match, const cv_value *value, int depth,
                              polynomial *result) {
    cv_function function = cv_function_of(value);
    cv_value *const *inputs = value->producer->inputs;
    polynomial a, b;
    if (!expand(match, inputs[0], depth, &a))
        return false;
    if (function == CV_FN_POW)
        return expand_power(inputs[1], a, result);
    if (!expand(match, inputs[1], depth, &b))
        return false;
    if (function == CV_FN_DIV)
        b.terms[0][0] = 1 / b.terms[0][0];
    if (function != CV_FN_ADD)
        return (function == CV_FN_MUL || inputs[1]->constant) && multiply(a, b, result);
    for (int gates = 0; gates < 2; gates++)
        for (int power = 0; power < POWERS; power++)
            result->terms[gates][power] = a.terms[gates][power] + b.terms[gates][power];
    return true;
}

static bool expand(candidate *match, const cv_value *value, int depth, polynomial *result) {
    *result = (polynomial){0};
    if (value == match->x || value == match->gate) {
        result->terms[value == match->gate][value == match->x] = 1;
        return true;
    }
    if (cv_is_scalar_for(value, match->x, &result->terms[0][0])) {
        if (value->type != CV_FLOAT32)
            match->tolerance = value->type == CV_FLOAT16 ? 1e-3 : 1e-14;
        return true;
    }
    return depth < MAX_DEPTH && is_arithmetic(cv_function_of(value)) &&
           expand_arithmetic(match, value, depth + 1, result);
}

/* Restates both kinds of clamp as one to [0, 1]. */
static bool normalise_gate(candidate *match) {
    const cv_elementwise_attrs *gate = match->gate->producer->attrs;
    bool clamps = gate->function == CV_FN_CLAMP;
    match->gate_function = gate->function;
    if (gate->function != CV_FN_HARD_SIGMOID && !clamps)
        return true;
    match->gate_function = CV_FN_CLAMP;
    for (int power = 0; power < POWERS; power++) {
        match->inner.terms[0][power] *= clamps ? 1 / gate->beta : gate->alpha;
        match->outer.terms[1][power] *= clamps ? gate->beta : 1;
    }
    match->inner.terms[0][0] += clamps ? 0 : gate->beta;
    return !clamps || (gate->alpha == 0 && gate->beta > 0);
}

static bool describe(const cv_value *root, const cv_value *gate, const cv_value *x,
                     candidate *match) {
    *match = (candidate){.x = x, .gate = gate, .tolerance = 3e-6};
    return expand(match, gate->producer->inputs[0], 0, &match->inner) &&
           expand(match, root, 0, &match->outer) && normalise_gate(match);
}

static bool is_close(const polynomial *found, const polynomial *wanted, double tolerance) {
    for (int gates = 0; gates < 2; gates++) {
        for (int power = 0; power < POWERS; power++) {
            double term = wanted->terms[gates][power];
            if (!(fabs(found->terms[gates][power] - term) <= tolerance * fabs(term)))
                return false;
        }
    }
    return true;
}

static const cv_value *find_gate(const cv_value *value, int depth) {
    cv_function function = cv_function_of(value);
    if (function == CV_FN_SIGMOID || function == CV_FN_HARD_SIGMOID || function == CV_FN_CLAMP ||
        function == CV_FN_ERF || function == CV_FN_TANH)
        return value;
    if (depth == 0 || !is_arithmetic(function))
        return NULL;
    const cv_value *gate = find_gate(value->producer->inputs[1], depth - 1);
    return gate ? gate : find_gate(value->producer->inputs[0], depth - 1);
}

/* One step towards x: every operand of a polynomial that is not constant leads there. */
static cv_value *variable_operand(const cv_value *value) {
    if (!is_arithmetic(cv_function_of(value)))
        return NULL;
    cv_value *const *inputs = value->producer->inputs;
    return inputs[0]->constant ? inputs[1] : inputs[0];
}

static cv_value *match_pattern(cv_builder *builder, const cv_value *root, const cv_value *gate,
                               cv_value *x) {
    candidate match;
    if (!describe(root, gate, x, &match))
        return NULL;
    for (int i = 0; i < CV_COUNT(patterns); i++)
        if (patterns[i].gate == match.gate_function &&
            is_close(&match.inner, &patterns[i].inner, match.tolerance) &&
            is_close(&match.outer, &patterns[i].outer, match.tolerance))
            return cv_build_unary(builder, patterns[i].result, x);
    return NULL;
}

static cv_value *match_hard_sigmoid(cv_builder *builder, const cv_value *root, const cv_value *gate,
                                    cv_value *x) {
    candidate match;
    if (!x || cv_function_of(gate) != CV_FN_CLAMP || !describe(root, gate, x, &match))
        return NULL;
    cv_elementwise_attrs attrs = {CV_FN_HARD_SIGMOID, .alpha = match.inner.terms[0][1],
                                  .beta = match.inner.terms[0][0]};
    if (!is_close(&match.inner, &(polynomial){{{attrs.beta, attrs.alpha}}}, 0) ||
        !is_close(&match.outer, &(polynomial){{{0}, {1}}}, match.tolerance))
        return NULL;
    return CV_BUILD(builder, &cv_elementwise_op, &attrs, x);
}

cv_value *cv_recognise_activation(cv_builder *builder, cv_node *node) {
    const cv_value *root = node->outputs[0];
    if (!is_arithmetic(cv_function_of(root)) || !cv_type_is_float(root->type))
        return NULL;
    cv_value *result = NULL;
    for (int side = 0; side < 2 && !result; side++) {
        const cv_value *gate = find_gate(node->inputs[side], MAX_GATE_DEPTH);
        cv_value *x = gate ? gate->producer->inputs[0] : NULL;
        if (x)
            result = match_hard_sigmoid(builder, root, gate, variable_operand(x));
        for (int depth = 0; x && !result && depth <= MAX_DEPTH; depth++, x = variable_operand(x))
            result = match_pattern(builder, root, gate, x);
    }
    return result;
}
