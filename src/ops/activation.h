/* Elementwise composites: those that take several steps, or a type from their input. */
#pragma once

#include "graph/op.h"

/* Inputs: x, and optional scalar bounds. Constant bounds make one step. No attributes. */
extern const cv_op cv_clip_op;
/* Input 0 in the type of input 1. No attributes. */
extern const cv_op cv_cast_like_op;
/* The mean of its inputs, which broadcast. No attributes. */
extern const cv_op cv_mean_op;

typedef enum {
    CV_SELU,             /* beta * elu(x, alpha) */
    CV_CELU,             /* x < 0 ? alpha * expm1(x / alpha) : x */
    CV_THRESHOLDED_RELU, /* x > alpha ? x : 0 */
    CV_SHRINK,           /* x < -alpha ? x + beta : x > alpha ? x - beta : 0 */
    CV_SWISH,            /* x * sigmoid(alpha * x) */
    CV_MISH,             /* x * tanh(softplus(x)) */
    CV_EXPM1,            /* exp(x) - 1 */
    CV_LOG1P,            /* log(1 + x) */
    CV_SOFTSIGN,         /* x / (1 + |x|) */
} cv_activation_kind;

typedef struct {
    cv_activation_kind kind;
    double alpha, beta;
} cv_activation_attrs;

extern const cv_op cv_activation_op;

typedef struct {
    bool positive, negative; /* which infinities count */
} cv_is_infinite_attrs;

extern const cv_op cv_is_infinite_op;
