/* AVX2 with FMA. */
#pragma once

#include <immintrin.h>

#define LANES 8
#define TILE_ROWS                                                                                  \
    { 8, 6 }
#define REGISTERS 16
#define PANEL_VECTORS 2

typedef float vec __attribute__((vector_size(32)));
typedef int part;

INLINE part part_of(int64_t count) {
    return count >= LANES ? LANES : (part)count;
}

INLINE __m256i part_mask(part lanes) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(lanes), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

INLINE vec load_part(const float *from, part lanes) {
    return _mm256_maskload_ps(from, part_mask(lanes));
}

/* Masked stores are slow on AMD cores. */
INLINE void store_part(float *to, vec x, part lanes) {
    if (__builtin_expect(lanes == LANES, 1))
        _mm256_storeu_ps(to, x);
    else
        _mm256_maskstore_ps(to, part_mask(lanes), x);
}

INLINE vec multiply_add(vec a, vec b, vec c) {
    return _mm256_fmadd_ps(a, b, c);
}

INLINE vec at_least(vec x, vec low) {
    return _mm256_max_ps(low, x);
}

INLINE vec at_most(vec x, vec high) {
    return _mm256_min_ps(high, x);
}

INLINE vec larger(vec a, vec b) {
    return _mm256_or_ps(_mm256_max_ps(b, a), _mm256_cmp_ps(b, b, _CMP_UNORD_Q));
}

INLINE vec square_root(vec x) {
    return _mm256_sqrt_ps(x);
}
