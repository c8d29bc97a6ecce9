/* AArch64 Advanced SIMD. */
#pragma once

#include <arm_neon.h>

#include "backends/cpu/kernels/vectors/four_lanes.h"

#define TILE_ROWS                                                                                  \
    { 8, 8, 6, 5 }
#define REGISTERS 32
#define PANEL_VECTORS 4

INLINE vec multiply_add(vec a, vec b, vec c) {
    return vfmaq_f32(c, a, b);
}

INLINE vec at_least(vec x, vec low) {
    return vmaxq_f32(x, low);
}

INLINE vec at_most(vec x, vec high) {
    return vminq_f32(x, high);
}

INLINE vec larger(vec a, vec b) {
    return vmaxq_f32(a, b);
}

INLINE vec square_root(vec x) {
    return vsqrtq_f32(x);
}
