// Arithmetic on quantised values. A word holds four bytes, the first in its lowest bits.
#pragma once

// The prelude has these where the card has instructions for them.
#ifndef HAS_BYTE_INSTRUCTIONS
// Each hex digit of `selector` picks one of the eight bytes.
DEVICE unsigned permute_bytes(unsigned first, unsigned second, unsigned selector) {
    unsigned word = 0;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        unsigned pick = selector >> 4 * i & 7;
        word |= ((pick < 4 ? first : second) >> pick % 4 * 8 & 255) << 8 * i;
    }
    return word;
}

// Adds the products of four unsigned bytes and four signed ones.
DEVICE int dot_bytes(unsigned inputs, unsigned weights, int sum) {
#pragma unroll
    for (int shift = 0; shift < 32; shift += 8)
        sum += (int)(inputs >> shift & 255) * (signed char)(weights >> shift);
    return sum;
}

// Rounds halves to even, and saturates. NaN gives 0.
DEVICE unsigned char round_to_byte(float x) {
    return (unsigned char)rintf(fminf(fmaxf(x, 0), 255));
}

DEVICE unsigned pack_bytes(float a, float b, float c, float d) {
    return round_to_byte(a) | round_to_byte(b) << 8 | round_to_byte(c) << 16 |
           (unsigned)round_to_byte(d) << 24;
}

// Rounds x, with halves to even, and adds a whole number. Past 2^22 the result is only near.
DEVICE float round_and_add(float x, float whole) {
    return rintf(x) + whole;
}
#endif

// For filling a word in order: the first byte starts a new one.
DEVICE unsigned with_byte(const unsigned &word, int position, unsigned char byte) {
    return position ? permute_bytes(word, byte, 0x3210 + ((4 - position) << 4 * position)) : byte;
}

// 2^23 more than one byte of a word: as the float's last bits, it needs no conversion.
constexpr float BYTE_BIAS = 0x1p23f;

// The constant comes first, so that it gets the register and the selector needs none.
DEVICE float biased_byte(unsigned word, int position) {
    return __uint_as_float(permute_bytes(__float_as_uint(BYTE_BIAS), word, 0x3004 + position));
}

// Correctly rounded, given the rounded reciprocal. Quotients far past a byte's range are only near.
DEVICE float divide_by_scale(float x, float scale, float reciprocal) {
    float first = x * reciprocal;
    return fabsf(first) < 1024 ? fmaf(fmaf(-first, scale, x), reciprocal, first) : first;
}
