/* Partial loads and stores for the sets that have four lanes and no masks. */
#pragma once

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
