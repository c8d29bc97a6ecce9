/* AVX-512. The two bf16 operations run only where the CPU has them. */
#pragma once

#include <immintrin.h>

#define LANES 16
#define TILE_ROWS                                                                                  \
    { 10, 10, 8, 6 }
#define REGISTERS 32
#define PANEL_VECTORS 4
#define HAS_BF16 1

typedef float vec __attribute__((vector_size(64)));
typedef __mmask16 part;

INLINE part part_of(int64_t count) {
    return (part)(count >= LANES ? 0xffff : (1u << count) - 1);
}

INLINE vec load_part(const float *from, part lanes) {
    return _mm512_maskz_loadu_ps(lanes, from);
}

INLINE void store_part(float *to, vec x, part lanes) {
    _mm512_mask_storeu_ps(to, lanes, x);
}

INLINE vec multiply_add(vec a, vec b, vec c) {
    return _mm512_fmadd_ps(a, b, c);
}

INLINE vec at_least(vec x, vec low) {
    return _mm512_max_ps(low, x);
}

INLINE vec at_most(vec x, vec high) {
    return _mm512_min_ps(high, x);
}

INLINE vec larger(vec a, vec b) {
    return _mm512_mask_max_ps(b, _mm512_cmp_ps_mask(b, b, _CMP_ORD_Q), b, a);
}

INLINE vec square_root(vec x) {
    return _mm512_sqrt_ps(x);
}

#define HAS_SCALE 1

INLINE vec limit_power(vec x) {
    return x;
}

INLINE vec fraction(vec x) {
    return _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
}

INLINE vec scale_by_power_of_two(vec x, vec exponent) {
    return _mm512_scalef_ps(x, exponent);
}

/* Each lane of `a` and `b` holds two bf16 numbers. */
INLINE vec multiply_add_pairs(vec a, vec b, vec c) {
    return _mm512_dpbf16_ps(c, (__m512bh)a, (__m512bh)b);
}

/* The lanes of `first` and then of `second`, rounded to bf16. */
INLINE vec narrow_to_pairs(vec first, vec second) {
    return (vec)_mm512_cvtne2ps_pbh(second, first);
}
