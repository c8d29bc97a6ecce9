/* Runs the whole float and quantised models beside each other, for the report. */
#include <math.h>

#include "base/clock.h"
#include "ops/axes.h"
#include "quantize/job.h"
#include "runtime/array.h"

enum { FLOAT, QUANTIZED, SIDES };

/* A model classifies if its only output is a row of scores for each input. */
static int64_t class_count(const cv_runner *runner) {
    cv_tensor scores = cv_array_view(&runner->outputs[0]);
    bool classifies = runner->output_count == 1 && scores.type == CV_FLOAT32 &&
                      scores.shape.rank >= 2 && scores.shape.dims[1] > 1 &&
                      cv_shape_span(&scores.shape, 2, scores.shape.rank) == 1;
    return classifies ? scores.shape.dims[1] : 0;
}

static int64_t best_class(const cv_runner *runner, int64_t row, int64_t classes) {
    const float *scores = (const float *)runner->outputs[0].data + row * classes;
    int64_t best = 0;
    for (int64_t i = 1; i < classes; i++)
        best = scores[i] > scores[best] ? i : best;
    return best;
}

static cv_status measure_agreement(const cv_job *job, cv_runner *runners, double *agreement) {
    int64_t rows = 0, same = 0;
    *agreement = NAN;
    for (size_t i = 0; i < job->held_out_count; i++) {
        for (int side = 0; side < SIDES; side++)
            CV_TRY(cv_runner_run(&runners[side], &job->held_out[i]));
        int64_t classes = class_count(&runners[FLOAT]);
        const convolt_tensor *scores = &runners[FLOAT].outputs[0];
        if (!classes || cv_array_bytes(scores) != cv_array_bytes(&runners[QUANTIZED].outputs[0]))
            return CONVOLT_OK;
        for (int64_t row = 0; row < scores->dims[0]; row++, rows++)
            same += best_class(&runners[FLOAT], row, classes) ==
                    best_class(&runners[QUANTIZED], row, classes);
    }
    *agreement = (double)same / (double)rows;
    return CONVOLT_OK;
}

/* The best of several runs. */
static cv_status measure_time(cv_runner *runner, const cv_example *example, double *microseconds) {
    enum { LEAST_RUNS = 3, MOST_RUNS = 50, BUDGET_MICROSECONDS = 300000 };
    double start = cv_microseconds(), last = start;
    *microseconds = INFINITY;
    for (int run = 0; run < MOST_RUNS && (run < LEAST_RUNS || last - start < BUDGET_MICROSECONDS);
         run++) {
        CV_TRY(cv_runner_run(runner, example));
        double now = cv_microseconds();
        *microseconds = fmin(*microseconds, now - last);
        last = now;
    }
    return CONVOLT_OK;
}

static cv_status compare(const cv_job *job, cv_runner *runners, convolt_quantize_report *report) {
    const cv_example *first = &job->held_out[0];
    CV_TRY(measure_agreement(job, runners, &report->agreement));
    CV_TRY(measure_time(&runners[FLOAT], first, &report->float_microseconds));
    return measure_time(&runners[QUANTIZED], first, &report->quantized_microseconds);
}

cv_status cv_compare_models(cv_job *job, convolt_quantize_report *report) {
    /* That is what 8 bits have to beat there, and what the layers left in float will run in. */
    if (job->is_on_gpu)
        job->device.precision = CONVOLT_FP16;
    cv_runner runners[SIDES] = {0};
    cv_status status = CONVOLT_OK;
    for (int side = 0; side < SIDES && status == CONVOLT_OK; side++)
        status = cv_runner_open(&runners[side], job, side == QUANTIZED, (cv_onnx_changes){0});
    if (status == CONVOLT_OK)
        status = compare(job, runners, report);
    for (int side = 0; side < SIDES; side++)
        cv_runner_close(&runners[side]);
    return status;
}
