/* Weights of 2, 4 or 8 bits, packed into bytes from the low bits up, as a float matrix
 * [rows, depth] in the type of the scales. A session computes it once, if the inputs are constants.
 *
 * Inputs: bytes [rows, blocks, block * bits / 8], a scale for each block, and optional zero points.
 * Those are floats, or packed as the weights are with each row starting a byte. The default is the
 * middle of the range. */
#pragma once

#include "graph/op.h"

typedef struct {
    int64_t rows, depth, bits, block;
} cv_packed_weights_attrs;

extern const cv_op cv_packed_weights_op;
