#include "runtime/survey.h"

#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "runtime/choose.h"

/* Tilings that a back end completes alike have equal estimates, and one of them is enough. */
static int drop_repeats(cv_candidate *candidates, int count) {
    int kept = 0;
    for (int i = 0; i < count; i++) {
        const cv_candidate *last = kept > 0 ? &candidates[kept - 1] : NULL;
        if (!last || last->microseconds == 0 || last->microseconds != candidates[i].microseconds)
            candidates[kept++] = candidates[i];
    }
    return kept;
}

typedef struct {
    const cv_backend *backend;
    const cv_plan *plan;
    cv_survey *survey;
    cv_candidate *room;
} surveyor;

static cv_status find_layer(const surveyor *s, cv_site *site, int count) {
    uint64_t key = cv_hash_layers(CV_HASH_SEED, site->chain, count);
    cv_surveyed_layer *layer = s->survey->layers;
    while (layer && layer->key != key)
        layer = layer->next;
    site->layers[count] = layer;
    if (layer)
        return CONVOLT_OK;
    cv_candidates list = {s->room, .capacity = CV_SURVEYED_CANDIDATES, .is_thorough = true};
    s->backend->list_candidates(s->backend, s->plan, site->chain, count, &list);
    if (list.count == 0)
        return CONVOLT_OK;
    cv_region *region = &s->survey->region;
    cv_surveyed_layer made = {key, site->chain, count, .count = drop_repeats(list.best, list.count),
                              .next = s->survey->layers};
    made.candidates = cv_region_copy(region, list.best, (size_t)made.count * sizeof *list.best);
    made.microseconds = cv_region_alloc(region, (size_t)made.count, sizeof(double));
    CV_TRY_ALLOC(made.candidates && made.microseconds &&
                 (layer = cv_region_copy(region, &made, sizeof made)));
    site->layers[count] = s->survey->layers = layer;
    return CONVOLT_OK;
}

cv_status cv_survey_plan(const cv_backend *backend, const cv_plan *plan, cv_survey *survey) {
    *survey = (cv_survey){.site_count = plan->node_count};
    survey->sites = cv_region_alloc(&survey->region, (size_t)plan->node_count, sizeof(cv_site));
    surveyor s = {backend, plan, survey,
                  cv_region_alloc(&survey->region, CV_SURVEYED_CANDIDATES, sizeof(cv_candidate))};
    CV_TRY_ALLOC(survey->sites && s.room);
    for (cv_node *node = plan->graph->first; node; node = node->next) {
        cv_site *site = &survey->sites[node->position];
        site->length = cv_find_chain(node, &backend->target, site->chain);
        for (int count = 1; count <= site->length; count++)
            CV_TRY(find_layer(&s, site, count));
    }
    return CONVOLT_OK;
}

/* 1 for the same candidate, and less for each number that differs. */
static double likeness(const cv_candidate *a, const cv_candidate *b) {
    double result = strcmp(a->kernel, b->kernel) == 0 ? 1 : 0;
    for (int i = 0; i < CV_TILING_NUMBERS; i++)
        result *= a->tiling[i] == b->tiling[i] ? 1 : 0.4;
    return result;
}

static double log_estimate(const cv_candidate *candidate) {
    return candidate->microseconds > 0 ? log(candidate->microseconds) : 0;
}

/* The logarithm of the time that the candidate might take at best, but for a constant. */
static double outlook(const cv_surveyed_layer *layer, const cv_candidate *candidate,
                      double daring) {
    const double remote = 0.02; /* what even an unlike one tells of it */
    double familiarity = 0, weights = 0, misses = 0;
    for (int i = 0; i < layer->count; i++) {
        if (layer->microseconds[i] == 0)
            continue;
        double weight = likeness(candidate, &layer->candidates[i]);
        familiarity += weight;
        if (!isfinite(layer->microseconds[i]))
            continue;
        weights += weight + remote;
        misses +=
            (weight + remote) * (log(layer->microseconds[i]) - log_estimate(&layer->candidates[i]));
    }
    return log_estimate(candidate) + (weights > 0 ? misses / weights : 0) -
           daring / (1 + 3 * familiarity);
}

int cv_most_promising(const cv_surveyed_layer *layer, double daring) {
    int best = 0;
    double least = INFINITY;
    for (int i = 0; i < layer->count && layer->tried > 0; i++) {
        double hoped =
            layer->microseconds[i] == 0 ? outlook(layer, &layer->candidates[i], daring) : INFINITY;
        if (hoped < least) {
            least = hoped;
            best = i;
        }
    }
    return best;
}

int cv_fastest(const cv_surveyed_layer *layer) {
    int best = 0;
    double least = INFINITY;
    for (int i = 0; i < layer->count; i++) {
        if (layer->microseconds[i] > 0 && layer->microseconds[i] < least) {
            least = layer->microseconds[i];
            best = i;
        }
    }
    return best;
}
