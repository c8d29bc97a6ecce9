/* Runs the float model on the samples. */
#include "base/numbers.h"
#include "base/thread_pool.h"
#include "quantize/job.h"
#include "quantize/ranges.h"
#include "runtime/array.h"

enum { HELD_OUT_ONE_IN = 5, MOST_HELD_OUT = 40 };

typedef struct {
    cv_job *job;
    cv_runner runner;
    cv_thread_pool *pool;
    cv_example sample;
    /* The runner's outputs: the heads, and then the sites. */
    const char **names;
    cv_signal **signals;
    bool *is_finite;
    size_t count;
} calibration;

static void expose(calibration *run, cv_signal *signal) {
    run->names[run->count] = signal->value->name;
    run->signals[run->count++] = signal;
}

static cv_status run_sample(calibration *run, size_t index) {
    cv_feeder *feeder = &run->job->feeder;
    CV_TRY(cv_feeder_read(feeder, index));
    run->sample = (cv_example){index * feeder->samples_in_run, .inputs = feeder->inputs};
    return cv_runner_run(&run->runner, &run->sample);
}

static cv_status expose_heads_and_sites(calibration *run) {
    cv_network *network = &run->job->network;
    run->count = 0;
    for (int i = 0; i < network->layer_count; i++)
        if (network->layers[i].result->is_head)
            expose(run, network->layers[i].result);
    run->job->head_names = run->names;
    run->job->head_count = run->count;
    for (int i = 0; i < network->signal_count; i++) {
        cv_signal *site = &network->signals[i];
        if (!site->is_site)
            continue;
        expose(run, site);
        CV_TRY_ALLOC(site->seen = cv_region_alloc(&network->region, (size_t)site->channels,
                                                  sizeof(cv_channel)));
    }
    return cv_runner_open(&run->runner, run->job, false,
                          (cv_onnx_changes){.outputs = run->names, .output_count = run->count});
}

static void observe_site(void *context, int64_t index, int worker) {
    calibration *run = context;
    size_t output = run->job->head_count + (size_t)index;
    (void)worker;
    run->is_finite[output] = cv_observe(run->signals[output], &run->runner.outputs[output]);
}

static cv_status observe_sites(calibration *run) {
    size_t first = run->job->head_count;
    for (size_t i = first; i < run->count; i++) {
        const cv_signal *site = run->signals[i];
        const convolt_tensor *seen = &run->runner.outputs[i];
        if (seen->rank != site->value->shape.rank || seen->dims[site->axis] != site->channels)
            return cv_fail(CONVOLT_UNSUPPORTED,
                           "sample %zu gives '%s' other channels than the first sample does",
                           run->sample.index, site->value->name);
    }
    cv_parallel_for(run->pool, (int64_t)(run->count - first), observe_site, run);
    for (size_t i = first; i < run->count; i++)
        if (!run->is_finite[i])
            return cv_not_finite(&run->sample, run->names[i]);
    return CONVOLT_OK;
}

static convolt_tensor *copy_tensors(cv_region *region, const convolt_tensor *tensors,
                                    size_t count) {
    convolt_tensor *copies = cv_region_copy(region, tensors, count * sizeof *tensors);
    for (size_t i = 0; copies && i < count; i++) {
        copies[i].data = cv_region_copy(region, tensors[i].data, cv_array_bytes(&tensors[i]));
        if (!copies[i].data)
            return NULL;
    }
    return copies;
}

static cv_status keep_example(const calibration *run) {
    cv_network *network = &run->job->network;
    cv_example *kept = &run->job->held_out[run->job->held_out_count++];
    *kept = (cv_example){
        run->sample.index,
        copy_tensors(&network->region, run->sample.inputs, network->model.info.input_count),
        .heads = copy_tensors(&network->region, run->runner.outputs, run->job->head_count)};
    CV_TRY_ALLOC(kept->inputs && kept->heads);
    return CONVOLT_OK;
}

/* Picks evenly, since samples often come sorted by class. */
static bool is_picked(size_t index, size_t picks, size_t count) {
    return (index + 1) * picks / count > index * picks / count;
}

static cv_status run_samples(calibration *run) {
    cv_job *job = run->job;
    size_t count = job->feeder.run_count;
    int64_t batch = (int64_t)job->feeder.samples_in_run;
    size_t held_out = (size_t)cv_min(cv_ceil_div((int64_t)count, HELD_OUT_ONE_IN),
                                     cv_ceil_div(MOST_HELD_OUT, batch));
    for (size_t i = 0; i < count; i++) {
        CV_TRY(run_sample(run, i));
        CV_TRY(is_picked(i, held_out, count) ? keep_example(run) : observe_sites(run));
        CV_TRY(cv_tell_progress(job, "calibrating", i + 1, count));
    }
    return CONVOLT_OK;
}

static cv_status calibrate(calibration *run) {
    cv_job *job = run->job;
    cv_network *network = &job->network;
    cv_region *region = &network->region;
    size_t most = 2 * (size_t)network->signal_count;
    run->names = (const char **)cv_region_alloc(region, most, sizeof(char *));
    run->signals = (cv_signal **)cv_region_alloc(region, most, sizeof(cv_signal *));
    run->is_finite = cv_region_alloc(region, most, sizeof(bool));
    job->held_out = cv_region_alloc(region, MOST_HELD_OUT, sizeof(cv_example));
    CV_TRY_ALLOC(run->names && run->signals && run->is_finite && job->held_out);
    CV_TRY(cv_find_shapes(job));
    CV_TRY(cv_tell_progress(job, "calibrating", 0, job->feeder.run_count));
    network->is_for_gpu = job->is_on_gpu || network->type == CV_FLOAT8;
    CV_TRY(cv_find_layers(network));
    CV_TRY(cv_link_channels(network));
    cv_choose_sites(network);
    CV_TRY(expose_heads_and_sites(run));
    CV_TRY(cv_thread_pool_create(job->device.threads, &run->pool));
    return run_samples(run);
}

cv_status cv_calibrate(cv_job *job) {
    calibration run = {.job = job};
    cv_status status = calibrate(&run);
    cv_thread_pool_free(run.pool);
    cv_runner_close(&run.runner);
    return status;
}
