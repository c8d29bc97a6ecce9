/* AVX-512. The bf16 operations and the dot product run only where the CPU has them. */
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

#define HAS_NARROW_STORE 1

INLINE void store_narrow_part(float *to, vec x, part lanes) {
    _mm256_mask_storeu_ps(to, (__mmask8)lanes, _mm512_castps512_ps256(x));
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

INLINE vec round_to_even(vec x) {
    return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

INLINE vec permute(vec x, vec lanes) {
    return _mm512_permutexvar_ps((__m512i)lanes, x);
}

#define HAS_WHOLE_BYTES 1

INLINE vec whole_bytes(vec x) {
    return (vec)_mm512_cvttps_epi32(x);
}

#define HAS_HALVES 1

INLINE void store_halves(uint16_t *to, vec x) {
    _mm256_storeu_si256((__m256i *)to, _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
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

#define HAS_DOT 1
#define DOT_ZERO 0

/* In assembly, so that the compiler does not use VNNI elsewhere. */
INLINE vec multiply_add_bytes(vec a, vec b, vec c) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
    return c;
}

#define HAS_SHORT_DOT 1

INLINE vec dot_shorts(vec a, vec b, vec c) {
    __asm__("vpdpwssd %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
    return c;
}

INLINE vec multiply_add_shorts(vec a, vec b, vec c) {
    return (vec)_mm512_add_epi32((__m512i)c, _mm512_madd_epi16((__m512i)a, (__m512i)b));
}

INLINE __mmask64 first_bytes(int64_t count) {
    return count >= 64 ? UINT64_MAX : (UINT64_C(1) << count) - 1;
}

INLINE vec load_bytes(const uint8_t *from, int64_t count) {
    return (vec)_mm512_maskz_loadu_epi8(first_bytes(count), from);
}

INLINE void store_bytes(uint8_t *to, vec x, int64_t count) {
    _mm512_mask_storeu_epi8(to, first_bytes(count), (__m512i)x);
}

INLINE vec widen_bytes(const uint8_t *from, int64_t count) {
    return (vec)_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8(part_of(count), from));
}

INLINE vec load_as_shorts(const uint8_t *from, int64_t count) {
    return (vec)_mm512_cvtepu8_epi16(_mm256_maskz_loadu_epi8((__mmask32)first_bytes(count), from));
}

INLINE vec smaller_bytes(vec a, vec b) {
    return (vec)_mm512_min_epu8((__m512i)a, (__m512i)b);
}

INLINE vec larger_bytes(vec a, vec b) {
    return (vec)_mm512_max_epu8((__m512i)a, (__m512i)b);
}

/* Packing and unpacking stay within each quarter of a vector, which this makes up for. */
INLINE __m512i transpose_words(__m512i x) {
    return _mm512_permutexvar_epi32(
        _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15), x);
}

INLINE __m512i round_to_shorts(const vec *two, int zero) {
    return _mm512_adds_epi16(
        _mm512_packs_epi32(_mm512_cvtps_epi32(two[0]), _mm512_cvtps_epi32(two[1])),
        _mm512_set1_epi16((short)zero));
}

INLINE vec round_to_bytes(const vec *four, int zero) {
    return (vec)transpose_words(
        _mm512_packus_epi16(round_to_shorts(four, zero), round_to_shorts(four + 2, zero)));
}

INLINE void interleave_bytes(const vec *rows, vec *words) {
    __m512i a = transpose_words((__m512i)rows[0]), b = transpose_words((__m512i)rows[1]);
    __m512i c = transpose_words((__m512i)rows[2]), d = transpose_words((__m512i)rows[3]);
    __m512i ab[] = {_mm512_unpacklo_epi8(a, b), _mm512_unpackhi_epi8(a, b)};
    __m512i cd[] = {_mm512_unpacklo_epi8(c, d), _mm512_unpackhi_epi8(c, d)};
    UNROLL
    for (int i = 0; i < 2; i++) {
        words[2 * i] = (vec)_mm512_unpacklo_epi16(ab[i], cd[i]);
        words[2 * i + 1] = (vec)_mm512_unpackhi_epi16(ab[i], cd[i]);
    }
}

/* The entries for the low byte of each 16 bits, in the low bytes. */
INLINE __m512i look_up_low_bytes(const vec *table, __m512i x) {
    __m512i pair = _mm512_srli_epi16(x, 1);
    __m512i pairs = _mm512_mask_blend_epi16(
        _mm512_movepi16_mask(_mm512_slli_epi16(x, 8)),
        _mm512_permutex2var_epi16((__m512i)table[0], pair, (__m512i)table[1]),
        _mm512_permutex2var_epi16((__m512i)table[2], pair, (__m512i)table[3]));
    return _mm512_mask_srli_epi16(pairs, _mm512_test_epi16_mask(x, _mm512_set1_epi16(1)), pairs, 8);
}

#define HAS_QUICK_LOOK_UP __builtin_cpu_supports("avx512vbmi")

INLINE vec look_up_bytes_quickly(const vec *table, vec x) {
    vec halves[] = {x, x};
    UNROLL
    for (int i = 0; i < 2; i++)
        __asm__("vpermi2b %2, %1, %0" : "+v"(halves[i]) : "v"(table[2 * i]), "v"(table[2 * i + 1]));
    return (vec)_mm512_mask_blend_epi8(_mm512_movepi8_mask((__m512i)x), (__m512i)halves[0],
                                       (__m512i)halves[1]);
}

INLINE vec look_up_bytes(const vec *table, vec x) {
    __m512i odd = look_up_low_bytes(table, _mm512_srli_epi16((__m512i)x, 8));
    return (vec)_mm512_mask_blend_epi8(0xaaaaaaaaaaaaaaaa, look_up_low_bytes(table, (__m512i)x),
                                       _mm512_slli_epi16(odd, 8));
}
