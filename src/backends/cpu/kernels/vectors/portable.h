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

INLINE vec round_to_even(vec x) {
    const float whole = 0x1p23F; /* from here on floats have no fraction */
    lane_bits sign = (lane_bits)x & INT32_MIN;
    vec size = (vec)((lane_bits)x ^ sign);
    return replace_where(size < whole, x, (vec)((lane_bits)((size + whole) - whole) | sign));
}

INLINE vec multiply_add_shorts(vec a, vec b, vec c) {
    typedef uint32_t words __attribute__((vector_size(16)));
#ifdef __SSE2__
    return (vec)((words)c + (words)__builtin_ia32_pmaddwd128((eight_shorts)a, (eight_shorts)b));
#else
    lane_bits x = (lane_bits)a, y = (lane_bits)b;
    lane_bits low = ((lane_bits)((words)x << 16) >> 16) * ((lane_bits)((words)y << 16) >> 16);
    return (vec)((words)c + (words)(low + (x >> 16) * (y >> 16)));
#endif
}

INLINE vec smaller_bytes(vec a, vec b) {
    return replace_where((lane_bits)((sixteen_bytes)b < (sixteen_bytes)a), a, b);
}

INLINE vec larger_bytes(vec a, vec b) {
    return replace_where((lane_bits)((sixteen_bytes)b > (sixteen_bytes)a), a, b);
}

/* Adding 1.5 * 2^23 rounds, and leaves the result in the low bits. */
INLINE vec round_to_bytes(const vec *four, int zero) {
    lane_bits words[4];
    UNROLL
    for (int i = 0; i < 4; i++) {
        vec low = (vec){0} - (float)zero;
        vec x = at_most(replace_where(four[i] > low, low, four[i]), low + UINT8_MAX);
        words[i] = (lane_bits)(x + 12582912.0F) + zero;
    }
    sixteen_bytes halves[2];
    UNROLL
    for (int i = 0; i < 2; i++)
        halves[i] = (sixteen_bytes)__builtin_shufflevector(
            (eight_shorts)words[2 * i], (eight_shorts)words[2 * i + 1], 0, 2, 4, 6, 8, 10, 12, 14);
    return (vec)__builtin_shufflevector(halves[0], halves[1], 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20,
                                        22, 24, 26, 28, 30);
}

INLINE vec look_up_bytes(const vec *table, vec x) {
    sixteen_bytes found = (sixteen_bytes)x;
    UNROLL
    for (int i = 0; i < 16; i++)
        found[i] = ((const uint8_t *)table)[found[i]];
    return (vec)found;
}
