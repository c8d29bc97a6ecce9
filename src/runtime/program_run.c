/* Runs a program's stages in order. */
#include "base/clock.h"
#include "ops/control.h"
#include "runtime/array.h"
#include "runtime/program.h"

typedef struct {
    convolt_tensor array;
    bool owns_data;
    cv_tensor *host_result; /* holds the data of what a host node made */
} held_value;

typedef struct {
    const cv_program *program;
    const cv_call *call;
    cv_backend *backend;
    held_value *held; /* by slot */
} execution;

static void drop(const execution *run, int slot) {
    held_value *held = &run->held[slot];
    if (held->owns_data)
        cv_array_free(run->backend, &held->array, run->call->stream);
    cv_tensor_release(held->host_result);
    *held = (held_value){0};
}

static void borrow(held_value *held, const cv_tensor *tensor) {
    cv_array_describe(&held->array, tensor->type, &tensor->shape);
    held->array.data = tensor->data;
}

static cv_status move_to_host(const execution *run, int slot) {
    if (run->held[slot].array.memory == CONVOLT_HOST)
        return CONVOLT_OK;
    convolt_tensor copy;
    cv_status status =
        cv_array_fetch(run->backend, &run->held[slot].array, run->call->stream, &copy);
    drop(run, slot);
    run->held[slot] = (held_value){.array = copy, .owns_data = true};
    return status;
}

static cv_status run_branch(const cv_stage *stage, cv_call call) {
    int64_t holds = 0;
    CV_TRY(cv_array_read_integer(call.inputs++, "the condition", &holds));
    return cv_program_run(stage->subprograms[holds != 0], &call);
}

/* For a segment, an If or a Loop. */
static cv_status run_on_device(const execution *run, const cv_stage *stage) {
    convolt_tensor *inputs =
        cv_alloc((size_t)stage->input_count + (size_t)stage->output_count, sizeof *inputs);
    CV_TRY_ALLOC(inputs);
    convolt_tensor *outputs = inputs + stage->input_count;
    for (int i = 0; i < stage->input_count; i++)
        if (stage->inputs[i] >= 0)
            inputs[i] = run->held[stage->inputs[i]].array;
    for (int i = 0; i < stage->output_count; i++)
        if (run->backend->device_memory && !run->program->slots[stage->outputs[i]].host_needed)
            outputs[i].memory = CONVOLT_DEVICE;
    cv_call call = {.inputs = inputs,
                    .outputs = outputs,
                    .stream = run->call->stream,
                    .profile = run->call->profile,
                    .loop_steps = run->call->loop_steps,
                    .stop = run->call->stop};
    cv_status status = stage->segment                   ? cv_segment_run(stage->segment, &call)
                       : stage->node->op == &cv_loop_op ? cv_loop_run(stage, &call)
                                                        : run_branch(stage, call);
    for (int i = 0; i < stage->output_count; i++)
        run->held[stage->outputs[i]] = (held_value){.array = outputs[i], .owns_data = true};
    cv_free(inputs);
    return status;
}

static void visit_host_node(const cv_profile *profile, const cv_node *node, const cv_tensor *result,
                            double microseconds) {
    convolt_layer layer = {.name = node->name,
                           .operators = node->op->name,
                           .kernel = "host",
                           .rank = result->shape.rank,
                           .dims = result->shape.dims,
                           .bytes = (double)cv_tensor_bytes(result),
                           .microseconds = profile->timed ? microseconds : 0};
    profile->visit(&layer, profile->context);
}

/* `tensors` has room for the node's inputs and then its outputs. */
static cv_status evaluate_on_host(const execution *run, const cv_stage *stage, cv_tensor *views,
                                  cv_tensor **tensors) {
    for (int i = 0; i < stage->input_count; i++) {
        if (stage->inputs[i] < 0)
            continue;
        views[i] = cv_array_view(&run->held[stage->inputs[i]].array);
        tensors[i] = &views[i];
    }
    const cv_node *node = stage->node;
    cv_tensor **outputs = tensors + stage->input_count;
    double start = cv_microseconds();
    cv_status status = node->op->evaluate_dynamic(node, (const cv_tensor *const *)tensors, outputs);
    for (int i = 0; i < stage->output_count; i++) {
        held_value *held = &run->held[stage->outputs[i]];
        held->host_result = outputs[i];
        if (status == CONVOLT_OK)
            borrow(held, outputs[i]);
    }
    const cv_profile *profile = run->call->profile;
    if (status == CONVOLT_OK && profile && profile->visit)
        visit_host_node(profile, node, outputs[0], cv_microseconds() - start);
    return status;
}

static cv_status run_on_host(const execution *run, const cv_stage *stage) {
    size_t inputs = (size_t)stage->input_count;
    cv_tensor *views = cv_alloc(inputs, sizeof *views);
    cv_tensor **tensors = cv_alloc(inputs + (size_t)stage->output_count, sizeof(cv_tensor *));
    cv_status status =
        views && tensors ? evaluate_on_host(run, stage, views, tensors) : CONVOLT_OUT_OF_MEMORY;
    cv_free(views);
    cv_free(tensors);
    return status;
}

static cv_status run_node(const execution *run, const cv_stage *stage) {
    for (int i = 0; i < cv_inputs_read_by_host(stage->node); i++)
        if (stage->inputs[i] >= 0)
            CV_TRY(move_to_host(run, stage->inputs[i]));
    return (stage->node->op->runs_graphs ? run_on_device : run_on_host)(run, stage);
}

static cv_status run_stage(const execution *run, const cv_stage *stage) {
    if (stage->segment)
        return run_on_device(run, stage);
    return cv_node_context(run_node(run, stage), stage->node);
}

static void drop_finished(const execution *run, const int *slots, int count, int stage) {
    for (int i = 0; i < count; i++)
        if (slots[i] >= 0 && run->program->slots[slots[i]].last_reader == stage)
            drop(run, slots[i]);
}

static cv_status deliver(const execution *run, int port) {
    const convolt_tensor *result = &run->held[run->program->output_slots[port]].array;
    return cv_array_deliver(run->backend, &run->call->outputs[port], result, run->call->stream);
}

static cv_status run_stages(const execution *run) {
    const cv_program *program = run->program;
    const cv_graph *graph = program->graph;
    for (int slot = 0; slot < program->slot_count; slot++) {
        if (slot < graph->input_count)
            run->held[slot].array = run->call->inputs[slot];
        else if (program->slots[slot].value->constant)
            borrow(&run->held[slot], program->slots[slot].value->constant);
    }
    for (int i = 0; i < program->stage_count; i++) {
        const cv_stage *stage = &program->stages[i];
        CV_TRY(cv_check_stop(run->call->stop));
        CV_TRY(run_stage(run, stage));
        drop_finished(run, stage->inputs, stage->input_count, i);
        drop_finished(run, stage->outputs, stage->output_count, i);
    }
    for (int i = 0; i < graph->output_count; i++)
        CV_TRY(cv_add_context(deliver(run, i), "output '%s'", graph->outputs[i]->name));
    return CONVOLT_OK;
}

cv_status cv_program_run(const cv_program *program, const cv_call *call) {
    CV_TRY(cv_check_stop(call->stop));
    if (program->whole)
        return cv_segment_run(program->whole, call);
    execution run = {program, call, program->device->backend,
                     cv_alloc((size_t)program->slot_count, sizeof(held_value))};
    CV_TRY_ALLOC(run.held);
    cv_status status = run_stages(&run);
    for (int slot = 0; slot < program->slot_count; slot++)
        drop(&run, slot);
    cv_free(run.held);
    return status;
}
