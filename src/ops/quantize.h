/* Linear quantisation, as composites. Inputs: x, a scale, and an optional zero point of the
 * scale's shape: one element, one for each position along `axis`, or with `block` x's own shape but
 * for one element to each block along `axis`. Without `block` it may also broadcast to x. */
#pragma once

#include "graph/op.h"

typedef struct {
    int64_t axis, block;
    /* Each is a cv_type, or CV_DEFAULT_TYPE. */
    int output_type;   /* default: the zero point's or uint8 to quantise, the scale's to undo it */
    int division_type; /* default: the scale's */
    bool saturates;    /* otherwise, what is too large for float8 becomes NaN */
} cv_quantize_attrs;

/* saturate(round(x / scale) + zero). To float8 it is round(x / scale + zero), and unless that is a
 * constant, it keeps the type of the division. */
extern const cv_op cv_quantize_op;
extern const cv_op cv_dequantize_op; /* (x - zero) * scale */

/* The type that a node of cv_quantize_op rounds to. Its zero point must have its type by now. */
cv_type cv_quantized_type(const cv_node *node);
/* Whether a node of either operator has no zero point, or a constant one of zeros. */
bool cv_is_symmetric(const cv_node *node);

/* Quantises x to uint8 over its own range, which is widened to hold 0. The outputs are the
 * integers, the scale and the zero point. No attributes. */
extern const cv_op cv_dynamic_quantize_op;
