#include "runtime/trial.h"

#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "runtime/array.h"

enum { HOST_REPEATS = 3, LEAST_MICROSECONDS = 10000, MOST_RUNS = 1024 };

cv_status cv_trial_create(const cv_plan_request *request, const cv_pick *picks, cv_trial *trial) {
    *trial = (cv_trial){.backend = request->backend};
    cv_plan_request picked = *request;
    picked.picks = picks;
    CV_TRY(cv_plan_create(&picked, &trial->plan));
    return trial->backend->prepare(trial->backend, trial->plan, &trial->executable);
}

void cv_trial_free(cv_trial *trial) {
    if (trial->executable)
        trial->backend->release(trial->backend, trial->executable);
    cv_plan_free(trial->plan);
    *trial = (cv_trial){0};
}

/* Zeros would run faster than real data. Integers stay 0, since they may be indices. */
static void fill(cv_tensor *tensor) {
    memset(tensor->data, 0, cv_tensor_bytes(tensor));
    int64_t count = cv_type_is_float(tensor->type) ? cv_shape_count(&tensor->shape) : 0;
    for (int64_t i = 0; i < count; i++)
        cv_tensor_set_real(tensor, i, (double)(cv_scramble((uint64_t)i + 1) % 256) / 255);
}

static cv_status make_input(cv_backend *backend, const cv_value *value, convolt_tensor *input) {
    cv_tensor *made = NULL;
    CV_TRY(cv_tensor_create(value->type, &value->shape, &made));
    fill(made);
    convolt_tensor source = {.data = made->data};
    cv_array_describe(&source, value->type, &value->shape);
    cv_status status = cv_array_copy(backend, input, &source, NULL);
    cv_tensor_release(made);
    return status;
}

cv_status cv_trial_data_create(const cv_trial *trial, cv_trial_data *data) {
    const cv_graph *graph = trial->plan->graph;
    int count = graph->input_count + graph->output_count;
    *data = (cv_trial_data){trial->backend, cv_alloc((size_t)count, sizeof(convolt_tensor)),
                            graph->input_count, 0};
    CV_TRY_ALLOC(data->tensors);
    for (data->count = 0; data->count < count;) {
        int port = data->count++, output = port - graph->input_count;
        const cv_value *value = output < 0 ? graph->inputs[port] : graph->outputs[output];
        convolt_tensor *tensor = &data->tensors[port];
        tensor->memory = trial->backend->device_memory ? CONVOLT_DEVICE : CONVOLT_HOST;
        cv_array_describe(tensor, value->type, &value->shape);
        CV_TRY(cv_array_allocate(trial->backend, tensor, NULL));
        if (output < 0)
            CV_TRY(make_input(trial->backend, value, tensor));
    }
    return CONVOLT_OK;
}

void cv_trial_data_free(cv_trial_data *data) {
    for (int i = 0; i < data->count; i++)
        cv_array_free(data->backend, &data->tensors[i], NULL);
    cv_free(data->tensors);
    *data = (cv_trial_data){0};
}

static cv_status run(const cv_trial *trial, const cv_trial_data *data, double *microseconds) {
    cv_run call = {.inputs = data->tensors, .outputs = data->tensors + data->input_count};
    call.microseconds = microseconds;
    return trial->backend->run(trial->backend, trial->executable, &call);
}

static cv_status keep_least_times(const cv_trial *trial, const cv_trial_data *data, double *least,
                                  double *latest) {
    CV_TRY(run(trial, data, NULL));
    CV_TRY(run(trial, data, least));
    /* A GPU repeats each task by itself. */
    for (int i = 1; i < HOST_REPEATS && !trial->backend->device_memory; i++) {
        CV_TRY(run(trial, data, latest));
        for (int task = 0; task < trial->plan->task_count; task++)
            least[task] = fmin(least[task], latest[task]);
    }
    return CONVOLT_OK;
}

cv_status cv_time_tasks(const cv_trial *trial, const cv_trial_data *data, double *microseconds) {
    double *latest = cv_alloc((size_t)trial->plan->task_count, sizeof *latest);
    CV_TRY_ALLOC(latest);
    cv_status status = keep_least_times(trial, data, microseconds, latest);
    cv_free(latest);
    return status;
}

static cv_status run_and_wait(const cv_trial *trial, const cv_trial_data *data, int runs) {
    for (int i = 0; i < runs; i++)
        CV_TRY(run(trial, data, NULL));
    const cv_device_memory *device = trial->backend->device_memory;
    return device ? device->device_wait(trial->backend) : CONVOLT_OK;
}

cv_status cv_time_runs(const cv_trial *trial, const cv_trial_data *data, double *microseconds) {
    CV_TRY(run_and_wait(trial, data, 2));
    double elapsed = 0;
    for (int runs = 1; elapsed < LEAST_MICROSECONDS && runs <= MOST_RUNS; runs *= 2) {
        double start = cv_microseconds();
        CV_TRY(run_and_wait(trial, data, runs));
        elapsed = cv_microseconds() - start;
        *microseconds = elapsed / runs;
    }
    return CONVOLT_OK;
}
