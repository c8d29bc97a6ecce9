/* Decides which layers stay in float. Layers' squared errors add up, nearly, so each is measured
 * alone, and those go back to float whose error is largest for the time that they save. */
#include <math.h>
#include <stdlib.h>

#include "quantize/job.h"
#include "runtime/array.h"

/* The error's unit: for each head, its squared deviation from its mean in a usual example. */
static cv_status measure_spreads(const cv_job *job, double *spreads) {
    for (size_t head = 0; head < job->head_count; head++) {
        double count = 0, sum = 0, squares = 0;
        for (size_t e = 0; e < job->held_out_count; e++) {
            const convolt_tensor *result = &job->held_out[e].heads[head];
            const float *y = result->data;
            for (size_t i = cv_array_bytes(result) / sizeof(float); i-- > 0; count++) {
                sum += y[i];
                squares += (double)y[i] * y[i];
            }
            if (!isfinite(squares))
                return cv_not_finite(&job->held_out[e], job->head_names[head]);
        }
        spreads[head] = fmax(squares - sum * sum / count, 0) / (double)job->held_out_count;
    }
    return CONVOLT_OK;
}

static double squared_distance(const convolt_tensor *actual, const convolt_tensor *expected) {
    const float *x = actual->data, *y = expected->data;
    double total = 0;
    for (size_t i = cv_array_bytes(expected) / sizeof(float); i-- > 0;)
        total += (double)(x[i] - y[i]) * (x[i] - y[i]);
    return total;
}

static cv_status measure_example(const cv_job *job, const double *spreads, cv_runner *runner,
                                 cv_example *example) {
    const double most = 1e6; /* stands for an error in a head that never varies */
    CV_TRY(cv_runner_run(runner, example));
    example->squared_error = 0;
    for (size_t i = 0; i < job->head_count; i++) {
        double distance = squared_distance(&runner->outputs[i], &example->heads[i]);
        if (distance != 0)
            example->squared_error += fmin(distance / spreads[i], most) / (double)job->head_count;
    }
    return CONVOLT_OK;
}

static double mean_of_first(const cv_job *job, size_t count) {
    double total = 0;
    for (size_t i = 0; i < count; i++)
        total += job->held_out[i].squared_error;
    return total / (double)count;
}

/* Runs the first `count` examples, with the layers as they stand. */
static cv_status measure(const cv_job *job, const double *spreads, size_t count) {
    cv_runner runner = {0};
    cv_status status = cv_runner_open(
        &runner, job, true,
        (cv_onnx_changes){.outputs = job->head_names, .output_count = job->head_count});
    for (size_t i = 0; i < count && status == CONVOLT_OK; i++)
        status = measure_example(job, spreads, &runner, &job->held_out[i]);
    cv_runner_close(&runner);
    return status;
}

static void quantize_all(cv_network *network, bool quantized) {
    for (int i = 0; i < network->layer_count; i++)
        network->layers[i].quantized = quantized;
}

static int compare_examples(const void *left, const void *right) {
    const cv_example *a = left, *b = right;
    if (a->squared_error != b->squared_error)
        return a->squared_error < b->squared_error ? 1 : -1;
    return a->index < b->index ? -1 : 1;
}

/* Large models try their layers on fewer examples: those that fared worst. */
static size_t choose_trials(const cv_job *job) {
    const double budget = 1.5e12, least = 3; /* the first in multiply-adds */
    const cv_network *network = &job->network;
    double work = 0;
    for (int i = 0; i < network->layer_count; i++)
        work += cv_multiply_adds(&network->layers[i]) * network->layer_count;
    qsort(job->held_out, job->held_out_count, sizeof(cv_example), compare_examples);
    return (size_t)fmin(fmax(budget / work, least), (double)job->held_out_count);
}

/* Float8 layers that read one signal, as attention's three do, are tried and chosen together: one
 * kernel runs them, and the signal is stored once. Returns how many there are. */
static int set_quantized(cv_network *network, const cv_layer *layer, bool quantized) {
    int count = 0;
    for (cv_layer *other = network->layers; other < network->layers + network->layer_count;
         other++) {
        if (other == layer || (network->type == CV_FLOAT8 && other->input == layer->input)) {
            other->quantized = quantized;
            count++;
        }
    }
    return count;
}

/* After a measurement with all layers quantised. */
static cv_status measure_each_layer(cv_job *job, const double *spreads) {
    cv_network *network = &job->network;
    size_t trials = choose_trials(job);
    double to_usual = mean_of_first(job, job->held_out_count) / mean_of_first(job, trials);
    for (int i = 0; i < network->layer_count; i++) {
        CV_TRY(cv_tell_progress(job, "trying layers", (size_t)i, (size_t)network->layer_count));
        if (network->layers[i].squared_error > 0)
            continue;
        quantize_all(network, false);
        int count = set_quantized(network, &network->layers[i], true);
        CV_TRY(measure(job, spreads, trials));
        for (cv_layer *layer = network->layers; layer < network->layers + network->layer_count;
             layer++)
            if (layer->quantized)
                layer->squared_error = mean_of_first(job, trials) * to_usual / count;
    }
    quantize_all(network, true);
    return CONVOLT_OK;
}

/* Leaves one or more layers in float, until `share` of the others' squared error should remain. */
static void leave_in_float(cv_network *network, double share) {
    for (double goal = -1;;) {
        cv_layer *worst = NULL;
        double remaining = 0;
        for (cv_layer *layer = network->layers; layer < network->layers + network->layer_count;
             layer++) {
            if (!layer->quantized)
                continue;
            remaining += layer->squared_error;
            if (!worst ||
                layer->squared_error / layer->saving > worst->squared_error / worst->saving)
                worst = layer;
        }
        if (!worst || remaining <= goal)
            return;
        goal = goal < 0 ? share * remaining : goal;
        set_quantized(network, worst, false);
    }
}

static bool any_is_quantized(const cv_network *network) {
    for (int i = 0; i < network->layer_count; i++)
        if (network->layers[i].quantized)
            return true;
    return false;
}

cv_status cv_choose_layers(cv_job *job, double *error) {
    /* Large errors do not quite add up, so a round takes away this much of them at most. */
    const double least_share = 0.25;
    double allowed = job->options.tolerance * job->options.tolerance;
    double *spreads = cv_region_alloc(&job->network.region, job->head_count, sizeof(double));
    CV_TRY_ALLOC(spreads);
    CV_TRY(measure_spreads(job, spreads));
    quantize_all(&job->network, true);
    for (size_t round = 0; any_is_quantized(&job->network); round++) {
        CV_TRY(cv_tell_progress(job, "measuring", 0, 1));
        CV_TRY(measure(job, spreads, job->held_out_count));
        double squared_error = mean_of_first(job, job->held_out_count);
        *error = sqrt(squared_error);
        if (squared_error <= allowed)
            return CONVOLT_OK;
        if (round == 0)
            CV_TRY(measure_each_layer(job, spreads));
        leave_in_float(&job->network, fmax(allowed / squared_error, least_share));
    }
    return cv_fail(
        CONVOLT_INVALID_ARGUMENT,
        "no layer can be quantised within a tolerance of %g; the last try was off by %.2g",
        job->options.tolerance, *error);
}
