#include "runtime/tuner.h"

#include <math.h>
#include <string.h>

#include "runtime/tuning_record.h"

enum { FINALISTS = 3, HEATS = 5 };
static const cv_tuning_effort usual_effort = {.rounds = 18, .trials = 12, .daring = 0.4};
static const double least_gain = 0.005, shortest_time = 0.05;

static cv_pick pick_of(const cv_surveyed_layer *layer, int candidate) {
    return (cv_pick){layer->node_count, layer->candidates[candidate]};
}

/* Of the tasks that could begin here, the one that has had the fewest of its trials; or NULL. */
static cv_surveyed_layer *least_explored(const cv_site *site, const cv_tuning_effort *effort) {
    cv_surveyed_layer *found = NULL;
    for (int count = 1; count <= site->length; count++) {
        cv_surveyed_layer *layer = site->layers[count];
        if (layer && layer->tried < layer->count && layer->tried < effort->trials &&
            (!found || layer->tried < found->tried))
            found = layer;
    }
    return found;
}

typedef struct {
    cv_pick *picks;
    double **results; /* by site: where the time of its task goes, if that is a trial */
    double *times;    /* by task */
} round_plan;

/* A site with nothing left to try runs alone, so that those after it get their turn. */
static int plan_round(cv_survey *survey, const cv_tuning_effort *effort, const round_plan *round) {
    int trials = 0;
    memset(round->picks, 0, (size_t)survey->site_count * sizeof *round->picks);
    for (int at = 0; at < survey->site_count; at++) {
        const cv_site *site = &survey->sites[at];
        round->results[at] = NULL;
        if (round->picks[at].node_count < 0)
            continue;
        cv_surveyed_layer *layer = least_explored(site, effort);
        if (!layer) {
            if (site->layers[1])
                round->picks[at] = pick_of(site->layers[1], cv_fastest(site->layers[1]));
            continue;
        }
        int candidate = cv_most_promising(layer, effort->daring);
        round->picks[at] = pick_of(layer, candidate);
        *(round->results[at] = &layer->microseconds[candidate]) = INFINITY;
        layer->tried++;
        trials++;
        for (int n = 1; n < layer->node_count; n++)
            round->picks[site->chain[n]->position].node_count = -1;
    }
    return trials;
}

static cv_status time_round(const cv_plan_request *request, const cv_trial_data *data,
                            const round_plan *round) {
    cv_plan_request in_order = *request;
    in_order.is_in_order = true; /* or a task could hide behind another */
    cv_trial trial;
    cv_status status = cv_trial_create(&in_order, round->picks, &trial);
    if (status == CONVOLT_OK)
        status = cv_time_tasks(&trial, data, round->times);
    for (int i = 0; status == CONVOLT_OK && i < trial.plan->task_count; i++) {
        const cv_plan_task *task = &trial.plan->tasks[i];
        double *result = round->results[task->nodes[0]->position];
        if (result && task->is_tuned)
            *result = fmax(round->times[i], shortest_time);
    }
    cv_trial_free(&trial);
    return status;
}

cv_status cv_explore(const cv_plan_request *request, const cv_trial_data *data,
                     const cv_tuning_effort *effort, cv_survey *survey) {
    size_t count = (size_t)survey->site_count;
    round_plan round = {cv_region_alloc(&survey->region, count, sizeof(cv_pick)),
                        (double **)cv_region_alloc(&survey->region, count, sizeof(double *)),
                        cv_region_alloc(&survey->region, count, sizeof(double))};
    CV_TRY_ALLOC(round.picks && round.results && round.times);
    for (int i = 0; i < effort->rounds && plan_round(survey, effort, &round) > 0; i++)
        CV_TRY(time_round(request, data, &round));
    return CONVOLT_OK;
}

static double least_time(const cv_surveyed_layer *layer) {
    double time = layer ? layer->microseconds[cv_fastest(layer)] : 0;
    return time > 0 ? time : NAN;
}

