/* One call of convolt_quantize. Every model that it runs is written as ONNX and read back, so what
 * it measures is what the file will do. */
#pragma once

#include "quantize/network.h"
#include "quantize/samples.h"

/* A sample that is kept, with what the float model's heads made of it. */
typedef struct {
    size_t index;
    convolt_tensor *inputs, *heads;
    double squared_error; /* at the heads, in the latest model that ran it */
} cv_example;

typedef struct {
    cv_network network;
    cv_feeder feeder;
    convolt_options device;
    bool is_on_gpu;
    convolt_quantize_options options;
    const char **head_names;
    size_t head_count;
    cv_example *held_out; /* from calibration */
    size_t held_out_count;
} cv_job;

/* A session, and the outputs of its latest run. All zeros is a closed one. */
typedef struct {
    convolt_session *session;
    convolt_tensor *outputs;
    size_t output_count;
} cv_runner;

/* Close it after a failure too. Only the float model takes added nodes. */
cv_status cv_runner_open(cv_runner *runner, const cv_job *job, bool quantized,
                         cv_onnx_changes changes);
cv_status cv_runner_run(cv_runner *runner, const cv_example *example);
void cv_runner_close(cv_runner *runner);

/* The failure for an example that makes the value `name` NaN or infinite. */
cv_status cv_not_finite(const cv_example *example, const char *name);
cv_status cv_tell_progress(const cv_job *job, const char *stage, size_t done, size_t total);

/* Gives each signal the shape that it has for the first sample, and sets `is_on_gpu`. */
cv_status cv_find_shapes(cv_job *job);
/* Finds the layers, and runs the float model on all samples, to observe the sites and to keep the
 * examples. */
cv_status cv_calibrate(cv_job *job);
/* Quantises all layers but those that must stay in float for `error` to be within the tolerance. */
cv_status cv_choose_layers(cv_job *job, double *error);
/* Sets the report's agreement and times. On a GPU it changes the job's precision to fp16. */
cv_status cv_compare_models(cv_job *job, convolt_quantize_report *report);
