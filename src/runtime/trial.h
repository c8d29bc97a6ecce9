/* Plans that are made only to be timed, on made-up inputs. */
#pragma once

#include "runtime/backend.h"

typedef struct {
    cv_backend *backend;
    cv_plan *plan;
    cv_executable *executable;
} cv_trial;

/* The inputs and then the outputs, in the device's memory. Any plan of one request takes them. */
typedef struct {
    cv_backend *backend;
    convolt_tensor *tensors;
    int input_count, count;
} cv_trial_data;

/* Free each after a failure too. */
cv_status cv_trial_create(const cv_plan_request *request, const cv_pick *picks, cv_trial *trial);
void cv_trial_free(cv_trial *trial);
cv_status cv_trial_data_create(const cv_trial *trial, cv_trial_data *data);
void cv_trial_data_free(cv_trial_data *data);

/* Writes the microseconds of each task. */
cv_status cv_time_tasks(const cv_trial *trial, const cv_trial_data *data, double *microseconds);
/* The mean of back-to-back runs that last a few milliseconds in all. */
cv_status cv_time_runs(const cv_trial *trial, const cv_trial_data *data, double *microseconds);