/* From the last node back, so that a chain is weighed with the best that can follow it. */
static void pick_fastest_chains(const cv_survey *survey, double *gains, cv_pick *picks) {
    for (int at = survey->site_count - 1; at >= 0; at--) {
        const cv_site *site = &survey->sites[at];
        double apart = 0;
        gains[at] = 0;
        for (int count = 1; count <= site->length; count++) {
            const cv_site *last = &survey->sites[site->chain[count - 1]->position];
            apart += least_time(last->layers[1]);
            double gain = (count > 1 ? apart - least_time(site->layers[count]) : 0) +
                          (last->length > 1 ? gains[last->chain[1]->position] : 0);
            if (site->layers[count] && (count == 1 || gain > gains[at])) {
                gains[at] = gain;
                picks[at] = pick_of(site->layers[count], cv_fastest(site->layers[count]));
            }
        }
    }
}

/* The plan's own tasks: as they are, and each with its fastest candidate. */
static void pick_planned_chains(const cv_survey *survey, const cv_plan *plan, cv_pick *as_planned,
                                cv_pick *fastest) {
    for (int i = 0; i < plan->task_count; i++) {
        const cv_plan_task *task = &plan->tasks[i];
        int at = task->nodes[0]->position;
        const cv_surveyed_layer *layer = survey->sites[at].layers[task->node_count];
        as_planned[at] = (cv_pick){task->node_count, task->choice};
        fastest[at] = least_time(layer) > 0 ? pick_of(layer, cv_fastest(layer)) : as_planned[at];
    }
}

typedef struct {
    cv_trial trials[FINALISTS]; /* the first is the untuned plan */
    cv_pick *picks[FINALISTS];
    cv_trial_data data;
    cv_survey survey;
} contest;

/* Tasks that were timed one by one may not add up, so whole runs have the last word. */
static cv_status find_winner(const cv_plan_request *request, contest *c, int *winner) {
    double least[FINALISTS];
    for (int i = 1; i < FINALISTS; i++)
        CV_TRY(cv_trial_create(request, c->picks[i], &c->trials[i]));
    for (int heat = 0; heat < HEATS * FINALISTS; heat++) {
        int i = heat % FINALISTS;
        double time = 0;
        CV_TRY(cv_time_runs(&c->trials[i], &c->data, &time));
        least[i] = heat < FINALISTS ? time : fmin(least[i], time);
    }
    least[0] *= 1 - least_gain;
    *winner = 0;
    for (int i = 1; i < FINALISTS; i++)
        *winner = least[i] < least[*winner] ? i : *winner;
    return CONVOLT_OK;
}

static cv_status tune(const cv_plan_request *request, contest *c, cv_plan **plan) {
    CV_TRY(cv_trial_create(request, NULL, &c->trials[0]));
    const cv_plan *untuned = c->trials[0].plan;
    CV_TRY(cv_trial_data_create(&c->trials[0], &c->data));
    CV_TRY(cv_survey_plan(request->backend, untuned, &c->survey));
    CV_TRY(cv_explore(request, &c->data, &usual_effort, &c->survey));

    size_t count = (size_t)untuned->node_count;
    double *gains = cv_region_alloc(&c->survey.region, count, sizeof *gains);
    CV_TRY_ALLOC(gains);
    for (int i = 0; i < FINALISTS; i++)
        CV_TRY_ALLOC(c->picks[i] = cv_region_alloc(&c->survey.region, count, sizeof(cv_pick)));
    pick_planned_chains(&c->survey, untuned, c->picks[0], c->picks[1]);
    pick_fastest_chains(&c->survey, gains, c->picks[2]);
    int winner = 0;
    CV_TRY(find_winner(request, c, &winner));
    cv_write_tuning_record(request->backend, untuned, c->picks[winner]);
    cv_plan_request tuned = *request;
    tuned.picks = c->picks[winner];
    return cv_plan_create(&tuned, plan);
}

static bool needs_tuning(const cv_backend *backend, const cv_plan *plan) {
    bool needs = false;
    for (int i = 0; i < plan->task_count; i++)
        needs |= !plan->tasks[i].is_tuned;
    return needs && backend->list_candidates;
}

cv_status cv_plan_and_tune(const cv_plan_request *request, cv_plan **plan) {
    CV_TRY(cv_plan_create(request, plan));
    if (!needs_tuning(request->backend, *plan))
        return CONVOLT_OK;
    cv_plan_free(*plan);
    *plan = NULL;
    contest c = {0};
    cv_status status = cv_add_context(tune(request, &c, plan), "while tuning");
    cv_region_free(&c.survey.region);
    cv_trial_data_free(&c.data);
    for (int i = 0; i < FINALISTS; i++)
        cv_trial_free(&c.trials[i]);
    return status;
}
