/* Asks a copy of the model for the shape and type of each of its values. Planning answers nearly
 * all of that, so little is run and nothing large is stored. */
#include "quantize/job.h"
#include "runtime/array.h"
#include "runtime/session.h"

enum { CAST_LIKE_OPSET = 15 };
/* The outputs for each value: its shape, and a scalar of its type. */
enum { SHAPE, SCALAR, ANSWERS };

static bool is_asked_about(const cv_network *network, const cv_value *value) {
    return !value->constant && (value->user_count > 0 || value->is_output) &&
           cv_onnx_defines(network->editor, value->name);
}

static cv_status write_questions(cv_network *network, cv_onnx_changes *changes) {
    cv_region *region = &network->region;
    cv_encoder *out = &changes->added;
    const char **names = (const char **)cv_region_alloc(
        region, ANSWERS * (size_t)network->signal_count, sizeof *names);
    const char *zero = cv_onnx_new_name(network->editor, "", "zero", region);
    CV_TRY_ALLOC(names && zero);
    changes->outputs = names;
    cv_encode_tensor(out, GRAPH_INITIALIZER, zero, &(cv_tensor){CV_FLOAT32, .data = &(float){0}});
    for (int i = 0; i < network->signal_count; i++) {
        const cv_value *value = network->signals[i].value;
        if (!is_asked_about(network, value))
            continue;
        CV_TRY_ALLOC(names[SHAPE] =
                         cv_onnx_new_name(network->editor, value->name, "shape", region));
        CV_TRY_ALLOC(names[SCALAR] =
                         cv_onnx_new_name(network->editor, value->name, "type", region));
        cv_encode_close(out, cv_encode_node(out, "Shape", CV_NAMES(value->name), names[SHAPE]));
        cv_encode_close(
            out, cv_encode_node(out, "CastLike", CV_NAMES(zero, value->name), names[SCALAR]));
        names += ANSWERS;
        changes->output_count += ANSWERS;
    }
    return CONVOLT_OK;
}

static void read_answers(cv_network *network, const convolt_tensor *answers) {
    for (cv_signal *signal = network->signals; signal < network->signals + network->signal_count;
         signal++) {
        if (!is_asked_about(network, signal->value))
            continue;
        cv_shape *shape = &signal->value->shape;
        shape->rank = (int)answers[SHAPE].dims[0];
        for (int axis = 0; axis < shape->rank; axis++)
            shape->dims[axis] = ((const int64_t *)answers[SHAPE].data)[axis];
        signal->known = answers[SCALAR].type == CONVOLT_FLOAT32 && shape->rank >= 2 &&
                        cv_shape_count(shape) > 0;
        answers += ANSWERS;
    }
}

static cv_status ask(cv_job *job, cv_onnx_changes *changes, cv_runner *runner) {
    CV_TRY(write_questions(&job->network, changes));
    if (changes->output_count == 0)
        return CONVOLT_OK;
    CV_TRY(cv_runner_open(runner, job, false, *changes));
    job->is_on_gpu = runner->session->device.backend->device_memory != NULL;
    CV_TRY(cv_feeder_read(&job->feeder, 0));
    CV_TRY(cv_runner_run(runner, &(cv_example){.inputs = job->feeder.inputs}));
    read_answers(&job->network, runner->outputs);
    return CONVOLT_OK;
}

cv_status cv_find_shapes(cv_job *job) {
    cv_onnx_changes changes = {.least_opset = CAST_LIKE_OPSET};
    cv_runner runner = {0};
    cv_status status = ask(job, &changes, &runner);
    cv_runner_close(&runner);
    cv_encoder_free(&changes.added);
    return status;
}
