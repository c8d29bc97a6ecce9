/* The public call: its checks, the order of the work, the file and the report. */
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/mapped_file.h"
#include "base/paths.h"
#include "base/text.h"
#include "quantize/job.h"

#define DEFAULT_TOLERANCE 0.08
enum { LEAST_SAMPLES = 10 };

typedef struct {
    convolt_quantize_report report; /* first, so that its address is this struct's */
    cv_region region;
} owned_report;

static bool asks_for_float8(const convolt_quantize_options *options) {
    return options->type && strcmp(options->type, "fp8") == 0;
}

static cv_status check_request(const cv_job *job, const convolt_samples *samples) {
    const convolt_quantize_options *options = &job->options;
    if (options->type && strcmp(options->type, "int8") != 0 && !asks_for_float8(options))
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "the type must be int8 or fp8, not '%.40s'",
                       options->type);
    if (!(options->tolerance >= 0))
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "the tolerance is %g, not 0 or more",
                       options->tolerance);
    for (int i = 0; i < CV_COUNT(options->reserved); i++)
        if (options->reserved[i])
            return cv_fail(CONVOLT_INVALID_ARGUMENT, "the reserved options must be zeros");
    if (job->device.precision != CONVOLT_FP32)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "quantising measures against fp32 only");
    if (samples->count < LEAST_SAMPLES)
        return cv_fail(CONVOLT_INVALID_ARGUMENT,
                       "quantising needs at least %d samples, and about 100 are usual; it got %zu",
                       LEAST_SAMPLES, samples->count);
    return CONVOLT_OK;
}

static cv_status write_failure(const char *path) {
    return cv_fail(CONVOLT_IO_ERROR, "cannot write %s: %m", path);
}

/* Before the work, so that none is wasted. */
static cv_status check_output(const cv_network *network, const char *path) {
    if (cv_onnx_is_read_from(network->editor, path))
        return cv_fail(CONVOLT_INVALID_ARGUMENT,
                       "cannot write %s: it holds the model that is being quantised", path);
    struct stat facts;
    if (stat(path, &facts) == 0 && !S_ISREG(facts.st_mode))
        return cv_fail(CONVOLT_IO_ERROR, "cannot write %s: it is not a regular file", path);
    cv_text folder = {0};
    cv_text_add(&folder, "%.*s.", cv_folder_length(path), path);
    cv_status status = folder.status;
    if (status == CONVOLT_OK && access(folder.chars, W_OK) != 0)
        status = write_failure(path);
    cv_text_free(&folder);
    return status;
}

static cv_status write_through(const char *draft, const char *path, const cv_encoder *model) {
    FILE *file = fopen(draft, "wxe");
    if (!file)
        return write_failure(path);
    bool written = fwrite(model->bytes, 1, model->size, file) == model->size && fflush(file) == 0 &&
                   fsync(fileno(file)) == 0;
    if (fclose(file) == 0 && written && rename(draft, path) == 0)
        return CONVOLT_OK;
    cv_status status = write_failure(path);
    unlink(draft);
    return status;
}

static cv_status save(const char *path, const cv_encoder *model) {
    if (model->size > INT32_MAX)
        return cv_fail(CONVOLT_UNSUPPORTED, "the result is larger than an ONNX file's 2 GB");
    cv_text draft = {0};
    cv_text_add(&draft, "%.*s.convolt-%d-%.0f", cv_folder_length(path), path,
                (int)syscall(SYS_gettid), cv_microseconds());
    cv_status status = draft.status ? draft.status : write_through(draft.chars, path, model);
    cv_text_free(&draft);
    return status;
}

static cv_status list_float_layer(owned_report *owned, convolt_float_layer *list,
                                  const cv_node *node, double error) {
    const char *name = cv_region_string(&owned->region, node->name, strlen(node->name));
    CV_TRY_ALLOC(name);
    list[owned->report.float_layer_count++] = (convolt_float_layer){name, error};
    return CONVOLT_OK;
}

