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

INLINE vec round_to_even(vec x) {
    return vrndnq_f32(x);
}

#define HAS_HALVES 1

INLINE void store_halves(uint16_t *to, vec x) {
    vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(x)));
}

#define HAS_DOT 1
#define DOT_ZERO 128 /* the instruction takes both factors as signed */

/* In assembly, so that the compiler does not use the extension elsewhere. */
INLINE vec multiply_add_bytes(vec a, vec b, vec c) {
    __asm__(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b"
            : "+w"(c)
            : "w"((sixteen_bytes)a ^ DOT_ZERO), "w"(b));
    return c;
}

INLINE vec multiply_add_shorts(vec a, vec b, vec c) {
    int16x8_t x = (int16x8_t)a, y = (int16x8_t)b;
    return (vec)vaddq_s32((int32x4_t)c, vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)),
                                                   vmull_high_s16(x, y)));
}

INLINE vec smaller_bytes(vec a, vec b) {
    return (vec)vminq_u8((uint8x16_t)a, (uint8x16_t)b);
}

INLINE vec larger_bytes(vec a, vec b) {
    return (vec)vmaxq_u8((uint8x16_t)a, (uint8x16_t)b);
}

/* The conversion would turn NaN into 0. */
INLINE int16x4_t round_to_short(vec x) {
    return vqmovn_s32(vcvtnq_s32_f32(vmaxnmq_f32(x, vdupq_n_f32(-UINT8_MAX))));
}

INLINE uint8x8_t round_eight(const vec *two, int zero) {
    return vqmovun_s16(vqaddq_s16(vcombine_s16(round_to_short(two[0]), round_to_short(two[1])),
                                  vdupq_n_s16((int16_t)zero)));
}

INLINE vec round_to_bytes(const vec *four, int zero) {
    return (vec)vcombine_u8(round_eight(four, zero), round_eight(four + 2, zero));
}

INLINE vec look_up_bytes(const vec *table, vec x) {
    const uint8_t *entries = (const uint8_t *)table;
    uint8x16_t found = vdupq_n_u8(0);
    UNROLL
    for (int first = 0; first < 256; first += 64)
        found = vqtbx4q_u8(found, vld1q_u8_x4(entries + first), (uint8x16_t)x - (uint8_t)first);
    return (vec)found;
}
