/* Fits the GPU's cost profile to measured kernels.
 *
 *   fit_costs measure SAMPLES CASE...   adds the times of many candidates to SAMPLES
 *   fit_costs fit SAMPLES CASE...       prints the profile for operators/cost_profiles.c
 *
 * A CASE is PRECISION:BATCH:MODEL, such as fp16:64:resnet50.onnx. Several `measure` processes may
 * share one file and one card. Fitting runs no kernel, so the test double can stand for the card.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "backends/gpu/choose.h"
#include "base/clock.h"
#include "passes/passes.h"
#include "runtime/device.h"
#include "runtime/model.h"
#include "runtime/tuner.h"

enum { MOST_CASES = 64, MOST_SAMPLES = 1 << 16, SWEEPS = 40, SECONDS_FOR_A_CASE = 120 };
static const cv_tuning_effort effort = {.rounds = 1, .trials = 40, .daring = 0.7};

typedef struct {
    const char *name;
    cv_tensor input;
    cv_plan_request request;
    cv_plan *plan;
    cv_survey survey;
} model_case;

static FILE *samples_file;

static void check(cv_status status) {
    if (status != CONVOLT_OK) {
        fprintf(stderr, "fit_costs: %s\n", convolt_error_message());
        exit(EXIT_FAILURE);
    }
}

static void open_case(char *words, model_case *c) {
    c->name = strdup(words);
    const char *precision = strtok(words, ":"), *batch = strtok(NULL, ":"),
               *path = strtok(NULL, "");
    if (!path)
        check(cv_fail(CONVOLT_INVALID_ARGUMENT, "%s is not PRECISION:BATCH:MODEL", c->name));
    convolt_model *model = NULL;
    check(convolt_model_open(path, &model));
    const convolt_port *port = convolt_model_describe(model)->inputs;
    c->input = (cv_tensor){.type = (cv_type)port->type, .shape.rank = port->rank};
    memcpy(c->input.shape.dims, port->dims, sizeof port->dims);
    c->input.shape.dims[0] = strtol(batch, NULL, 10);

    convolt_options options = {"cuda", .precision = strcmp(precision, "fp16") == 0 ? CONVOLT_FP16
                                                                                   : CONVOLT_FP32};
    c->request = (cv_plan_request){.graph = model->imported.graph, .inputs = &c->input};
    check(cv_backend_create(&options, &c->request.backend, NULL));
    check(cv_simplify(model->imported.graph, NULL, &c->request.backend->target));
    check(cv_plan_create(&c->request, &c->plan));
    check(cv_survey_plan(c->request.backend, c->plan, &c->survey));
}

/* Measuring */

static cv_status run_alone_on_card(cv_backend *backend, cv_executable *executable,
                                   const cv_run *run) {
    int lock = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
    flock(lock, LOCK_EX);
    cv_status status = cv_gpu_run(backend, executable, run);
    if (status == CONVOLT_OK)
        status = backend->device_memory->device_wait(backend);
    close(lock);
    return status;
}

static void write_samples(const cv_surveyed_layer *layer) {
    for (int i = 0; i < layer->count; i++) {
        if (layer->microseconds[i] == 0 || !isfinite(layer->microseconds[i]))
            continue;
        fprintf(samples_file, "%" PRIx64 " %s", layer->key, layer->candidates[i].kernel);
        for (int n = 0; n < CV_TILING_NUMBERS; n++)
            fprintf(samples_file, " %d", layer->candidates[i].tiling[n]);
        fprintf(samples_file, " %.2f\n", layer->microseconds[i]);
        fflush(samples_file);
    }
}

static void measure(model_case *c) {
    c->request.backend->run = run_alone_on_card;
    cv_trial first;
    cv_trial_data data;
    check(cv_trial_create(&c->request, NULL, &first));
    check(cv_trial_data_create(&first, &data));
    for (double end = cv_microseconds() + SECONDS_FOR_A_CASE * 1e6; cv_microseconds() < end;)
        check(cv_explore(&c->request, &data, &effort, &c->survey));
    for (const cv_surveyed_layer *layer = c->survey.layers; layer; layer = layer->next)
        write_samples(layer);
    cv_trial_data_free(&data);
    cv_trial_free(&first);
}

/* Fitting */

typedef struct {
    const cv_surveyed_layer *layer;
    cv_candidate candidate;
    double measured, fastest; /* microseconds: its own, and the best of its layer's */
} sample;

static sample samples[MOST_SAMPLES];
static int sample_count;

static const cv_surveyed_layer *find_layer(const model_case *cases, int count, uint64_t key) {
    for (int i = 0; i < count; i++)
        for (const cv_surveyed_layer *layer = cases[i].survey.layers; layer; layer = layer->next)
            if (layer->key == key)
                return layer;
    return NULL;
}

static double estimate(const cv_gpu_traits *traits, const sample *s) {
    return cv_gpu_estimate(traits, s->layer->nodes, s->layer->node_count, &s->candidate);
}

static int by_layer(const void *a, const void *b) {
    uint64_t first = ((const sample *)a)->layer->key, second = ((const sample *)b)->layer->key;
    return (first > second) - (first < second);
}

