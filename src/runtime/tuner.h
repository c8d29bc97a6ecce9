/* Chooses by measurement. Each round times one whole plan, in which every task tries another of its
 * candidates: their kernels compile side by side, and each runs with the caches as they will be. */
#pragma once

#include "runtime/survey.h"
#include "runtime/trial.h"

typedef struct {
    int rounds;
    int trials;    /* for each layer, at most */
    double daring; /* see cv_most_promising */
} cv_tuning_effort;

/* As cv_plan_create. A plan that has no record yet is first tuned, and given one. */
cv_status cv_plan_and_tune(const cv_plan_request *request, cv_plan **plan);

/* Fills in the times of the survey's likeliest candidates. */
cv_status cv_explore(const cv_plan_request *request, const cv_trial_data *data,
                     const cv_tuning_effort *effort, cv_survey *survey);
