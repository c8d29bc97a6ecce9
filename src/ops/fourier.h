/* The discrete Fourier transform along one axis: a composite of matrix products.
 *
 * Inputs: x, whose last axis holds a real part and perhaps an imaginary one; an optional length, to
 * which the axis is cut or padded; and the axis, by default the one before the last. */
#pragma once

#include "graph/op.h"

typedef struct {
    bool inverse;
    bool one_sided; /* the spectrum is the first half of a real signal's */
} cv_fourier_attrs;

extern const cv_op cv_fourier_op;
