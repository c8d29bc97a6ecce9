#include "runtime/plan.h"

#include <string.h>

#include "graph/builder.h"
#include "ops/conv.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/quantized.h"
#include "passes/passes.h"
#include "runtime/choose.h"
#include "runtime/schedule.h"
#include "runtime/tuning_record.h"

static cv_status add_input(cv_graph *graph, const char *name, const cv_tensor *given,
                           cv_value **value) {
    CV_TRY(cv_shape_check(&given->shape));
    CV_TRY_ALLOC(*value = cv_graph_add_value(graph, name));
    (*value)->type = given->type;
    (*value)->shape = given->shape;
    if (!given->data && cv_shape_count(&given->shape) > 0)
        return CONVOLT_OK;
    cv_tensor *copy = NULL;
    CV_TRY(cv_tensor_create(given->type, &given->shape, &copy));
    if (given->data)
        memcpy(copy->data, given->data, cv_tensor_bytes(copy));
    cv_value_set_constant(*value, copy);
    cv_tensor_release(copy);
    return CONVOLT_OK;
}

static cv_status specialise(const cv_graph *source, const cv_tensor *inputs, cv_graph *graph) {
    cv_region *region = &graph->region;
    graph->inputs = cv_region_alloc(region, (size_t)source->input_count, sizeof(cv_value *));
    graph->outputs = cv_region_alloc(region, (size_t)source->output_count, sizeof(cv_value *));
    CV_TRY_ALLOC(graph->inputs && graph->outputs);
    graph->input_count = source->input_count;
    graph->output_count = source->output_count;
    for (int i = 0; i < source->input_count; i++)
        CV_TRY(add_input(graph, source->inputs[i]->name, &inputs[i], &graph->inputs[i]));
    cv_builder builder = {.graph = graph, .specialising = true};
    CV_TRY(cv_build_graph(&builder, source, graph->inputs, graph->outputs));
    return cv_graph_tidy(graph);
}

static void number_nodes(cv_plan *plan) {
    for (cv_node *node = plan->graph->first; node; node = node->next)
        node->position = plan->node_count++;
}

static cv_status choose(cv_plan *plan, cv_backend *backend, const cv_pick *picks) {
    cv_pick *recorded = picks ? NULL : cv_read_tuning_record(backend, plan);
    cv_status status = cv_choose_tasks(plan, backend, picks ? picks : recorded);
    cv_free(recorded);
    return status;
}

static cv_status build(cv_plan *plan, const cv_plan_request *request) {
    const cv_target *target = &request->backend->target;
    CV_TRY(cv_graph_create(&plan->graph));
    CV_TRY(specialise(request->graph, request->inputs, plan->graph));
    CV_TRY(cv_fit_to_target(plan->graph, target, &plan->buffer_count));
    number_nodes(plan);
    CV_TRY(choose(plan, request->backend, request->picks));
    return cv_schedule(plan, target->overlaps_steps && !request->is_in_order);
}

cv_status cv_plan_create(const cv_plan_request *request, cv_plan **plan) {
    CV_TRY_ALLOC(*plan = cv_alloc(1, sizeof **plan));
    (*plan)->shapes_vary = request->shapes_vary;
    cv_status status = build(*plan, request);
    if (status != CONVOLT_OK) {
        cv_plan_free(*plan);
        *plan = NULL;
    }
    return status;
}

void cv_plan_free(cv_plan *plan) {
    if (plan)
        cv_graph_free(plan->graph);
    cv_free(plan);
}

void cv_plan_release_weights(cv_plan *plan, const cv_plan_task *task) {
    for (int n = 0; plan->is_last && n < task->node_count; n++) {
        const cv_node *node = task->nodes[n];
        if (node->op != &cv_conv_op && node->op != &cv_matmul_op && !cv_is_quantized_product(node))
            continue;
        cv_tensor *weights = node->inputs[1]->constant;
        if (weights && cv_value_only_user(node->inputs[1]) && weights->references == 1 &&
            !weights->data_owner) {
            cv_free(weights->data);
            weights->data = NULL;
        }
    }
}

static void add_operator(cv_text *operators, const char *name) {
    cv_text_add(operators, "%s%s", operators->length ? "+" : "", name);
}

static void add_functions(cv_text *operators, const cv_expression *expression) {
    for (int i = 0; i < expression->count; i++)
        if (cv_function_arity(expression->steps[i].function) > 0)
            add_operator(operators, cv_function_name(expression->steps[i].function));
}

static double bytes_moved(cv_value *const *values, int count, cv_type narrowest) {
    double bytes = 0;
    for (int i = 0; i < count; i++) {
        if (!values[i] || values[i]->layout.buffer->home == CV_ON_CHIP)
            continue;
        cv_type storage = values[i]->layout.buffer->storage;
        bool is_weight = values[i]->constant && cv_type_is_float(storage);
        bytes += (double)cv_shape_count(&values[i]->shape) *
                 (double)cv_type_size(is_weight ? narrowest : storage);
    }
    return bytes;
}

void cv_plan_describe(const cv_plan_task *task, cv_text *operators, convolt_layer *layer) {
    const cv_value *result = task->nodes[task->node_count - 1]->outputs[0];
    *layer = (convolt_layer){.name = task->nodes[0]->name,
                             .rank = result->shape.rank,
                             .dims = result->shape.dims,
                             .operand_type = (convolt_type)task->nodes[0]->types.operand,
                             .sum_type = (convolt_type)task->nodes[0]->types.sum,
                             .result_type = (convolt_type)result->layout.buffer->storage,
                             .estimated_microseconds = task->choice.microseconds,
                             .is_tuned = task->is_tuned};
    operators->length = 0;
    for (int n = 0; n < task->node_count; n++) {
        const cv_node *node = task->nodes[n];
        add_functions(operators, &node->prologue);
        if (node->op != &cv_elementwise_op)
            add_operator(operators, node->op->name);
        add_functions(operators, &node->epilogue);
        layer->arithmetic += node->op->arithmetic
                                 ? node->op->arithmetic(node)
                                 : (double)cv_shape_count(&node->outputs[0]->shape);
        /* Weights are packed in the storage of the input that they meet. */
        cv_type storage = node->inputs[0]->layout.buffer->storage;
        layer->bytes += bytes_moved(node->inputs, node->input_count, storage) +
                        bytes_moved(node->outputs, node->output_count, storage);
    }
    if (operators->length == 0)
        add_operator(operators, "copy");
    layer->operators = cv_text_string(operators);
}