static int layer_end(int first) {
    int end = first;
    while (end < sample_count && samples[end].layer == samples[first].layer)
        end++;
    return end;
}

static void read_samples(const cv_gpu_traits *traits, const model_case *cases, int count) {
    for (char line[256]; sample_count < MOST_SAMPLES && fgets(line, sizeof line, samples_file);) {
        sample s = {.layer = find_layer(cases, count, strtoull(strtok(line, " "), NULL, 16))};
        snprintf(s.candidate.kernel, sizeof s.candidate.kernel, "%s", strtok(NULL, " "));
        for (int n = 0; n < CV_TILING_NUMBERS; n++)
            s.candidate.tiling[n] = (int)strtol(strtok(NULL, " "), NULL, 10);
        s.measured = strtod(strtok(NULL, " "), NULL);
        /* A time so far below its estimate is of a kernel that ran beside another branch's. */
        if (s.layer && estimate(traits, &s) < 2 * s.measured)
            samples[sample_count++] = s;
    }
    qsort(samples, (size_t)sample_count, sizeof *samples, by_layer);
    for (int first = 0, end = 0; first < sample_count; first = end) {
        double fastest = INFINITY;
        for (end = first; end < layer_end(first); end++)
            fastest = fmin(fastest, samples[end].measured);
        for (int i = first; i < end; i++)
            samples[i].fastest = fastest;
    }
}

typedef struct {
    double miss;   /* the mean of how far estimates are off, as a logarithm */
    double regret; /* the mean time of what they would choose, over the fastest, less 1 */
} quality;

/* The regret is softened, as if near ties were decided by chance, so that it changes smoothly. */
static quality judge(const cv_gpu_traits *traits) {
    const double sharpness = 30;
    quality q = {0};
    int layers = 0;
    for (int first = 0, end = 0; first < sample_count; first = end, layers++) {
        double chances = 0, chosen = 0;
        end = layer_end(first);
        for (const sample *s = &samples[first]; s < &samples[end]; s++) {
            double estimated = estimate(traits, s), chance = pow(s->fastest / estimated, sharpness);
            q.miss += fabs(log(estimated / s->measured)) / sample_count;
            chances += chance;
            chosen += chance * s->measured / s->fastest;
        }
        q.regret += chosen / chances - 1;
    }
    q.regret /= layers;
    return q;
}

static double loss(const cv_gpu_traits *traits) {
    quality q = judge(traits);
    return q.miss + 2 * q.regret;
}

/* A change must earn its keep, so coefficients that the samples say little about stay put. */
static void improve(cv_gpu_traits *traits, double *coefficient, double factor, double *least) {
    const double least_gain = 5e-4;
    double before = *coefficient;
    for (int i = 0; i < 2; i++) {
        *coefficient = i ? before / factor : before * factor;
        double tried = loss(traits);
        if (tried < *least - least_gain) {
            *least = tried;
            return;
        }
    }
    *coefficient = before;
}

static void report(const char *when, const cv_gpu_traits *traits) {
    quality q = judge(traits);
    fprintf(stderr,
            "%s: %d samples, estimates off by %.1f%%, choices %.1f%% slower than the best\n", when,
            sample_count, 100 * q.miss, 100 * q.regret);
}

static void fit(const model_case *cases, int count) {
    cv_gpu_traits traits = ((const cv_gpu_backend *)cases->request.backend)->traits;
    read_samples(&traits, cases, count);
    if (sample_count == 0)
        check(cv_fail(CONVOLT_INVALID_ARGUMENT, "no sample is of these cases"));
    report("before", &traits);
    double least = loss(&traits);
    for (int sweep = 0; sweep < SWEEPS; sweep++) {
        double factor = 1 + 0.4 / (1 << sweep % 4);
#define IMPROVE(name) improve(&traits, &traits.costs.name, factor, &least);
        CV_GPU_COEFFICIENTS(IMPROVE)
    }
    report("after", &traits);
    printf("const cv_gpu_coefficients cv_%s_costs = {\n    .name = \"%s\",\n", traits.costs.name,
           traits.costs.name);
#define PRINT(name) printf("    ." #name " = %.4g,\n", traits.costs.name);
    CV_GPU_COEFFICIENTS(PRINT)
    puts("};");
}

int main(int count, char **arguments) {
    static model_case cases[MOST_CASES];
    bool fits = count > 1 && strcmp(arguments[1], "fit") == 0;
    if (count < 4 || count - 3 > MOST_CASES || (!fits && strcmp(arguments[1], "measure") != 0)) {
        fputs("Usage: fit_costs measure|fit SAMPLES PRECISION:BATCH:MODEL...\n", stderr);
        return EXIT_FAILURE;
    }
    if (!(samples_file = fopen(arguments[2], fits ? "r" : "a"))) {
        perror(arguments[2]);
        return EXIT_FAILURE;
    }
    for (int i = 3; i < count; i++) {
        open_case(arguments[i], &cases[i - 3]);
        if (!fits)
            measure(&cases[i - 3]);
    }
    if (fits)
        fit(cases, count - 3);
    return EXIT_SUCCESS;
}
