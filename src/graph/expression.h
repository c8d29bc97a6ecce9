/* Elementwise arithmetic as a short list of steps. An elementwise node is one such list, and any
 * other node may carry one to apply to its result or to its first input. */
#pragma once

#include "graph/tensor.h"

/* Each entry: the constant's suffix, the name in profiles and kernels, and the argument count. */
// clang-format off
#define CV_FUNCTIONS(X)                                                                            \
    X(INPUT, input, 0)       /* the node's input `input`, broadcast */                             \
    X(SUBJECT, subject, 0)   /* the element that an epilogue or prologue applies to */             \
    X(CONSTANT, constant, 0) /* `alpha`, which holds it exactly */                                 \
    X(CAST, cast, 1)                                                                               \
    X(NEG, neg, 1) X(ABS, abs, 1) X(SIGN, sign, 1) X(RECIPROCAL, reciprocal, 1)                    \
    X(FLOOR, floor, 1) X(CEIL, ceil, 1) X(ROUND, round, 1) /* halves go to even */                 \
    X(ROUND_FLOAT8, round_float8, 1) /* as cv_float8_from_double does; the type stays */           \
    X(SQRT, sqrt, 1) X(EXP, exp, 1) X(LOG, log, 1) X(ERF, erf, 1)                                  \
    X(SIN, sin, 1) X(COS, cos, 1) X(TAN, tan, 1) X(ASIN, asin, 1) X(ACOS, acos, 1)                 \
    X(ATAN, atan, 1) X(SINH, sinh, 1) X(COSH, cosh, 1) X(TANH, tanh, 1) X(ASINH, asinh, 1)         \
    X(ACOSH, acosh, 1) X(ATANH, atanh, 1)                                                          \
    X(RELU, relu, 1)                 /* NaN passes through, as it does every activation */         \
    X(CLAMP, clamp, 1)               /* min(max(x, alpha), beta) */                                \
    X(LEAKY_RELU, leaky_relu, 1)     /* x < 0 ? alpha * x : x */                                   \
    X(ELU, elu, 1)                   /* x < 0 ? alpha * expm1(x) : x */                            \
    X(HARD_SIGMOID, hard_sigmoid, 1) /* alpha * x + beta, clamped to [0, 1] */                     \
    X(HARD_SWISH, hard_swish, 1) X(SIGMOID, sigmoid, 1) X(SILU, silu, 1)                           \
    X(SOFTPLUS, softplus, 1) X(GELU, gelu, 1) X(GELU_TANH, gelu_tanh, 1)                           \
    X(IS_NAN, is_nan, 1) X(NOT, not, 1)                                                            \
    X(ADD, add, 2) X(SUB, sub, 2) X(MUL, mul, 2)                                                   \
    X(DIV, div, 2)   /* integers truncate, and give 0 for a zero divisor, as MOD and FMOD do */    \
    X(MOD, mod, 2)   /* takes the divisor's sign */                                                \
    X(FMOD, fmod, 2) /* takes the dividend's sign */                                               \
    X(POW, pow, 2)   /* the exponent may have another type */                                      \
    X(MIN, min, 2) X(MAX, max, 2) /* NaN if either is */                                           \
    X(PRELU, prelu, 2)                                                                             \
    X(EQUAL, equal, 2) X(LESS, less, 2) X(LESS_EQUAL, less_equal, 2)                               \
    X(AND, and, 2) X(OR, or, 2) X(XOR, xor, 2) /* bit by bit */                                    \
    X(WHERE, where, 3)                                                                             \
    /* The rest are for GPUs' epilogues, and have no plain implementation. */                      \
    X(FMA, fma, 3)               /* a * b + c, rounded once */                                     \
    X(FACTOR, factor, 0)         /* `alpha`: a float32 that is not compiled in */                  \
    X(QUANTIZE, quantize, 1)     /* round(x / alpha) + beta, held from `low` to `high` */          \
    X(DEQUANTIZE, dequantize, 1) /* (x - beta) * alpha */                                          \
    X(LOOK_UP, look_up, 1)       /* entries[x], with x's bits taken as unsigned */
// clang-format on

typedef enum {
#define CV_FUNCTION_CONSTANT(suffix, name, arity) CV_FN_##suffix,
    CV_FUNCTIONS(CV_FUNCTION_CONSTANT)
#undef CV_FUNCTION_CONSTANT
} cv_function;

const char *cv_function_name(cv_function function);
int cv_function_arity(cv_function function);

typedef struct {
    cv_function function;
    cv_type type; /* of this step's result */
    int args[3];  /* earlier steps */
    int input;
    double alpha, beta;
    int low, high;
    const uint8_t *entries;
} cv_step;

#define CV_MAX_STEPS 32

/* The last step is the result. No steps means no expression. */
typedef struct {
    int count;
    cv_step *steps;
} cv_expression;

bool cv_expression_has(const cv_expression *expression, cv_function function);
