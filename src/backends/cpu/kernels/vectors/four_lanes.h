/* What the sets share that have four lanes and no masks. */
#pragma once

#include <stdbool.h>
#include <string.h>

#define LANES 4

typedef float vec __attribute__((vector_size(16)));
typedef int part;

INLINE part part_of(int64_t count) {
    return count >= LANES ? LANES : (part)count;
}

static __attribute__((noinline, cold, unused)) vec load_few(const float *from, part lanes) {
    return (vec){lanes > 0 ? from[0] : 0, lanes > 1 ? from[1] : 0, lanes > 2 ? from[2] : 0, 0};
}

static __attribute__((noinline, cold, unused)) void store_few(float *to, vec x, part lanes) {
    if (lanes > 0)
        to[0] = x[0];
    if (lanes > 1)
        to[1] = x[1];
    if (lanes > 2)
        to[2] = x[2];
}

INLINE vec load_part(const float *from, part lanes) {
    if (lanes < LANES)
        return load_few(from, lanes);
    vec x;
    memcpy(&x, from, sizeof x);
    return x;
}

INLINE void store_part(float *to, vec x, part lanes) {
    if (lanes < LANES)
        store_few(to, x, lanes);
    else
        memcpy(to, &x, sizeof x);
}

INLINE vec permute(vec x, vec lanes) {
    typedef int32_t four_ints __attribute__((vector_size(16)));
    four_ints from = (four_ints)lanes;
    return (vec){x[from[0]], x[from[1]], x[from[2]], x[from[3]]};
}

typedef int16_t eight_shorts __attribute__((vector_size(16)));

INLINE vec load_bytes(const uint8_t *from, int64_t count) {
    vec x = {0};
    if (count >= 16)
        memcpy(&x, from, 16);
    else
        memcpy(&x, from, (size_t)count);
    return x;
}

INLINE void store_bytes(uint8_t *to, vec x, int64_t count) {
    if (count >= 16)
        memcpy(to, &x, 16);
    else if (count == 8)
        memcpy(to, &x, 8);
    else
        memcpy(to, &x, (size_t)count);
}

INLINE void interleave_bytes(const vec *rows, vec *words) {
    UNROLL
    for (int i = 0; i < 2; i++) {
        eight_shorts ab =
            (eight_shorts)zip_bytes((sixteen_bytes)rows[0], (sixteen_bytes)rows[1], i);
        eight_shorts cd =
            (eight_shorts)zip_bytes((sixteen_bytes)rows[2], (sixteen_bytes)rows[3], i);
        words[2 * i] = (vec)__builtin_shufflevector(ab, cd, 0, 8, 1, 9, 2, 10, 3, 11);
        words[2 * i + 1] = (vec)__builtin_shufflevector(ab, cd, 4, 12, 5, 13, 6, 14, 7, 15);
    }
}

INLINE vec widen_bytes(const uint8_t *from, int64_t count) {
    vec rows[4] = {count >= LANES ? load_bytes(from, LANES) : load_bytes(from, count)}, words[4];
    interleave_bytes(rows, words);
    return words[0];
}

INLINE vec load_as_shorts(const uint8_t *from, int64_t count) {
    vec bytes = count >= 2 * LANES ? load_bytes(from, 2 * LANES) : load_bytes(from, count);
    return (vec)zip_bytes((sixteen_bytes)bytes, (sixteen_bytes){0}, false);
}
