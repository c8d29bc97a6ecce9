#include "runtime/candidates.h"

#include <string.h>

static bool ranks_before(const cv_candidate *a, const cv_candidate *b) {
    return a->is_favoured != b->is_favoured ? a->is_favoured : a->microseconds < b->microseconds;
}

static bool is_same_candidate(const cv_candidate *a, const cv_candidate *b) {
    return strncmp(a->kernel, b->kernel, sizeof a->kernel) == 0 &&
           memcmp(a->tiling, b->tiling, sizeof a->tiling) == 0;
}

void cv_offer(cv_candidates *list, const cv_candidate *candidate) {
    if (list->wanted && !is_same_candidate(candidate, list->wanted))
        return;
    int at = list->count;
    for (; at > 0 && ranks_before(candidate, &list->best[at - 1]); at--)
        if (at < list->capacity)
            list->best[at] = list->best[at - 1];
    if (at < list->capacity)
        list->best[at] = *candidate;
    list->count += list->count < list->capacity;
}
