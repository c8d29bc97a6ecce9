#include "quantize/job.h"

#include "runtime/array.h"

static cv_status read_back(const cv_network *network, bool quantized, cv_onnx_changes changes,
                           convolt_model **model) {
    cv_encoder file = {0};
    cv_status status = quantized ? cv_write_quantized(network, changes, &file)
                                 : cv_onnx_write(network->editor, &changes, &file);
    if (status == CONVOLT_OK)
        status = convolt_model_from_bytes(file.bytes, file.size, model);
    cv_encoder_free(&file);
    return status;
}

cv_status cv_runner_open(cv_runner *runner, const cv_job *job, bool quantized,
                         cv_onnx_changes changes) {
    convolt_model *model = NULL;
    CV_TRY(read_back(&job->network, quantized, changes, &model));
    cv_status status = convolt_session_create(model, &job->device, &runner->session);
    convolt_model_free(model);
    CV_TRY(status);
    size_t count = convolt_session_model(runner->session)->output_count;
    CV_TRY_ALLOC(runner->outputs = cv_alloc(count, sizeof(convolt_tensor)));
    runner->output_count = count;
    return CONVOLT_OK;
}

static void free_outputs(cv_runner *runner) {
    for (size_t i = 0; i < runner->output_count; i++) {
        cv_array_free(NULL, &runner->outputs[i], NULL);
        runner->outputs[i] = (convolt_tensor){0};
    }
}

cv_status cv_runner_run(cv_runner *runner, const cv_example *example) {
    free_outputs(runner);
    return cv_add_context(convolt_session_run(runner->session, example->inputs,
                                              convolt_session_model(runner->session)->input_count,
                                              runner->outputs, runner->output_count, NULL),
                          "sample %zu", example->index);
}

void cv_runner_close(cv_runner *runner) {
    free_outputs(runner);
    cv_free(runner->outputs);
    convolt_session_free(runner->session);
    *runner = (cv_runner){0};
}

cv_status cv_not_finite(const cv_example *example, const char *name) {
    return cv_fail(CONVOLT_INVALID_ARGUMENT, "sample %zu gives NaN or infinity in '%s'",
                   example->index, name);
}

cv_status cv_tell_progress(const cv_job *job, const char *stage, size_t done, size_t total) {
    if (job->options.progress && !job->options.progress(job->options.context, stage, done, total))
        return cv_fail(CONVOLT_STOPPED, "quantising was stopped");
    return CONVOLT_OK;
}
