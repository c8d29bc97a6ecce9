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

/* Each bit of the result depends on every bit of `word`. */
static inline uint64_t cv_scramble(uint64_t word) {
    word = (word ^ word >> 32) * UINT64_C(0x9e3779b97f4a7c15);
    word = (word ^ word >> 29) * UINT64_C(0xbf58476d1ce4e5b9);
    return word ^ word >> 32;
}

/* Chain calls by passing the last result as `hash`. */
static inline uint64_t cv_hash(uint64_t hash, const void *bytes, size_t size) {
    const uint8_t *next = bytes;
    uint64_t word = 0;
    for (; size >= sizeof word; size -= sizeof word, next += sizeof word) {
        __builtin_memcpy(&word, next, sizeof word);
        hash = cv_scramble(hash ^ word);
    }
    word = 0;
    if (size > 0)
        __builtin_memcpy(&word, next, size);
    return cv_scramble(cv_scramble(hash ^ word) + size);
}