static cv_status list_layers(const cv_network *network, owned_report *owned) {
    convolt_float_layer *list = cv_region_alloc(
        &owned->region, (size_t)network->layer_count + (size_t)network->unsuited_count,
        sizeof *list);
    CV_TRY_ALLOC(owned->report.float_layers = list);
    for (int i = 0; i < network->layer_count; i++) {
        const cv_layer *layer = &network->layers[i];
        owned->report.quantized_layer_count += layer->quantized;
        if (!layer->quantized)
            CV_TRY(list_float_layer(owned, list, layer->node, sqrt(layer->squared_error)));
    }
    for (int i = 0; i < network->unsuited_count; i++)
        CV_TRY(list_float_layer(owned, list, network->unsuited[i], NAN));
    return CONVOLT_OK;
}

static cv_status quantize(cv_job *job, const cv_model_source *source,
                          const convolt_samples *samples, const char *output, cv_encoder *model,
                          owned_report *owned) {
    cv_network *network = &job->network;
    convolt_quantize_report *report = &owned->report;
    network->type = asks_for_float8(&job->options) ? CV_FLOAT8 : CV_INT8;
    CV_TRY(cv_add_context(cv_network_read(network, source), "%s", source->path));
    CV_TRY(check_output(network, output));
    CV_TRY(cv_feeder_start(&job->feeder, samples, &network->model.info, &network->region));
    CV_TRY(cv_calibrate(job));
    CV_TRY(cv_tell_progress(job, "rounding", 0, (size_t)network->layer_count));
    if (network->type == CV_FLOAT8) {
        cv_choose_float8_scales(network);
    } else {
        CV_TRY(cv_weigh_channels(network));
        CV_TRY(cv_balance_channels(network));
    }
    for (int i = 0; i < network->layer_count; i++) {
        CV_TRY(cv_round_layer(network, &network->layers[i]));
        CV_TRY(cv_tell_progress(job, "rounding", (size_t)i + 1, (size_t)network->layer_count));
    }
    CV_TRY(cv_choose_layers(job, &report->error));
    CV_TRY(cv_compare_models(job, report));
    CV_TRY(cv_write_quantized(network, (cv_onnx_changes){0}, model));
    CV_TRY(list_layers(network, owned));
    report->held_out = job->held_out_count * job->feeder.samples_in_run;
    report->calibrated = job->feeder.run_count * job->feeder.samples_in_run - report->held_out;
    report->tolerance = job->options.tolerance;
    report->file_bytes = model->size;
    CV_TRY(cv_tell_progress(job, "measuring", 1, 1));
    return save(output, model);
}

convolt_status convolt_quantize(const char *path, const convolt_samples *samples,
                                const char *output, const convolt_options *options,
                                const convolt_quantize_options *quantize_options,
                                convolt_quantize_report **report) {
    if (report)
        *report = NULL;
    if (!path || !samples || !samples->read || !output || !*output)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "the model, the samples or the output is missing");
    cv_job job = {0};
    job.device = options ? *options : job.device;
    job.options = quantize_options ? *quantize_options : job.options;
    CV_TRY(check_request(&job, samples));
    job.options.tolerance = job.options.tolerance ? job.options.tolerance : DEFAULT_TOLERANCE;

    cv_mapped_file file;
    CV_TRY(cv_mapped_file_open(path, &file));
    cv_model_source source = {.bytes = file.bytes, .size = file.size, .path = path};
    cv_encoder model = {0};
    owned_report *owned = cv_alloc(1, sizeof *owned);
    cv_status status =
        owned ? quantize(&job, &source, samples, output, &model, owned) : CONVOLT_OUT_OF_MEMORY;
    cv_encoder_free(&model);
    cv_network_free(&job.network);
    cv_mapped_file_close(&file);
    if (status == CONVOLT_OK && report)
        *report = &owned->report;
    else
        convolt_quantize_report_free((convolt_quantize_report *)owned);
    return status;
}

void convolt_quantize_report_free(convolt_quantize_report *report) {
    if (report)
        cv_region_free(&((owned_report *)report)->region);
    cv_free(report);
}
