#include "runtime/trace.h"

#include "ops/control.h"

enum { LAST_SIDE = CV_TRACE_SIDES - 1 };

static cv_status make_room(cv_trace *trace, int count, cv_traced *values) {
    for (int side = 0; side < CV_TRACE_SIDES; side++)
        CV_TRY_ALLOC(values->sides[side] = cv_region_alloc(&trace->builders[side].graph->region,
                                                           (size_t)count, sizeof(cv_value *)));
    return CONVOLT_OK;
}

static cv_value *twin_of(cv_builder *builder, cv_value **twins, const cv_value *value) {
    if (!value || twins[value->index] || value->producer)
        return value ? twins[value->index] : NULL;
    /* Of a weight that a plan has taken, the type and shape are left. */
    return twins[value->index] = cv_build_twin(builder, value, true);
}

static bool can_build(const cv_node *node, cv_traced inputs) {
    for (int i = 0; i < node->input_count; i++) {
        bool decides = node->op->evaluate_dynamic || cv_has_input_bit(node->op->deciding_inputs, i);
        for (int side = 0; node->inputs[i] && side < CV_TRACE_SIDES; side++)
            if (!inputs.sides[side][i] || (decides && !inputs.sides[side][i]->constant))
                return false;
    }
    return true;
}

static cv_status follow(cv_trace *trace, const cv_program *program, cv_traced inputs,
                        cv_traced outputs);

static cv_status follow_branch(cv_trace *trace, const cv_program *program, const cv_node *node,
                               cv_traced inputs, cv_traced outputs) {
    bool holds[CV_TRACE_SIDES];
    for (int side = 0; side < CV_TRACE_SIDES; side++) {
        const cv_tensor *condition = (*inputs.sides[side]++)->constant;
        if (!condition || cv_shape_count(&condition->shape) != 1)
            return CONVOLT_OK;
        holds[side] = cv_tensor_integer(condition, 0) != 0;
    }
    const cv_stage *stage = program->stages;
    while (stage->node != node)
        stage++;
    return holds[0] == holds[LAST_SIDE]
               ? follow(trace, stage->subprograms[holds[0]], inputs, outputs)
               : CONVOLT_OK;
}

static cv_status build(cv_trace *trace, const cv_node *node, cv_traced inputs, cv_traced outputs) {
    const cv_graph *graph = trace->builders[LAST_SIDE].graph;
    const cv_node *previous = graph->last;
    for (int side = 0; side < CV_TRACE_SIDES; side++) {
        cv_build_node(&trace->builders[side], node->op, node->attrs, inputs.sides[side],
                      node->input_count, outputs.sides[side], node->output_count);
        CV_TRY(trace->builders[side].status);
    }
    if (trace->visit)
        trace->visit(trace, node, inputs, outputs, previous ? previous->next : graph->first);
    return trace->builders[LAST_SIDE].status;
}

static cv_status look_up(cv_trace *trace, cv_traced twins, cv_value *const *values, int count,
                         cv_traced found) {
    for (int side = 0; side < CV_TRACE_SIDES; side++) {
        for (int i = 0; i < count; i++)
            found.sides[side][i] = twin_of(&trace->builders[side], twins.sides[side], values[i]);
        CV_TRY(trace->builders[side].status);
    }
    return CONVOLT_OK;
}

static void record(cv_traced twins, cv_value *const *values, int count, cv_traced found) {
    for (int side = 0; side < CV_TRACE_SIDES; side++)
        for (int i = 0; i < count; i++)
            twins.sides[side][values[i]->index] = found.sides[side][i];
}

static cv_status follow_node(cv_trace *trace, const cv_program *program, const cv_node *node,
                             cv_traced twins) {
    cv_traced inputs, outputs;
    CV_TRY(make_room(trace, node->input_count, &inputs));
    CV_TRY(make_room(trace, node->output_count, &outputs));
    CV_TRY(look_up(trace, twins, node->inputs, node->input_count, inputs));
    if (!can_build(node, inputs))
        return CONVOLT_OK;
    if (node->op == &cv_branch_op)
        CV_TRY(follow_branch(trace, program, node, inputs, outputs));
    else if (!node->op->runs_graphs)
        CV_TRY(build(trace, node, inputs, outputs));
    record(twins, node->outputs, node->output_count, outputs);
    return CONVOLT_OK;
}

static cv_status follow(cv_trace *trace, const cv_program *program, cv_traced inputs,
                        cv_traced outputs) {
    const cv_graph *graph = program->graph;
    cv_traced twins;
    CV_TRY(make_room(trace, graph->value_count, &twins));
    for (int side = 0; side < CV_TRACE_SIDES; side++)
        cv_builder_allow_for(&trace->builders[side], graph);
    record(twins, graph->inputs, graph->input_count, inputs);
    for (const cv_node *node = graph->first; node; node = node->next)
        CV_TRY(follow_node(trace, program, node, twins));
    return look_up(trace, twins, graph->outputs, graph->output_count, outputs);
}

cv_status cv_trace_start(cv_trace *trace, const cv_program *program) {
    for (int side = 0; side < CV_TRACE_SIDES; side++) {
        trace->builders[side].specialising = true;
        CV_TRY(cv_graph_create(&trace->builders[side].graph));
    }
    CV_TRY(make_room(trace, program->graph->input_count, &trace->inputs));
    for (int side = 0; side < CV_TRACE_SIDES; side++)
        for (int i = 0; i < program->graph->input_count; i++)
            CV_TRY_ALLOC(trace->inputs.sides[side][i] =
                             cv_graph_add_value(trace->builders[side].graph, NULL));
    return make_room(trace, program->graph->output_count, &trace->outputs);
}

cv_status cv_trace_run(cv_trace *trace, const cv_program *program) {
    cv_status status = follow(trace, program, trace->inputs, trace->outputs);
    return status == CONVOLT_OUT_OF_MEMORY ? status : CONVOLT_OK;
}

void cv_trace_free(cv_trace *trace) {
    for (int side = 0; side < CV_TRACE_SIDES; side++)
        cv_graph_free(trace->builders[side].graph);
}
