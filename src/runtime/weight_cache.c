#include "runtime/weight_cache.h"

#include "base/memory.h"

/* The link that points at the entry, or the null link that ends its bucket. */
static cv_packed **find(cv_weight_cache *cache, uint64_t key) {
    cv_packed **link = &cache->buckets[key % cache->bucket_count];
    while (*link && (*link)->key != key)
        link = &(*link)->next;
    return link;
}

static cv_status grow(cv_weight_cache *cache) {
    cv_weight_cache larger = {.bucket_count = 4 * cache->bucket_count + 63,
                              .entry_count = cache->entry_count};
    CV_TRY_ALLOC(larger.buckets = (cv_packed **)cv_alloc(larger.bucket_count, sizeof(cv_packed *)));
    for (size_t i = 0; i < cache->bucket_count; i++) {
        for (cv_packed *entry; (entry = cache->buckets[i]);) {
            cache->buckets[i] = entry->next;
            entry->next = NULL;
            *find(&larger, entry->key) = entry;
        }
    }
    cv_free((void *)cache->buckets);
    *cache = larger;
    return CONVOLT_OK;
}

static cv_status add_entry(cv_weight_cache *cache, uint64_t key) {
    cv_packed *entry = cv_alloc(1, sizeof *entry);
    CV_TRY_ALLOC(entry);
    if (cache->entry_count == cache->bucket_count && grow(cache) != CONVOLT_OK) {
        cv_free(entry);
        return CONVOLT_OUT_OF_MEMORY;
    }
    entry->key = key;
    *find(cache, key) = entry;
    cache->entry_count++;
    return CONVOLT_OK;
}

cv_status cv_weight_cache_acquire(cv_weight_cache *cache, uint64_t key, cv_packed **packed) {
    if (cache->entry_count == 0 || !*find(cache, key))
        CV_TRY(add_entry(cache, key));
    *packed = *find(cache, key);
    (*packed)->references++;
    return CONVOLT_OK;
}

void *cv_weight_cache_release(cv_weight_cache *cache, cv_packed *packed) {
    if (--packed->references > 0)
        return NULL;
    void *data = packed->data;
    *find(cache, packed->key) = packed->next;
    cv_free(packed);
    if (--cache->entry_count == 0) {
        cv_free((void *)cache->buckets);
        *cache = (cv_weight_cache){0};
    }
    return data;
}
