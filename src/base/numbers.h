/* Small integer helpers. */
#pragma once

#include <stddef.h>
#include <stdint.h>

static inline int64_t cv_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t cv_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

/* For a >= 0 and b > 0. */
static inline int64_t cv_ceil_div(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

static inline int64_t cv_round_up(int64_t a, int64_t multiple) {
    return cv_ceil_div(a, multiple) * multiple;
}

#define CV_HASH_SEED UINT64_C(0xcbf29ce484222325)

/* FNV-1a. Chain calls by passing the last result as `hash`. */
static inline uint64_t cv_hash(uint64_t hash, const void *bytes, size_t size) {
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const uint8_t *)bytes)[i]) * UINT64_C(0x100000001b3);
    return hash;
}
