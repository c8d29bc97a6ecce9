#include "runtime/weight_cache.h"

#include "base/memory.h"

/* The link that points at the entry, or the null link that ends its bucket. */
static cv_packed **find(cv_weight_cache *cache, uint64_t key) {
    cv_packed **link = &cache->buckets[key % CV_WEIGHT_BUCKETS];
    while (*link && (*link)->key != key)
        link = &(*link)->next;
    return link;
}

cv_status cv_weight_cache_acquire(cv_weight_cache *cache, uint64_t key, cv_packed **packed) {
    cv_packed **link = find(cache, key);
    if (!*link) {
        CV_TRY_ALLOC(*link = cv_alloc(1, sizeof **link));
        (*link)->key = key;
    }
    (*link)->references++;
    *packed = *link;
    return CONVOLT_OK;
}

void *cv_weight_cache_release(cv_weight_cache *cache, cv_packed *packed) {
    if (--packed->references > 0)
        return NULL;
    void *data = packed->data;
    *find(cache, packed->key) = packed->next;
    cv_free(packed);
    return data;
}
