/* Packed weights, shared by the plans of a session. Used within `prepare` and `release` only. */
#pragma once

#include "base/error.h"

typedef struct cv_packed {
    void *data; /* NULL in a new entry, for the caller to fill */
    uint64_t key;
    int references;
    struct cv_packed *next;
} cv_packed;

#define CV_WEIGHT_BUCKETS 1024

/* All zeros is an empty cache. */
typedef struct {
    cv_packed *buckets[CV_WEIGHT_BUCKETS];
} cv_weight_cache;

/* `key` is a hash of the source tensors' ids and of everything that decides the packed form. */
cv_status cv_weight_cache_acquire(cv_weight_cache *cache, uint64_t key, cv_packed **packed);
/* Returns the data if that was its last reference, for the caller to free; otherwise NULL. */
void *cv_weight_cache_release(cv_weight_cache *cache, cv_packed *packed);
