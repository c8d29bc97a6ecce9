/* The vector operations that kernels are written in. The build names the header of one
 * instruction set, which provides:
 *
 * - `vec`, of LANES floats, with C's arithmetic operators;
 * - PANEL_VECTORS, the widest register tile, and TILE_ROWS, its height for each width;
 * - REGISTERS, how many of them there are;
 * - `part`, the first lanes of a vector, with loads that zero the rest and stores that skip them;
 * - multiply_add, square_root and round_to_even;
 * - permute, which picks lanes by their numbers, and with HAS_HALVES store_halves;
 * - at_least and at_most, which keep a NaN in x, and larger, which keeps one in either argument.
 *
 * A `vec` also carries integers, for these:
 *
 * - multiply_add_shorts, and with HAS_DOT multiply_add_bytes, which add each word's products to an
 *   int32. The second runs only where the CPU has it, and takes DOT_ZERO from its unsigned bytes.
 *   With HAS_SHORT_DOT such a CPU also has dot_shorts, a quicker form of the first;
 * - load_bytes, store_bytes, load_as_shorts and widen_bytes (to int32), which stop after `count`
 * bytes;
 * - round_to_bytes, which adds `zero` to four vectors below 2^31 and saturates; NaN gives 0;
 * - interleave_bytes, which makes a word of each column of four rows;
 * - larger_bytes, smaller_bytes and look_up_bytes, of which there may be a quicker kind. */
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "base/numbers.h"

/* Arguments that are constant at the call shape the code: loops unroll and arrays are registers. */
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 36")
/* For loops over other types than float, whose steps are independent: the compiler makes vectors.
 */
#define VECTORIZE _Pragma("omp simd")

/* Keeps a pointer that moves on step by step in one register: the compiler would otherwise work out
 * every position beforehand, and run out of registers. */
#define ADVANCE(pointer, step) __asm__("" : "=r"(pointer) : "0"((pointer) + (step)))

typedef uint8_t sixteen_bytes __attribute__((vector_size(16)));

/* a0 b0 a1 b1 ..., from the low or the high halves. */
INLINE sixteen_bytes zip_bytes(sixteen_bytes a, sixteen_bytes b, bool high) {
    return high ? __builtin_shufflevector(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14,
                                          30, 15, 31)
                : __builtin_shufflevector(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7,
                                          23);
}

#include CV_VECTOR_HEADER

typedef int32_t bits __attribute__((vector_size(sizeof(vec))));

INLINE vec splat(float x) {
    return x - (vec){0};
}

INLINE vec splat_word(uint32_t word) {
    return (vec)((bits){0} + (int32_t)word);
}

INLINE vec splat_byte(uint8_t byte) {
    return splat_word(byte * 0x01010101U);
}

INLINE vec load(const float *from) {
    vec x;
    memcpy(&x, from, sizeof x);
    return x;
}

/* For a vector with several uses, which the compiler might otherwise load again for each. */
INLINE vec load_once(const float *from) {
    vec x = load(from);
#if defined(__x86_64__)
    __asm__("" : "+v"(x));
#endif
    return x;
}

INLINE void store(float *to, vec x) {
    memcpy(to, &x, sizeof x);
}

/* NaN gives 0. */
INLINE bits whole_part(vec x) {
    return __builtin_convertvector((vec)((bits)x & (x >= -INFINITY)), bits);
}

#ifndef HAS_WHOLE_BYTES
/* The same, but only each lane's low byte need be right. */
INLINE vec whole_bytes(vec x) {
    return (vec)whole_part(x);
}
#endif

#ifndef HAS_NARROW_STORE
/* For half a vector at most, which then crosses fewer cache lines. */
INLINE void store_narrow_part(float *to, vec x, part lanes) {
    store_part(to, x, lanes);
}
#endif

INLINE vec choose(bits condition, vec yes, vec no) {
    return (vec)((condition & (bits)yes) | (~condition & (bits)no));
}

INLINE vec magnitude(vec x) {
    return (vec)((bits)x & INT32_MAX);
}

INLINE vec with_sign_of(vec positive, vec x) {
    return (vec)((bits)positive | ((bits)x & INT32_MIN));
}

INLINE vec smaller(vec a, vec b) {
    return -larger(-a, -b);
}

INLINE vec clamp(vec x, vec low, vec high) {
    return at_most(at_least(x, low), high);
}

#if LANES == 4
#define EACH_LANE(f, n) f(0, n), f(1, n), f(2, n), f(3, n)
#elif LANES == 8
#define EACH_LANE(f, n) f(0, n), f(1, n), f(2, n), f(3, n), f(4, n), f(5, n), f(6, n), f(7, n)
#else
#define EACH_LANE(f, n)                                                                            \
    f(0, n), f(1, n), f(2, n), f(3, n), f(4, n), f(5, n), f(6, n), f(7, n), f(8, n), f(9, n),      \
        f(10, n), f(11, n), f(12, n), f(13, n), f(14, n), f(15, n)
#endif
#define ZIPPED_LANE(lane, first) ((first) + (lane) / 2 + (lane) % 2 * LANES)
#define EVEN_LANE(lane, count) (2 * (lane) % (count))
#define SWAPPED_LANE(lane, distance) (((lane) ^ (distance)) % LANES)

/* a0 b0 a1 b1 ... in `zipped[0]`, continued in `zipped[1]`. */
INLINE void zip(vec a, vec b, vec *zipped) {
    zipped[0] = __builtin_shufflevector(a, b, EACH_LANE(ZIPPED_LANE, 0));
    zipped[1] = __builtin_shufflevector(a, b, EACH_LANE(ZIPPED_LANE, LANES / 2));
}

#define TRIPLE_LANE(lane, n) (((n)*LANES + (lane)) / 3 + ((n)*LANES + (lane)) % 3 % 2 * LANES)
#define THIRD_LANE(lane, n)                                                                        \
    (((n)*LANES + (lane)) % 3 < 2 ? (lane) : LANES + ((n)*LANES + (lane)) / 3)
/* Vector `n` of the three that hold a0 b0 c0 a1 b1 c1 ... */
#define ZIP_THREE(a, b, c, n)                                                                      \
    __builtin_shufflevector(__builtin_shufflevector(a, b, EACH_LANE(TRIPLE_LANE, n)), c,           \
                            EACH_LANE(THIRD_LANE, n))

/* Exchanges lanes that lie `distance` apart. */
#define SWAP_LANES(x, distance) __builtin_shufflevector(x, x, EACH_LANE(SWAPPED_LANE, distance))

INLINE bits lane_numbers(void) {
    return (bits){EACH_LANE(SWAPPED_LANE, 0)};
}

INLINE float sum_of_lanes(vec x) {
    if (LANES > 8)
        x += SWAP_LANES(x, 8);
    if (LANES > 4)
        x += SWAP_LANES(x, 4);
    x += SWAP_LANES(x, 2);
    return x[0] + x[1];
}

INLINE float largest_lane(vec x) {
    if (LANES > 8)
        x = larger(x, SWAP_LANES(x, 8));
    if (LANES > 4)
        x = larger(x, SWAP_LANES(x, 4));
    x = larger(x, SWAP_LANES(x, 2));
    return larger(x, SWAP_LANES(x, 1))[0];
}
