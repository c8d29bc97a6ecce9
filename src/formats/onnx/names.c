#include "formats/onnx/names.h"

#include "base/numbers.h"

static uint32_t hash_name(const cv_names *names, cv_bytes name) {
    /* The table's address varies from run to run, so a file cannot choose names that collide. */
    uint64_t hash = cv_hash(CV_HASH_SEED ^ (uintptr_t)names, name.at, name.size);
    return (uint32_t)(hash ^ hash >> 32);
}

static cv_name *probe(const cv_names *names, cv_bytes name, uint32_t hash) {
    for (size_t slot = hash;; slot++) {
        cv_name *entry = &names->entries[slot & (names->capacity - 1)];
        if (!entry->name.at || (entry->hash == hash && cv_bytes_compare(entry->name, name) == 0))
            return entry;
    }
}

static bool grow(cv_names *names) {
    cv_names larger = {.count = names->count,
                       .capacity = names->capacity ? 2 * names->capacity : 16};
    larger.entries = cv_alloc(larger.capacity, sizeof *larger.entries);
    if (!larger.entries)
        return false;
    for (size_t i = 0; i < names->capacity; i++)
        if (names->entries[i].name.at)
            *probe(&larger, names->entries[i].name, names->entries[i].hash) = names->entries[i];
    cv_free(names->entries);
    *names = larger;
    return true;
}

cv_name *cv_names_entry(cv_names *names, cv_bytes name) {
    if (2 * names->count >= names->capacity && !grow(names))
        return NULL;
    uint32_t hash = hash_name(names, name);
    cv_name *entry = probe(names, name, hash);
    if (!entry->name.at) {
        *entry = (cv_name){name, .hash = hash};
        names->count++;
    }
    return entry;
}

void cv_names_free(cv_names *names) {
    cv_free(names->entries);
    *names = (cv_names){0};
}
