/* If, Loop and Scan, whose attributes are graphs. */
#include "ops/control.h"
#include "base/numbers.h"
#include "formats/onnx/builders.h"
#include "ops/gather.h"
#include "ops/generate.h"
#include "ops/rearrange.h"
#include "ops/sequence.h"
#include "ops/slice.h"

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

/* They are the outputs of `body` from `first` on. */
static cv_status describe_stacked(const cv_onnx_node *node, cv_bytes body, int first) {
    cv_loop_attrs *attrs = node->attrs;
    cv_onnx_importer *importer = node->scope->importer;
    convolt_port *ports = cv_region_alloc(
        &importer->model->strings, (size_t)(node->output_count - attrs->carried), sizeof *ports);
    CV_TRY_ALLOC(attrs->stacked = ports);
    cv_field output;
    for (int i = -first; cv_proto_next(&body, GRAPH_OUTPUT, &output); i++) {
        if (i < 0)
            continue;
        CV_TRY(cv_onnx_port(importer, output.bytes, &ports[i]));
        ports[i].type = (convolt_type)cv_onnx_held_type((cv_type)ports[i].type);
    }
    return CONVOLT_OK;
}

static bool only_appends(const cv_graph *body, int carried) {
    const cv_node *user = cv_value_only_user(body->inputs[CV_LOOP_CARRIED + carried]);
    const cv_value *result = body->outputs[1 + carried];
    if (!user || user != result->producer || user->op != &cv_list_insert_op ||
        result->user_count > 0 || user->inputs[0] != body->inputs[CV_LOOP_CARRIED + carried] ||
        cv_node_input(user, 2))
        return false;
    for (int i = 0; i < body->output_count; i++)
        if (i != 1 + carried && body->outputs[i] == result)
            return false;
    return true;
}

static cv_status find_appends(const cv_onnx_node *node, cv_loop_attrs *attrs) {
    bool *appends = cv_region_alloc(&node->scope->importer->model->strings, (size_t)attrs->carried,
                                    sizeof *appends);
    CV_TRY_ALLOC(attrs->appends = appends);
    for (int i = 0; i < attrs->carried; i++)
        appends[i] = only_appends(attrs->body, i);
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
    CV_TRY(describe_stacked(node, body.message, 1 + attrs->carried));
    CV_TRY(pass_outer_values(node, &body));
    attrs->body = body.graph;
    CV_TRY(find_appends(node, attrs));
    return cv_onnx_build(node);
}

/* Entry `index` of an attribute that has one for each scanned input or output. */
static int64_t scan_entry(cv_onnx_node *node, const char *name, int index) {
    cv_integers list = cv_onnx_ints(node, name);
    return index < list.count ? list.values[index] : 0;
}

static cv_value *reversed_if(cv_builder *builder, cv_value *x, bool reverses) {
    if (!reverses)
        return x;
    cv_value *back = cv_build_integers(builder, (int64_t[]){-1}, 1);
    return CV_BUILD(builder, &cv_slice_op, NULL, x, back,
                    cv_build_integers(builder, (int64_t[]){INT64_MIN}, 1), NULL, back);
}

/* The body of a loop with the inputs of `node`: it takes a row of each input from `first_scanned`
 * up to `end`, and then does what `step` does. */
static cv_status wrap_step(cv_onnx_node *node, const cv_graph *step, int first_scanned, int end) {
    cv_graph *body = NULL;
    CV_TRY(cv_graph_list_add(&node->scope->importer->model->subgraphs, &body));
    CV_TRY(widen_inputs(body, 0, node->input_count));
    cv_value **arguments =
        cv_region_copy(&body->region, body->inputs, (size_t)body->input_count * sizeof *arguments);
    body->outputs =
        cv_region_alloc(&body->region, 1 + (size_t)step->output_count, sizeof *arguments);
    CV_TRY_ALLOC(arguments && body->outputs);
    cv_builder builder = {.graph = body, .name = node->builder->name};
    for (int i = first_scanned; i < end; i++)
        arguments[i] =
            CV_BUILD(&builder, &cv_take_op, NULL, arguments[i], arguments[CV_LOOP_COUNT]);
    body->outputs[0] = cv_build_scalar(&builder, CV_BOOL, 1);
    CV_TRY(cv_build_graph(&builder, step, arguments + CV_LOOP_CARRIED, body->outputs + 1));
    body->output_count = 1 + step->output_count;
    ((cv_loop_attrs *)node->attrs)->body = body;
    return cv_graph_tidy(body);
}

/* A Loop over the first axis of each scanned input. */
cv_status cv_onnx_build_scan(cv_onnx_node *node) {
    cv_builder *builder = node->builder;
    cv_loop_attrs *attrs = node->attrs;
    int64_t scanned = cv_onnx_int(node, "num_scan_inputs", 0);
    CV_TRY(cv_onnx_require_inputs(node, 0, node->input_count));
    if (scanned < 1 || scanned > node->input_count ||
        node->input_count - scanned > node->output_count)
        return cv_fail(CONVOLT_INVALID_MODEL,
                       "attribute num_scan_inputs does not suit its inputs and outputs");
    attrs->carried = node->input_count - (int)scanned;
    cv_onnx_subgraph step;
    CV_TRY(read_subgraph(node, "body", node->input_count, node->output_count, &step));
    CV_TRY(describe_stacked(node, step.message, attrs->carried));

    int first = CV_LOOP_CARRIED + attrs->carried, end = CV_LOOP_CARRIED + node->input_count;
    for (int i = end - 1; i >= CV_LOOP_CARRIED; i--)
        cv_onnx_set_input(node, i, node->inputs[i - CV_LOOP_CARRIED]);
    for (int i = first; i < end; i++) {
        cv_value *x = cv_build_move_axis(builder, node->inputs[i],
                                         scan_entry(node, "scan_input_axes", i - first), 0);
        node->inputs[i] =
            reversed_if(builder, x, scan_entry(node, "scan_input_directions", i - first));
    }
    node->inputs[CV_LOOP_COUNT] =
        CV_BUILD(builder, &cv_shape_of_op, &(cv_shape_of_attrs){.end = 1}, node->inputs[first]);
    node->inputs[CV_LOOP_CONDITION] = NULL;
    CV_TRY(pass_outer_values(node, &step));
    CV_TRY(wrap_step(node, step.graph, first, end));
    CV_TRY(cv_onnx_build(node));
    cv_onnx_has(node, "scan_output_axes"); /* they may be there, and empty, with nothing stacked */
    cv_onnx_has(node, "scan_output_directions");
    for (int i = 0; i < node->output_count - attrs->carried; i++) {
        cv_value **y = &node->outputs[attrs->carried + i];
        *y = reversed_if(builder, *y, scan_entry(node, "scan_output_directions", i));
        *y = cv_build_move_axis(builder, *y, 0, scan_entry(node, "scan_output_axes", i));
    }
    return builder->status;
}
