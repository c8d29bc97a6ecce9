/* The public calls that run a session, and the checks on what callers pass to them. */
#include "runtime/session_run.h"
#include "runtime/array.h"
#include "runtime/parts.h"
#include "runtime/rows.h"
#include "runtime/variant.h"

static cv_status wrong_shape(const convolt_port *port, const convolt_tensor *input) {
    cv_text expected = {0};
    for (int axis = 0; axis < port->rank; axis++) {
        const char *name = port->dim_names[axis];
        if (port->dims[axis] >= 0)
            cv_text_add(&expected, "%s%lld", axis ? "x" : "", (long long)port->dims[axis]);
        else
            cv_text_add(&expected, "%s[%s]", axis ? "x" : "", name ? name : "any");
    }
    cv_tensor given = cv_array_view(input);
    cv_set_message("its shape is %s, but the model takes %s", cv_shape_print(&given.shape).chars,
                   port->rank ? cv_text_string(&expected) : "a scalar");
    cv_text_free(&expected);
    return CONVOLT_INVALID_ARGUMENT;
}

static cv_status match_port(const cv_backend *backend, const convolt_port *port,
                            const convolt_tensor *input) {
    CV_TRY(cv_array_check(backend, input));
    if (input->type != port->type)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "its type is %s, but the model takes %s",
                       convolt_type_name(input->type), convolt_type_name(port->type));
    if (port->rank >= 0 && input->rank != port->rank)
        return wrong_shape(port, input);
    for (int axis = 0; axis < port->rank; axis++)
        if (port->dims[axis] >= 0 && port->dims[axis] != input->dims[axis])
            return wrong_shape(port, input);
    return CONVOLT_OK;
}

static cv_status check_input_shape(const convolt_session *session, const convolt_port *port,
                                   const convolt_tensor *input) {
    return cv_add_context(match_port(session->device.backend, port, input), "input '%s'",
                          port->name);
}

static cv_status check_count(const char *what, const void *tensors, size_t given, size_t expected) {
    if (given != expected)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "the model has %zu %s%s, but the call has %zu",
                       expected, what, expected == 1 ? "" : "s", given);
    if (given && !tensors)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "the list of %ss is NULL", what);
    return CONVOLT_OK;
}

static cv_status check_input_data(const convolt_port *port, const convolt_tensor *input) {
    return cv_add_context(cv_array_check_data(input), "input '%s'", port->name);
}

cv_status cv_session_check_shapes(const convolt_session *session, const convolt_tensor *inputs,
                                  size_t count) {
    if (!session)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "the session is NULL");
    const convolt_model_info *info = convolt_session_model(session);
    CV_TRY(check_count("input", inputs, count, info->input_count));
    for (size_t i = 0; i < count; i++) {
        if (!session->opens_batch) {
            CV_TRY(check_input_shape(session, &info->inputs[i], &inputs[i]));
            continue;
        }
        convolt_port port = info->inputs[i];
        port.dims[0] = i ? inputs->dims[0] : -1;
        CV_TRY(check_input_shape(session, &port, &inputs[i]));
    }
    return CONVOLT_OK;
}

cv_status cv_session_check_inputs(const convolt_session *session, const convolt_tensor *inputs,
                                  size_t count, bool need_data) {
    CV_TRY(cv_session_check_shapes(session, inputs, count));
    const cv_segment *whole = session->program->whole;
    for (size_t i = 0; i < count; i++)
        if (need_data || !whole || cv_segment_reads(whole, (int)i))
            CV_TRY(check_input_data(&convolt_session_model(session)->inputs[i], &inputs[i]));
    return CONVOLT_OK;
}

static cv_status choose_program(const convolt_session *session, const convolt_tensor *inputs,
                                const cv_program **program) {
    *program = session->program;
    if (!cv_session_is_widened_for(session, inputs))
        return CONVOLT_OK;
    bool apart = false;
    *program = session->widened;
    if (inputs->dims[0] > 1)
        CV_TRY(cv_program_keeps_rows(*program, inputs, &apart));
    if (apart)
        return CONVOLT_OK;
    return cv_fail(CONVOLT_INVALID_ARGUMENT,
                   "the model was exported for one row, and its graph does not prove that %lld "
                   "would stay apart",
                   (long long)inputs->dims[0]);
}

static bool has_open_batch(const convolt_model_info *info) {
    for (size_t i = 0; i < info->input_count; i++)
        if (info->inputs[i].rank > 0 && info->inputs[i].dims[0] >= 0)
            return false;
    return true;
}

static cv_status dispatch(const convolt_session *session, const cv_program *program,
                          const cv_call *call) {
    if (program->fed)
        return cv_program_run(program, call);
    bool ran = false;
    if (session->widened || has_open_batch(convolt_session_model(session)))
        CV_TRY(cv_run_in_parts(session->widened ? session->widened : program, call, &ran));
    if (ran)
        return CONVOLT_OK;
    return session->merger && program == session->program ? cv_merger_run(session->merger, call)
                                                          : cv_program_run(program, call);
}

