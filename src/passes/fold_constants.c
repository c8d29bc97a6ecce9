/* Specialises as much of the graph as can be, into a scratch graph. Each value whose twin there
 * comes out constant becomes that constant. */
#include <string.h>

#include "ops/control.h"
#include "passes/passes.h"
#include "passes/rewrites.h"

typedef struct {
    cv_graph *graph;
    cv_builder scratch;
    cv_value **twins; /* by value index; NULL where the shape is not known yet */
    int twin_capacity;
} folder;

bool cv_port_is_fixed(const convolt_port *port) {
    for (int axis = 0; axis < port->rank; axis++)
        if (port->dims[axis] < 0)
            return false;
    return port->rank >= 0;
}

static cv_status cover_new_values(folder *fold) {
    int needed = fold->graph->value_count;
    if (needed <= fold->twin_capacity)
        return CONVOLT_OK;
    cv_value **twins = cv_resize(fold->twins, 2 * (size_t)needed * sizeof(cv_value *));
    CV_TRY_ALLOC(twins);
    memset(twins + fold->twin_capacity, 0,
           (2 * (size_t)needed - (size_t)fold->twin_capacity) * sizeof(cv_value *));
    fold->twins = twins;
    fold->twin_capacity = 2 * needed;
    return CONVOLT_OK;
}

static bool reads_shapes(const cv_graph *graph) {
    for (const cv_node *node = graph->first; node; node = node->next)
        if (node->op->shape_only_inputs)
            return true;
    return false;
}

static cv_status add_fixed_inputs(folder *fold, const convolt_port *ports) {
    for (int i = 0; i < fold->graph->input_count; i++) {
        if (!cv_port_is_fixed(&ports[i]))
            continue;
        cv_value *twin = cv_graph_add_value(fold->scratch.graph, NULL);
        CV_TRY_ALLOC(twin);
        twin->type = (cv_type)ports[i].type;
        twin->shape.rank = ports[i].rank;
        memcpy(twin->shape.dims, ports[i].dims, sizeof twin->shape.dims);
        CV_TRY(cv_add_context(cv_shape_check(&twin->shape), "input '%s'", ports[i].name));
        fold->twins[fold->graph->inputs[i]->index] = twin;
    }
    return CONVOLT_OK;
}

static bool can_specialise(const folder *fold, const cv_node *node) {
    for (int i = 0; i < node->input_count; i++) {
        const cv_value *input = node->inputs[i];
        if (!input || input->constant)
            continue;
        if (!fold->twins[input->index] || node->op->evaluate_dynamic ||
            cv_has_input_bit(node->op->deciding_inputs, i))
            return false;
    }
    return true;
}

static cv_status specialise(folder *fold, const cv_node *node) {
    cv_builder *scratch = &fold->scratch;
    cv_value **inputs =
        cv_region_alloc(&scratch->graph->region,
                        (size_t)node->input_count + (size_t)node->output_count, sizeof(cv_value *));
    CV_TRY_ALLOC(inputs);
    cv_value **outputs = inputs + node->input_count;
    for (int i = 0; i < node->input_count; i++) {
        const cv_value *input = node->inputs[i];
        if (input)
            inputs[i] = input->constant ? cv_build_constant(scratch, input->constant)
                                        : fold->twins[input->index];
    }
    cv_build_node(scratch, node->op, node->attrs, inputs, node->input_count, outputs,
                  node->output_count);
    CV_TRY(scratch->status);
    for (int i = 0; i < node->output_count; i++) {
        fold->twins[node->outputs[i]->index] = outputs[i];
        if (outputs[i]->constant)
            cv_value_set_constant(node->outputs[i], outputs[i]->constant);
    }
    return CONVOLT_OK;
}

/* The branch goes after the node, where the walk meets it next. */
static cv_status inline_branch(folder *fold, cv_node *node) {
    const cv_tensor *condition = node->inputs[0]->constant;
    if (!condition || cv_shape_count(&condition->shape) != 1)
        return CONVOLT_OK;
    const cv_branch_attrs *attrs = node->attrs;
    const cv_graph *branch =
        cv_tensor_integer(condition, 0) != 0 ? attrs->then_branch : attrs->else_branch;
    cv_value **results =
        cv_region_alloc(&fold->graph->region, (size_t)node->output_count, sizeof(cv_value *));
    CV_TRY_ALLOC(results);
    cv_builder_allow_for(&fold->scratch, branch);
    cv_builder builder = {.graph = fold->graph, .before = node->next};
    CV_TRY(cv_build_graph(&builder, branch, node->inputs + 1, results));
    for (int i = 0; i < node->output_count; i++)
        node->outputs[i]->replacement = results[i];
    return cover_new_values(fold);
}

static cv_status fold_nodes(folder *fold, const convolt_port *ports) {
    CV_TRY(cv_graph_create(&fold->scratch.graph));
    CV_TRY(cover_new_values(fold));
    cv_builder_allow_for(&fold->scratch, fold->graph);
    if (ports && reads_shapes(fold->graph))
        CV_TRY(add_fixed_inputs(fold, ports));
    for (cv_node *node = fold->graph->first; node; node = node->next) {
        for (int i = 0; i < node->input_count; i++)
            node->inputs[i] = cv_value_current(node->inputs[i]);
        if (node->op == &cv_branch_op)
            CV_TRY(cv_node_context(inline_branch(fold, node), node));
        else if (!node->op->runs_graphs && can_specialise(fold, node))
            CV_TRY(cv_node_context(specialise(fold, node), node));
    }
    return cv_graph_tidy(fold->graph);
}

cv_status cv_fold_constants(cv_graph *graph, const convolt_port *ports) {
    folder fold = {.graph = graph, .scratch = {.specialising = true}};
    cv_status status = fold_nodes(&fold, ports);
    cv_graph_free(fold.scratch.graph);
    cv_free(fold.twins);
    return status;
}
