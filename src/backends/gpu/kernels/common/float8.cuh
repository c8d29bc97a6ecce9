// FP8 (E4M3), as storage only. Conversions round to nearest even, and saturate.
#pragma once

struct Float8 {
    unsigned char bits;
};

#if !HAS_FLOAT8_CONVERSIONS
// But for NaN, its bits are the first of a half that is 256 times smaller.
DEVICE float float8_to_float(unsigned bits) {
    unsigned size = bits & 0x7f, first = size == 0x7f ? 0xfc : (bits & 0x80) << 1 | size;
    return 256 * half_to_float({(unsigned short)(first << 7)});
}

// Adding 2^20 times the leading bit leaves only the bits that it has.
DEVICE unsigned float_to_float8(float x) {
    float size = fminf(fabsf(x), 448);
    float shift = __uint_as_float(__float_as_uint(fmaxf(size, 0x1p-6f)) & 0x7f800000u) * 0x1p20f;
    unsigned bits = float_to_half((size + shift - shift) * 0x1p-8f).bits >> 7;
    return x != x ? 0x7f : bits | (__float_as_uint(x) >> 24 & 0x80);
}

// Two in 16 bits, `low` at the lower address.
DEVICE unsigned short pack_float8s(float low, float high) {
    return float_to_float8(low) | float_to_float8(high) << 8;
}

DEVICE void unpack_float8s(unsigned short pair, float &low, float &high) {
    low = float8_to_float(pair & 0xff);
    high = float8_to_float(pair >> 8);
}
#endif

DEVICE float fn_round_float8(float x) {
    float rounded, unused;
    unpack_float8s(pack_float8s(x, 0), rounded, unused);
    return rounded;
}