/* A failed run leaves the caller nothing to free. */
static cv_status run_program(const convolt_session *session, const cv_program *program,
                             const cv_call *call) {
    size_t count = convolt_session_model(session)->output_count;
    bool allocates = false;
    for (size_t i = 0; i < count; i++)
        allocates |= !call->outputs[i].data;
    if (!allocates)
        return dispatch(session, program, call);
    bool *ours = cv_alloc(count, sizeof *ours);
    CV_TRY_ALLOC(ours);
    for (size_t i = 0; i < count; i++)
        ours[i] = !call->outputs[i].data;
    cv_status status = dispatch(session, program, call);
    for (size_t i = 0; i < count && status != CONVOLT_OK; i++)
        if (ours[i])
            cv_array_free(program->device->backend, &call->outputs[i], call->stream);
    cv_free(ours);
    return status;
}

/* `inputs` has room for the initializers after the model's own. */
static cv_status run_fed(convolt_session *session, const cv_program *program, cv_call call,
                         const convolt_tensor *const *fed, convolt_tensor *inputs) {
    const convolt_model_info *info = convolt_session_model(session);
    size_t count = 0;
    for (; count < info->input_count; count++)
        inputs[count] = call.inputs[count];
    for (size_t i = 0; i < info->initializer_count; i++) {
        if (!fed[i])
            continue;
        CV_TRY(check_input_shape(session, &info->initializers[i], fed[i]));
        CV_TRY(check_input_data(&info->initializers[i], fed[i]));
        inputs[count++] = *fed[i];
    }
    if (count > info->input_count && program != session->program)
        return cv_fail(
            CONVOLT_INVALID_ARGUMENT,
            "a run that feeds initializers takes only the batch that the model declares");
    if (count > info->input_count)
        CV_TRY(cv_find_variant(session->program, session->model, fed, &program));
    call.inputs = inputs;
    return run_program(session, program, &call);
}

convolt_status convolt_session_run_with(convolt_session *session, const convolt_tensor *inputs,
                                        size_t input_count, convolt_tensor *outputs,
                                        size_t output_count, void *stream,
                                        const convolt_run_options *options) {
    CV_TRY(cv_session_check_inputs(session, inputs, input_count, true));
    const convolt_model_info *info = convolt_session_model(session);
    CV_TRY(check_count("output", outputs, output_count, info->output_count));
    for (size_t i = 0; i < output_count; i++)
        CV_TRY(cv_add_context(cv_array_check_memory(session->device.backend, outputs[i].memory),
                              "output '%s'", info->outputs[i].name));
    cv_call call = {.inputs = inputs,
                    .outputs = outputs,
                    .stream = stream,
                    .stop = options ? options->stop : NULL};
    const cv_program *program = NULL;
    CV_TRY(choose_program(session, inputs, &program));
    if (!options || !options->initializers)
        return run_program(session, program, &call);
    convolt_tensor *all = cv_alloc(input_count + info->initializer_count, sizeof *all);
    CV_TRY_ALLOC(all);
    cv_status status = run_fed(session, program, call, options->initializers, all);
    cv_free(all);
    return status;
}

convolt_status convolt_session_run(convolt_session *session, const convolt_tensor *inputs,
                                   size_t input_count, convolt_tensor *outputs, size_t output_count,
                                   void *stream) {
    return convolt_session_run_with(session, inputs, input_count, outputs, output_count, stream,
                                    NULL);
}

convolt_status convolt_session_profile(convolt_session *session, const convolt_tensor *inputs,
                                       size_t input_count, bool timed, convolt_layer_visitor visit,
                                       void *context, size_t *working_bytes) {
    CV_TRY(cv_session_check_inputs(session, inputs, input_count, timed));
    const cv_program *program = NULL;
    CV_TRY(choose_program(session, inputs, &program));
    cv_backend *backend = session->device.backend;
    size_t output_count = convolt_session_model(session)->output_count;
    convolt_tensor *outputs = cv_alloc(output_count, sizeof *outputs);
    CV_TRY_ALLOC(outputs);
    for (size_t i = 0; i < output_count; i++)
        outputs[i].memory = backend->device_memory ? CONVOLT_DEVICE : CONVOLT_HOST;
    cv_profile profile = {.timed = timed, .visit = visit, .context = context};
    cv_call call = {.inputs = inputs, .outputs = outputs, .profile = &profile, .plan_only = !timed};
    cv_status status = cv_program_run(program, &call);
    for (size_t i = 0; i < output_count; i++)
        cv_array_free(backend, &outputs[i], NULL);
    cv_free(outputs);
    if (working_bytes)
        *working_bytes = profile.working_bytes;
    return status;
}
