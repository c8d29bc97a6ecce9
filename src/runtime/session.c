#include "runtime/session.h"

#include <string.h>

#include "graph/builder.h"
#include "passes/passes.h"
#include "runtime/array.h"
#include "runtime/parts.h"
#include "runtime/widen.h"

static bool has_fixed_shapes(const convolt_model_info *info) {
    for (size_t i = 0; i < info->input_count; i++)
        if (!cv_port_is_fixed(&info->inputs[i]))
            return false;
    return true;
}

/* `inputs` are as the model declares them. */
static cv_status widen_if_needed(convolt_session *session, const convolt_tensor *inputs,
                                 bool may_open) {
    const cv_program *program = session->program;
    session->opens_batch =
        may_open && program->device->backend->device_memory && program->graph->input_count > 0;
    for (int i = 0; i < program->graph->input_count; i++)
        session->opens_batch &= inputs[i].rank > 0 && inputs[i].dims[0] == 1;
    if (!session->opens_batch && !cv_part_rows(program, inputs))
        return CONVOLT_OK;
    /* The parts of a fixed batch all have one shape. */
    return cv_widen(program, inputs->dims[0], !session->opens_batch, &session->widened);
}

static cv_status plan_declared_shapes(convolt_session *session, bool may_open) {
    const convolt_model_info *info = convolt_session_model(session);
    convolt_tensor *tensors = cv_alloc(info->input_count + info->output_count, sizeof *tensors);
    CV_TRY_ALLOC(tensors);
    cv_status status = CONVOLT_OK;
    for (size_t i = 0; i < info->input_count && status == CONVOLT_OK; i++) {
        tensors[i] = (convolt_tensor){.type = info->inputs[i].type, .rank = info->inputs[i].rank};
        memcpy(tensors[i].dims, info->inputs[i].dims, sizeof tensors[i].dims);
        if (cv_array_check(NULL, &tensors[i]) != CONVOLT_OK)
            status = cv_add_context(CONVOLT_INVALID_MODEL, "input '%s'", info->inputs[i].name);
    }
    cv_call call = {.inputs = tensors, .outputs = tensors + info->input_count, .plan_only = true};
    if (status == CONVOLT_OK)
        status = widen_if_needed(session, tensors, may_open);
    if (!session->merger && !session->widened)
        cv_segment_plan_only_once(session->program->whole);
    if (status == CONVOLT_OK)
        status = cv_program_run(session->program, &call);
    cv_free(tensors);
    return status;
}

/* Takes `graph`. */
static cv_status build_program(convolt_session *session, cv_graph *graph,
                               const convolt_options *options) {
    const convolt_model_info *info = convolt_session_model(session);
    cv_status status = cv_device_open(&session->device, options);
    if (status == CONVOLT_OK)
        status = cv_simplify(graph, info->inputs, &session->device.backend->target);
    if (status != CONVOLT_OK) {
        cv_graph_free(graph);
        return status;
    }
    return cv_program_create(&session->device, graph, has_fixed_shapes(info), &session->program);
}

cv_status cv_session_create(const convolt_model *model, cv_graph *graph,
                            const convolt_options *options, convolt_session **result) {
    convolt_session *session = cv_alloc(1, sizeof *session);
    if (!session) {
        cv_graph_free(graph);
        return CONVOLT_OUT_OF_MEMORY;
    }
    session->model = cv_model_retain(model);
    cv_status status = build_program(session, graph, options);
    if (status == CONVOLT_OK)
        *result = session;
    else
        convolt_session_free(session);
    return status;
}

static cv_status start_merging(convolt_session *session, int64_t max_batch) {
    if (max_batch < 0 || max_batch > CV_LARGEST_MAX_BATCH)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "max_batch must be from 0 to %d, not %lld",
                       CV_LARGEST_MAX_BATCH, (long long)max_batch);
    if (max_batch < 2)
        return CONVOLT_OK;
    CV_TRY(cv_add_context(cv_merger_create(session->program, convolt_session_model(session),
                                           (int)max_batch, &session->merger),
                          "max_batch"));
    cv_text *notice = &session->device.notice;
    if (!session->merger)
        cv_text_add(notice,
                    "%smax_batch has no effect, since the graph does not prove that a batch "
                    "would keep its rows apart",
                    notice->length ? "; " : "");
    return notice->status;
}

/* Takes `graph`. A model of fixed shapes is planned at once. */
static cv_status create_and_plan(const convolt_model *model, cv_graph *graph,
                                 const convolt_options *options, convolt_session **result) {
    convolt_session *session = NULL;
    CV_TRY(cv_session_create(model, graph, options, &session));
    cv_segment *whole = session->program->whole;
    cv_status status = start_merging(session, options ? options->max_batch : 0);
    if (status == CONVOLT_OK && whole && cv_segment_is_fixed(whole))
        status = plan_declared_shapes(session, options && options->open_batch);
    if (status == CONVOLT_OK)
        *result = session;
    else
        convolt_session_free(session);
    return status;
}

convolt_status convolt_session_create(const convolt_model *model, const convolt_options *options,
                                      convolt_session **session) {
    if (!model || !session)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "the model or the place for the session is NULL");
    *session = NULL;
    cv_graph *graph = NULL;
    cv_status status = cv_graph_copy(model->imported.graph, NULL, &graph);
    if (status == CONVOLT_OK)
        return create_and_plan(model, graph, options, session);
    cv_graph_free(graph);
    return status;
}

convolt_status convolt_session_open(const char *path, const convolt_options *options,
                                    convolt_session **session) {
    if (!session)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "the place for the session is NULL");
    *session = NULL;
    convolt_model *model = NULL;
    CV_TRY(convolt_model_open(path, &model));
    /* As the only holder of the weights, the session can rewrite them in place. */
    cv_graph *graph = model->imported.graph;
    model->imported.graph = NULL;
    cv_status status = create_and_plan(model, graph, options, session);
    convolt_model_free(model);
    return cv_add_context(status, "%s", path);
}

void convolt_session_free(convolt_session *session) {
    if (!session)
        return;
    cv_merger_free(session->merger);
    cv_program_free(session->widened);
    cv_program_free(session->program);
    cv_device_close(&session->device);
    cv_model_release(session->model);
    cv_free(session);
}

const convolt_model_info *convolt_session_model(const convolt_session *session) {
    return convolt_model_describe(session->model);
}

const convolt_device_info *convolt_session_device(const convolt_session *session) {
    return &session->device.backend->info;
}

const char *convolt_session_notice(const convolt_session *session) {
    return session->device.notice.length > 0 ? session->device.notice.chars : NULL;
}
