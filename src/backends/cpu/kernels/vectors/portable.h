/* The compiler's own vectors, which it maps to whatever every CPU of the architecture has. */
#pragma once

#include <math.h>

#include "backends/cpu/kernels/vectors/four_lanes.h"

#define TILE_ROWS                                                                                  \
    { 4, 4 }
#define REGISTERS 16
#define PANEL_VECTORS 2

typedef int32_t lane_bits __attribute__((vector_size(16)));

INLINE vec replace_where(lane_bits condition, vec x, vec replacement) {
    return (vec)((condition & (lane_bits)replacement) | (~condition & (lane_bits)x));
}

INLINE vec multiply_add(vec a, vec b, vec c) {
    return a * b + c;
}

INLINE vec at_least(vec x, vec low) {
    return replace_where(x < low, x, low);
}

INLINE vec at_most(vec x, vec high) {
    return replace_where(x > high, x, high);
}

INLINE vec larger(vec a, vec b) {
    return replace_where(~(a >= b) & (a >= -INFINITY), a, b);
}

INLINE vec square_root(vec x) {
    return (vec){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])};
}
