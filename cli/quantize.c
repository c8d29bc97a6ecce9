/* convolt quantize. */
#include <math.h>

#include "commands.h"
#include "feeds.h"
#include "progress.h"
#include "tensors.h"

typedef struct {
    convolt_session *session;
    const options *options;
    const convolt_model_info *model;
    source_list *lists;
    convolt_tensor *held; /* for each input: what its latest file gave */
    const char *path;     /* of a file that is being read or run */
    progress progress;
} quantizer;

static bool load(quantizer *job, size_t input, size_t index) {
    convolt_tensor feed, *held = &job->held[input];
    convolt_tensor_free(job->session, held, NULL);
    if (!feed_from_file(job->session, job->options, input, job->lists[input].items[index].path,
                        &feed))
        return false;
    bool copied = copy_tensor(job->session, &feed, CONVOLT_HOST, held);
    convolt_tensor_free(job->session, &feed, NULL);
    return copied;
}

/* A file that is given alone may be a stack of samples. Otherwise all samples share it. */
static size_t samples_of(const quantizer *job, size_t input) {
    const convolt_tensor *held = &job->held[input];
    if (job->lists[input].count > 1)
        return job->lists[input].count;
    bool is_stack =
        held->rank > 0 && held->dims[0] > 0 && held->dims[0] != job->model->inputs[input].dims[0];
    return is_stack ? (size_t)held->dims[0] : 1;
}

static bool count_samples(quantizer *job, size_t *count) {
    *count = 1;
    for (size_t i = 0; i < job->model->input_count; i++) {
        const char *name = job->model->inputs[i].name;
        if (job->lists[i].count == 0)
            return fail("input '%s' has no samples; give a folder of about 100", name);
        if (job->lists[i].count == 1 && !load(job, i, 0))
            return false;
        size_t own = samples_of(job, i);
        if (own > 1 && *count > 1 && own != *count)
            return fail("input '%s' has %zu samples, but another has %zu", name, own, *count);
        *count = own > 1 ? own : *count;
    }
    return true;
}

static bool read_sample(void *context, size_t index, convolt_tensor *inputs) {
    quantizer *job = context;
    for (size_t i = 0; i < job->model->input_count; i++) {
        bool has_many_files = job->lists[i].count > 1;
        if (has_many_files && !load(job, i, index))
            return false;
        if (has_many_files)
            job->path = job->lists[i].items[index].path;
        bool is_stack = !has_many_files && samples_of(job, i) > 1;
        inputs[i] = is_stack ? tensor_row(&job->held[i], index) : job->held[i];
    }
    return true;
}

static bool show_progress(void *context, const char *stage, size_t done, size_t total) {
    quantizer *job = context;
    job->path = NULL;
    if (!job->progress.stage || strcmp(job->progress.stage, stage) != 0) {
        progress_hide(&job->progress);
        job->progress = progress_start(total);
        job->progress.stage = stage;
    }
    progress_show(&job->progress, done);
    return true;
}

static void print_text_report(const options *options, const convolt_quantize_report *report) {
    fputs("Wrote ", stdout);
    print_text(stdout, options->output_file);
    printf(" (%s), with %zu of %zu layers in 8 bits.\n",
           amount_text((double)report->file_bytes, "B").chars, report->quantized_layer_count,
           report->quantized_layer_count + report->float_layer_count);
    if (report->float_layer_count)
        puts("Left in float, with the error that each would add:");
    for (size_t i = 0; i < report->float_layer_count; i++) {
        const convolt_float_layer *layer = &report->float_layers[i];
        if (isnan(layer->error))
            printf("  %-11s  ", "unsupported");
        else
            printf("  %11.4f  ", layer->error);
        print_text(stdout, layer->name);
        putchar('\n');
    }
    printf("Calibrated on %zu samples. On %zu others:\n", report->calibrated, report->held_out);
    printf("  Error  %.4f, within a tolerance of %g\n", report->error, report->tolerance);
    if (!isnan(report->agreement))
        printf("  Top-1  the same as float's for %.0f%%\n", 100 * report->agreement);
    printf("  Speed  %.2fx float's: %s in place of %s\n",
           report->float_microseconds / report->quantized_microseconds,
           time_text(report->quantized_microseconds * 1e-6).chars,
           time_text(report->float_microseconds * 1e-6).chars);
    if (options->type && strcmp(options->type, "fp8") == 0)
        puts("FP8 saves time on Ada, Hopper and later GPUs, and most in large batches.");
}

static void print_json_report(const options *options, const convolt_quantize_report *report) {
    json out = {.file = stdout};
    json_object(&out, NULL);
    json_string(&out, "output", options->output_file);
    json_integer(&out, "file_bytes", (int64_t)report->file_bytes);
    json_integer(&out, "calibrated", (int64_t)report->calibrated);
    json_integer(&out, "held_out", (int64_t)report->held_out);
    json_integer(&out, "quantized_layers", (int64_t)report->quantized_layer_count);
    json_array(&out, "float_layers");
    for (size_t i = 0; i < report->float_layer_count; i++) {
        json_object(&out, NULL);
        json_string(&out, "name", report->float_layers[i].name);
        json_number(&out, "error", report->float_layers[i].error);
        json_end(&out);
    }
    json_end(&out);
    json_number(&out, "error", report->error);
    json_number(&out, "tolerance", report->tolerance);
    json_number(&out, "agreement", report->agreement);
    json_rounded(&out, "float_microseconds", report->float_microseconds, 1);
    json_rounded(&out, "quantized_microseconds", report->quantized_microseconds, 1);
    json_end(&out);
}

static bool quantize(quantizer *job) {
    const options *options = job->options;
    convolt_samples samples = {.read = read_sample, .context = job};
    if (!count_samples(job, &samples.count))
        return false;
    convolt_quantize_options settings = {options->type, options->tolerance, show_progress,
                                         .context = job};
    convolt_quantize_report *report;
    convolt_status status = convolt_quantize(options->model, &samples, options->output_file,
                                             &options->session, &settings, &report);
    progress_hide(&job->progress);
    if (status == CONVOLT_STOPPED) /* by read_sample, which has set the cause */
        return false;
    if (!(job->path ? check_run(job->model, options, job->held, status) : check(status)))
        return job->path && fail_about(job->path);
    (options->json ? print_json_report : print_text_report)(options, report);
    convolt_quantize_report_free(report);
    return true;
}

bool command_quantize(convolt_session *session, const options *options) {
    const convolt_model_info *model = convolt_session_model(session);
    quantizer job = {session, options, model,
                     .held = allocate(model->input_count, sizeof(convolt_tensor))};
    bool done = sources_collect(model, options, &job.lists) && quantize(&job);
    sources_free(model, job.lists);
    free_tensors(session, job.held, model->input_count);
    return done;
}
