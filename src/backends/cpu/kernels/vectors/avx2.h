/* AVX2, with the FMA and F16C that come with it. */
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

INLINE vec round_to_even(vec x) {
    return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

INLINE vec permute(vec x, vec lanes) {
    return _mm256_permutevar8x32_ps(x, (__m256i)lanes);
}

#define HAS_HALVES 1

INLINE void store_halves(uint16_t *to, vec x) {
    _mm_storeu_si128((__m128i *)to, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

#define HAS_DOT 1
#define DOT_ZERO 0

/* In assembly, so that the compiler does not use AVX-VNNI elsewhere. */
INLINE vec multiply_add_bytes(vec a, vec b, vec c) {
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(c) : "x"(a), "x"(b));
    return c;
}

#define HAS_SHORT_DOT 1

INLINE vec dot_shorts(vec a, vec b, vec c) {
    __asm__("%{vex%} vpdpwssd %2, %1, %0" : "+x"(c) : "x"(a), "x"(b));
    return c;
}

INLINE vec multiply_add_shorts(vec a, vec b, vec c) {
    /* In assembly too: a register tile leaves the compiler no room to reorder these. */
    __asm__("vpaddd %1, %0, %0" : "+x"(c) : "x"(_mm256_madd_epi16((__m256i)a, (__m256i)b)));
    return c;
}

INLINE vec load_bytes(const uint8_t *from, int64_t count) {
    if (count >= 32)
        return (vec)_mm256_loadu_si256((const __m256i_u *)from);
    if (count % 4 == 0)
        return load_part((const float *)from, (part)(count / 4));
    vec x = {0};
    memcpy(&x, from, (size_t)count);
    return x;
}

INLINE void store_bytes(uint8_t *to, vec x, int64_t count) {
    __m128i half = _mm256_castsi256_si128((__m256i)x);
    if (count >= 32) {
        _mm256_storeu_si256((__m256i_u *)to, (__m256i)x);
        return;
    }
    if (count & 16) {
        _mm_storeu_si128((__m128i_u *)to, half);
        half = _mm256_extracti128_si256((__m256i)x, 1), to += 16;
    }
    uint64_t rest = (uint64_t)_mm_cvtsi128_si64(half);
    if (count & 8) {
        memcpy(to, &rest, 8);
        rest = (uint64_t)_mm_extract_epi64(half, 1), to += 8;
    }
    for (int64_t i = 0; i < count % 8; i++, rest >>= 8)
        to[i] = (uint8_t)rest;
}

INLINE vec widen_bytes(const uint8_t *from, int64_t count) {
    __m128i bytes = count >= LANES ? _mm_loadl_epi64((const __m128i_u *)from)
                                   : _mm256_castsi256_si128((__m256i)load_bytes(from, count));
    return (vec)_mm256_cvtepu8_epi32(bytes);
}

INLINE vec load_as_shorts(const uint8_t *from, int64_t count) {
    __m128i bytes = count >= 2 * LANES ? _mm_loadu_si128((const __m128i_u *)from)
                                       : _mm256_castsi256_si128((__m256i)load_bytes(from, count));
    return (vec)_mm256_cvtepu8_epi16(bytes);
}

INLINE vec smaller_bytes(vec a, vec b) {
    return (vec)_mm256_min_epu8((__m256i)a, (__m256i)b);
}

INLINE vec larger_bytes(vec a, vec b) {
    return (vec)_mm256_max_epu8((__m256i)a, (__m256i)b);
}

INLINE __m256i round_to_shorts(const vec *two, int zero) {
    return _mm256_adds_epi16(
        _mm256_packs_epi32(_mm256_cvtps_epi32(two[0]), _mm256_cvtps_epi32(two[1])),
        _mm256_set1_epi16((short)zero));
}

/* Packing and unpacking stay within each half of a vector, which the permutations make up for. */
INLINE vec round_to_bytes(const vec *four, int zero) {
    return (vec)_mm256_permutevar8x32_epi32(
        _mm256_packus_epi16(round_to_shorts(four, zero), round_to_shorts(four + 2, zero)),
        _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

INLINE __m256i deal_words(vec x) {
    return _mm256_permutevar8x32_epi32((__m256i)x, _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7));
}

INLINE void interleave_bytes(const vec *rows, vec *words) {
    __m256i a = deal_words(rows[0]), b = deal_words(rows[1]);
    __m256i c = deal_words(rows[2]), d = deal_words(rows[3]);
    __m256i ab[] = {_mm256_unpacklo_epi8(a, b), _mm256_unpackhi_epi8(a, b)};
    __m256i cd[] = {_mm256_unpacklo_epi8(c, d), _mm256_unpackhi_epi8(c, d)};
    UNROLL
    for (int i = 0; i < 2; i++) {
        words[2 * i] = (vec)_mm256_unpacklo_epi16(ab[i], cd[i]);
        words[2 * i + 1] = (vec)_mm256_unpackhi_epi16(ab[i], cd[i]);
    }
}

INLINE __m256i look_up_sixteen(const uint8_t *entries, __m256i x) {
    return _mm256_shuffle_epi8(
        _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i_u *)entries)), x);
}

/* A shuffle picks by the low four bits, and gives 0 if the top one is set. Blends pick by the three
 * between. */
INLINE vec look_up_bytes(const vec *table, vec bytes) {
    const uint8_t *entries = (const uint8_t *)table;
    __m256i x = (__m256i)bytes, flipped = x ^ _mm256_set1_epi8(INT8_MIN), found[8];
    UNROLL
    for (int i = 0; i < 8; i++)
        found[i] =
            look_up_sixteen(entries + 16 * i, x) | look_up_sixteen(entries + 128 + 16 * i, flipped);
    UNROLL
    for (int bit = 1; bit <= 3; bit++) {
        UNROLL
        for (int i = 0; i < 8 >> bit; i++)
            found[i] =
                _mm256_blendv_epi8(found[i], found[i + (8 >> bit)], _mm256_slli_epi16(x, bit));
    }
    return (vec)found[0];
}
