#include "runtime/plan.h"

#include <string.h>

#include "base/numbers.h"
#include "graph/builder.h"
#include "ops/conv.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "passes/passes.h"
#include "runtime/schedule.h"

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

/* The earliest that another node might read the value from memory. */
static int next_other_use(const cv_value *value) {
    if (value->user_count < 2)
        return INT32_MAX;
    /* A view's users, and copies, are not among the value's own, and may come at any time. */
    for (int u = 1; u < value->user_count; u++) {
        bool reads_it = false;
        for (int i = 0; i < value->users[u]->input_count; i++)
            reads_it |= value->users[u]->inputs[i] == value;
        if (!reads_it || !cv_node_is_kernel(value->users[u]))
            return 0;
    }
    return value->users[1]->position;
}

/* The run of nodes from `first` that the target wants as one kernel. It ends before any other
 * node needs a value from within it. */
static cv_plan_task find_chain(cv_node *first, const cv_target *target) {
    cv_plan_task task = {.nodes = {first}, .node_count = 1};
    int64_t deadline = INT32_MAX;
    while (target->chain_length && task.node_count < CV_MAX_CHAIN) {
        const cv_node *last = task.nodes[task.node_count - 1];
        const cv_value *link = last->outputs[0];
        if (last->output_count != 1 || link->is_output || link->user_count == 0 ||
            (link->user_count > 1 && !target->chains_shared_values))
            break;
        cv_node *next = link->users[0];
        deadline = cv_min(deadline, next_other_use(link));
        if (!cv_node_is_kernel(next) || next->inputs[0] != link || next->position >= deadline)
            break;
        task.nodes[task.node_count++] = next;
    }
    if (task.node_count > 1)
        task.node_count = (int)cv_max(1, target->chain_length(target, task.nodes, task.node_count));
    return task;
}

static int number_nodes(cv_graph *graph) {
    int count = 0;
    for (cv_node *node = graph->first; node; node = node->next)
        node->position = count++;
    return count;
}

/* A chain runs where its last node stood, by when every operand is ready. */
static cv_status form_tasks(cv_plan *plan, const cv_target *target) {
    int node_count = number_nodes(plan->graph);
    CV_TRY_ALLOC(plan->tasks = cv_region_alloc(&plan->graph->region, (size_t)node_count,
                                               sizeof *plan->tasks));
    bool *chained = cv_region_alloc(&plan->graph->region, (size_t)node_count, sizeof *chained);
    CV_TRY_ALLOC(chained);
    for (cv_node *node = plan->graph->first; node; node = node->next) {
        if (chained[node->position])
            continue;
        cv_plan_task task = find_chain(node, target);
        for (int n = 1; n < task.node_count; n++) {
            chained[task.nodes[n]->position] = true;
            if (task.nodes[n]->inputs[0]->user_count == 1)
                task.nodes[n]->inputs[0]->layout.buffer->home = CV_ON_CHIP;
        }
        plan->tasks[task.nodes[task.node_count - 1]->position] = task;
    }
    for (int position = 0; position < node_count; position++)
        if (plan->tasks[position].node_count > 0)
            plan->tasks[plan->task_count++] = plan->tasks[position];
    return CONVOLT_OK;
}

static cv_status build(cv_plan *plan, const cv_graph *source, const cv_tensor *inputs,
                       const cv_target *target) {
    CV_TRY(cv_graph_create(&plan->graph));
    CV_TRY(specialise(source, inputs, plan->graph));
    CV_TRY(cv_fit_to_target(plan->graph, target, &plan->buffer_count));
    CV_TRY(form_tasks(plan, target));
    return cv_schedule(plan, target->overlaps_steps);
}

cv_status cv_plan_create(const cv_graph *graph, const cv_tensor *inputs, const cv_target *target,
                         bool shapes_vary, cv_plan **plan) {
    CV_TRY_ALLOC(*plan = cv_alloc(1, sizeof **plan));
    (*plan)->shapes_vary = shapes_vary;
    cv_status status = build(*plan, graph, inputs, target);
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

void cv_plan_release_weights(const cv_plan *plan, const cv_plan_task *task) {
    for (int n = 0; plan->is_last && n < task->node_count; n++) {
        const cv_node *node = task->nodes[n];
        if (node->op != &cv_conv_op && node->op != &cv_matmul_op)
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
    *layer = (convolt_layer){
        .name = task->nodes[0]->name, .rank = result->shape.rank, .dims = result->shape.dims};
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
