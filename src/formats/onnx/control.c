/* If and Loop, whose attributes are graphs. */
#include "ops/control.h"
#include "base/numbers.h"
#include "formats/onnx/builders.h"

static cv_status read_subgraph(cv_onnx_node *node, const char *name, int inputs, int outputs,
                               cv_onnx_subgraph *subgraph) {
    const cv_bytes *attribute = cv_onnx_attribute_of(node, name, KIND_GRAPH);
    CV_TRY(node->status);
    if (!attribute)
        return cv_fail(CONVOLT_INVALID_MODEL, "attribute %s is missing", name);
    *subgraph = (cv_onnx_subgraph){cv_proto_find(*attribute, KIND_GRAPH + 1).bytes, .graph = NULL};
    CV_TRY(cv_onnx_read_subgraph(node->scope, subgraph));
    const cv_graph *graph = subgraph->graph;
    if (graph->input_count - subgraph->outer_count != inputs)
        return cv_fail(CONVOLT_INVALID_MODEL, "%s has %d inputs, not %d", name,
                       graph->input_count - subgraph->outer_count, inputs);
    if (graph->output_count != outputs)
        return cv_fail(CONVOLT_INVALID_MODEL, "%s has %d outputs, not %d", name,
                       graph->output_count, outputs);
    return CONVOLT_OK;
}

/* Adds the outer values that a subgraph uses to the node's inputs. */
static cv_status pass_outer_values(cv_onnx_node *node, const cv_onnx_subgraph *subgraph) {
    cv_value **inputs =
        cv_region_alloc(&node->scope->importer->scratch,
                        (size_t)node->input_count + (size_t)subgraph->outer_count, sizeof *inputs);
    CV_TRY_ALLOC(inputs);
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = node->inputs[i];
    for (int i = 0; i < subgraph->outer_count; i++)
        inputs[node->input_count++] = subgraph->outer[i];
    node->inputs = inputs;
    return CONVOLT_OK;
}

/* Gives `graph` `total` inputs, of which its own stand from `first` on and the rest are unused. */
static cv_status widen_inputs(cv_graph *graph, int first, int total) {
    cv_value **inputs = cv_region_alloc(&graph->region, (size_t)total, sizeof *inputs);
    CV_TRY_ALLOC(inputs);
    for (int i = 0; i < total; i++) {
        bool own = i >= first && i < first + graph->input_count;
        CV_TRY_ALLOC(inputs[i] = own ? graph->inputs[i - first] : cv_graph_add_value(graph, NULL));
    }
    graph->inputs = inputs;
    graph->input_count = total;
    return CONVOLT_OK;
}

cv_status cv_onnx_build_if(cv_onnx_node *node) {
    cv_onnx_subgraph branches[2];
    CV_TRY(read_subgraph(node, "then_branch", 0, node->output_count, &branches[0]));
    CV_TRY(read_subgraph(node, "else_branch", 0, node->output_count, &branches[1]));
    int total = branches[0].outer_count + branches[1].outer_count;
    node->input_count = 1;
    for (int i = 0; i < 2; i++) {
        CV_TRY(widen_inputs(branches[i].graph, node->input_count - 1, total));
        CV_TRY(pass_outer_values(node, &branches[i]));
    }
    *(cv_branch_attrs *)node->attrs = (cv_branch_attrs){branches[0].graph, branches[1].graph};
    return cv_onnx_build(node);
}

static cv_status describe_stacked(const cv_onnx_node *node, cv_bytes body, cv_loop_attrs *attrs) {
    cv_onnx_importer *importer = node->scope->importer;
    convolt_port *ports = cv_region_alloc(
        &importer->model->strings, (size_t)(node->output_count - attrs->carried), sizeof *ports);
    CV_TRY_ALLOC(attrs->stacked = ports);
    cv_field output;
    for (int i = -1 - attrs->carried; cv_proto_next(&body, GRAPH_OUTPUT, &output); i++)
        if (i >= 0)
            CV_TRY(cv_onnx_port(importer, output.bytes, &ports[i]));
    return CONVOLT_OK;
}

cv_status cv_onnx_build_loop(cv_onnx_node *node) {
    cv_loop_attrs *attrs = node->attrs;
    node->input_count = (int)cv_max(node->input_count, CV_LOOP_CARRIED);
    attrs->carried = node->input_count - CV_LOOP_CARRIED;
    CV_TRY(cv_onnx_require_inputs(node, CV_LOOP_CARRIED, node->input_count));
    if (node->output_count < attrs->carried)
        return cv_fail(CONVOLT_INVALID_MODEL, "it carries more values than it has outputs");
    cv_onnx_subgraph body;
    CV_TRY(read_subgraph(node, "body", node->input_count, 1 + node->output_count, &body));
    CV_TRY(describe_stacked(node, body.message, attrs));
    CV_TRY(pass_outer_values(node, &body));
    attrs->body = body.graph;
    return cv_onnx_build(node);
}
