/* Packed weights, shared by the plans of a session. Used within `prepare` and `release` only. */
#pragma once

#include "base/error.h"

typedef struct cv_packed {
    void *data; /* NULL in a new entry, for the caller to fill */
    uint64_t key;
    int references;
    struct cv_packed *next;
} cv_packed;

/* All zeros is an empty cache, and an empty one holds no memory. */
typedef struct {
    cv_packed **buckets;
    size_t bucket_count, entry_count;
} cv_weight_cache;

/* `key` is a hash of the source tensors' ids and of everything that decides the packed form. */
cv_status cv_weight_cache_acquire(cv_weight_cache *cache, uint64_t key, cv_packed **packed);
/* Returns the data if that was its last reference, for the caller to free; otherwise NULL. */
void *cv_weight_cache_release(cv_weight_cache *cache, cv_packed *packed);
