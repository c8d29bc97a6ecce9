#include "runtime/tuning_record.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/disk_cache.h"
#include "base/numbers.h"
#include "runtime/choose.h"

typedef struct {
    char chars[sizeof(convolt_device_info) + 64];
} key_room;

static cv_text key_of(const cv_backend *backend, const cv_plan *plan, key_room *room) {
    uint64_t hash = CV_HASH_SEED;
    for (cv_node *node = plan->graph->first; node; node = node->next)
        hash = cv_hash_layers(hash, &node, 1);
    int length = snprintf(room->chars, sizeof room->chars, "tuning %s %016" PRIx64 " %s",
                          CONVOLT_VERSION, hash, backend->info.description);
    return (cv_text){.chars = room->chars, .length = (size_t)length};
}

cv_pick *cv_read_tuning_record(const cv_backend *backend, const cv_plan *plan) {
    int cache = backend->list_candidates ? cv_disk_cache_open(false) : -1;
    if (cache < 0)
        return NULL;
    key_room room;
    cv_text key = key_of(backend, plan, &room);
    cv_binary record = {0};
    bool found = cv_disk_cache_read(cache, &key, &record);
    close(cache);
    if (found && record.size == (size_t)plan->node_count * sizeof(cv_pick))
        return (cv_pick *)record.bytes;
    cv_free(record.bytes);
    return NULL;
}

void cv_write_tuning_record(const cv_backend *backend, const cv_plan *plan, const cv_pick *picks) {
    int cache = cv_disk_cache_open(true);
    if (cache < 0)
        return;
    key_room room;
    cv_text key = key_of(backend, plan, &room);
    cv_binary record = {(char *)picks, (size_t)plan->node_count * sizeof *picks};
    cv_disk_cache_write(cache, &key, &record);
    cv_disk_cache_trim(cache);
    close(cache);
}
