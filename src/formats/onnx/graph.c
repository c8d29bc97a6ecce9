/* Graphs, and the names within them. */
#include "formats/onnx/importer.h"
#include "ops/elementwise.h"

enum { DEEPEST_NESTING = 32, MOST_PORTS = 1 << 16 };

static cv_status read_initializer(cv_onnx_scope *scope, cv_name *entry) {
    cv_value *value = NULL;
    cv_status status = entry->kind == CV_NAME_SPARSE
                           ? cv_fail(CONVOLT_UNSUPPORTED, "sparse initializers")
                           : cv_onnx_constant(scope, entry->tensor, &value);
    CV_TRY(cv_add_context(cv_onnx_defer(scope->importer, status), "initializer '%.*s'",
                          CV_BYTES_TEXT(entry->name)));
    if (status == CONVOLT_OK) {
        entry->value = value;
        CV_TRY_ALLOC(value->name = cv_onnx_string(scope->importer, entry->name));
    }
    return CONVOLT_OK;
}

cv_status cv_onnx_use(cv_onnx_scope *scope, cv_bytes name, cv_value **value) {
    cv_name *entry = cv_names_entry(&scope->names, name);
    CV_TRY_ALLOC(entry);
    if (entry->kind == CV_NAME_ABSENT)
        return cv_fail(CONVOLT_UNSUPPORTED, "a subgraph or result that needs an absent input");
    if (!entry->value && entry->kind != CV_NAME_PLAIN)
        CV_TRY(read_initializer(scope, entry));
    if (!entry->value) {
        const char *text = cv_onnx_string(scope->importer, name);
        CV_TRY_ALLOC(text);
        CV_TRY_ALLOC(entry->value = cv_graph_add_value(scope->builder.graph, text));
    }
    *value = cv_value_current(entry->value);
    return CONVOLT_OK;
}

cv_status cv_onnx_define(cv_onnx_scope *scope, cv_bytes name, cv_value *value) {
    if (name.size == 0)
        return CONVOLT_OK;
    cv_name *entry = cv_names_entry(&scope->names, name);
    CV_TRY_ALLOC(entry);
    if (entry->defined)
        return cv_fail(CONVOLT_INVALID_MODEL, "value '%.*s' is defined twice", CV_BYTES_TEXT(name));
    entry->defined = true;
    if (!value)
        return CONVOLT_OK;
    if (entry->value == cv_value_current(value))
        return cv_fail(CONVOLT_INVALID_MODEL, "value '%.*s' depends on itself",
                       CV_BYTES_TEXT(name));
    if (entry->value)
        entry->value->replacement = value;
    entry->value = value;
    /* A function's names are its own, and may be those of other values in the graph. */
    if (!value->name[0] && !scope->call)
        CV_TRY_ALLOC(value->name = cv_onnx_string(scope->importer, name));
    return CONVOLT_OK;
}

static cv_status note_initializers(cv_onnx_scope *scope, cv_bytes message, bool sparse) {
    int number = sparse ? GRAPH_SPARSE_INITIALIZER : GRAPH_INITIALIZER;
    for (cv_field field; cv_proto_next(&message, number, &field);) {
        cv_bytes tensor = sparse ? cv_proto_find(field.bytes, SPARSE_VALUES).bytes : field.bytes;
        cv_bytes name = cv_proto_find(tensor, TENSOR_NAME).bytes;
        CV_TRY(cv_onnx_define(scope, name, NULL));
        cv_name *entry = cv_names_entry(&scope->names, name);
        CV_TRY_ALLOC(entry);
        entry->kind = sparse ? CV_NAME_SPARSE : CV_NAME_INITIALIZER;
        entry->tensor = tensor;
    }
    return CONVOLT_OK;
}

/* Makes room for the values of a graph's inputs or outputs, and unless `ports` is NULL for their
 * descriptions. */
static cv_status allocate_ports(cv_onnx_scope *scope, size_t count, cv_value ***values,
                                convolt_port **ports) {
    if (count > MOST_PORTS)
        return cv_fail(CONVOLT_UNSUPPORTED, "a graph may have %d inputs or outputs at most",
                       MOST_PORTS);
    CV_TRY_ALLOC(*values = cv_region_alloc(&scope->builder.graph->region, count, sizeof **values));
    if (ports)
        CV_TRY_ALLOC(*ports =
                         cv_region_alloc(&scope->importer->model->strings, count, sizeof **ports));
    return CONVOLT_OK;
}

static cv_status describe_input(cv_onnx_importer *importer, cv_bytes input, convolt_port *port) {
    cv_bytes name = cv_proto_find(input, PORT_NAME).bytes;
    if (name.size == 0 || cv_proto_find(input, PORT_TYPE).bytes.size == 0)
        return cv_fail(CONVOLT_INVALID_MODEL, "input '%.*s' lacks a name or a type",
                       CV_BYTES_TEXT(name));
    size_t index = (size_t)importer->model->graph->input_count;
    CV_TRY(cv_onnx_denotations(importer, input, importer->model->denotations[index]));
    return cv_onnx_defer(importer, cv_onnx_port(importer, input, port));
}

/* An input that has an initializer is a constant, unless a run replaces it. */
static cv_status read_inputs(cv_onnx_scope *scope, cv_bytes message) {
    cv_graph *graph = scope->builder.graph;
    convolt_port *ports = NULL;
    cv_imported *model = scope->importer->model;
    size_t count = cv_proto_count(message, GRAPH_INPUT);
    CV_TRY(allocate_ports(scope, count, &graph->inputs, scope->depth == 0 ? &ports : NULL));
    if (ports)
        CV_TRY_ALLOC(model->denotations =
                         cv_region_alloc(&model->strings, count, sizeof *model->denotations));
    for (cv_field input; cv_proto_next(&message, GRAPH_INPUT, &input);) {
        cv_bytes name = cv_proto_find(input.bytes, PORT_NAME).bytes;
        const cv_name *entry = cv_names_entry(&scope->names, name);
        CV_TRY_ALLOC(entry);
        if (entry->kind != CV_NAME_PLAIN) {
            scope->importer->lists_initializers |= ports != NULL;
            continue;
        }
        convolt_port *port = ports ? &ports[graph->input_count] : NULL;
        if (port)
            CV_TRY(describe_input(scope->importer, input.bytes, port));
        cv_value *value = cv_graph_add_value(graph, port ? port->name : NULL);
        CV_TRY_ALLOC(value);
        graph->inputs[graph->input_count++] = value;
        if (port && port->type == CONVOLT_BFLOAT16)
            value = cv_build_cast(&scope->builder, value, CV_FLOAT32);
        CV_TRY(scope->builder.status);
        CV_TRY(cv_onnx_define(scope, name, value));
    }
    if (ports) {
        model->info.inputs = ports;
        model->info.input_count = (size_t)graph->input_count;
    }
    return CONVOLT_OK;
}

/* Each port shares its name with its constant, which is how a session finds that. */
static cv_status list_fed_initializers(cv_onnx_scope *scope, cv_bytes message) {
    convolt_model_info *info = &scope->importer->model->info;
    size_t most = cv_proto_count(message, GRAPH_INPUT) - info->input_count;
    convolt_port *ports = cv_region_alloc(&scope->importer->model->strings, most, sizeof *ports);
    CV_TRY_ALLOC(info->initializers = ports);
    for (cv_field input; most > 0 && cv_proto_next(&message, GRAPH_INPUT, &input);) {
        const cv_name *entry =
            cv_names_entry(&scope->names, cv_proto_find(input.bytes, PORT_NAME).bytes);
        CV_TRY_ALLOC(entry);
        if (entry->kind != CV_NAME_INITIALIZER || !cv_proto_find(input.bytes, PORT_TYPE).bytes.size)
            continue;
        convolt_port *port = &ports[info->initializer_count];
        cv_status status = cv_onnx_port(scope->importer, input.bytes, port);
        if (status == CONVOLT_UNSUPPORTED)
            continue;
        CV_TRY(status);
        if (entry->value)
            port->name = entry->value->name;
        info->initializer_count++;
    }
    return CONVOLT_OK;
}

static cv_status read_outputs(cv_onnx_scope *scope, cv_bytes message) {
    cv_graph *graph = scope->builder.graph;
    convolt_port *ports = NULL;
    size_t count = cv_proto_count(message, GRAPH_OUTPUT);
    if (count == 0)
        return cv_fail(CONVOLT_INVALID_MODEL, "a graph has no outputs");
    CV_TRY(allocate_ports(scope, count, &graph->outputs, scope->depth == 0 ? &ports : NULL));
    for (cv_field output; cv_proto_next(&message, GRAPH_OUTPUT, &output); graph->output_count++) {
        cv_value **value = &graph->outputs[graph->output_count];
        CV_TRY(cv_onnx_use(scope, cv_proto_find(output.bytes, PORT_NAME).bytes, value));
        if (!ports)
            continue;
        convolt_port *port = &ports[graph->output_count];
        CV_TRY(cv_onnx_defer(scope->importer, cv_onnx_port(scope->importer, output.bytes, port)));
        if (port->type == CONVOLT_BFLOAT16) {
            *value = cv_build_cast(&scope->builder, *value, CV_BFLOAT16);
            (*value)->name = port->name;
        }
        CV_TRY(scope->builder.status);
    }
    if (ports) {
        scope->importer->model->info.outputs = ports;
        scope->importer->model->info.output_count = count;
    }
    return CONVOLT_OK;
}

static cv_status read_graph(cv_onnx_scope *scope, cv_bytes message) {
    CV_TRY(note_initializers(scope, message, false));
    CV_TRY(note_initializers(scope, message, true));
    CV_TRY(read_inputs(scope, message));
    cv_bytes nodes = message;
    for (cv_field node; cv_proto_next(&nodes, GRAPH_NODE, &node);)
        CV_TRY(cv_onnx_read_node(scope, node.bytes));
    CV_TRY(read_outputs(scope, message));
    CV_TRY(cv_onnx_order_nodes(scope->builder.graph));
    return cv_graph_tidy(scope->builder.graph);
}

static bool is_undefined(const cv_name *entry) {
    return entry->value && !entry->defined;
}

cv_status cv_onnx_check_all_defined(const cv_onnx_scope *scope) {
    const cv_names *names = &scope->names;
    const cv_value *first = NULL;
    for (size_t i = 0; i < names->capacity; i++)
        if (is_undefined(&names->entries[i]) &&
            (!first || names->entries[i].value->index < first->index))
            first = names->entries[i].value;
    if (first)
        return cv_fail(CONVOLT_INVALID_MODEL, "nothing makes value '%s'", first->name);
    return CONVOLT_OK;
}

cv_status cv_onnx_main_graph(cv_onnx_importer *importer, cv_bytes message, int64_t opset) {
    CV_TRY(cv_graph_create(&importer->model->graph));
    cv_onnx_scope scope = {
        .importer = importer, .builder.graph = importer->model->graph, .opset = opset};
    cv_status status = read_graph(&scope, message);
    if (status == CONVOLT_OK)
        status = cv_onnx_check_all_defined(&scope);
    if (status == CONVOLT_OK && importer->initializers_may_be_fed)
        status = list_fed_initializers(&scope, message);
    cv_names_free(&scope.names);
    return status;
}

/* The names that a subgraph never defines become inputs, in the order of their first use. */
static cv_status capture(cv_onnx_scope *scope, cv_onnx_scope *parent, cv_onnx_subgraph *subgraph) {
    cv_graph *graph = scope->builder.graph;
    cv_region *scratch = &scope->importer->scratch;
    const cv_name **by_index =
        cv_region_alloc(scratch, (size_t)graph->value_count, sizeof *by_index);
    CV_TRY_ALLOC(by_index);
    size_t count = 0;
    for (size_t i = 0; i < scope->names.capacity; i++) {
        const cv_name *entry = &scope->names.entries[i];
        if (is_undefined(entry)) {
            by_index[entry->value->index] = entry;
            count++;
        }
    }
    cv_value **own = graph->inputs;
    CV_TRY(allocate_ports(scope, (size_t)graph->input_count + count, &graph->inputs, NULL));
    for (int i = 0; i < graph->input_count; i++)
        graph->inputs[i] = own[i];
    CV_TRY_ALLOC(subgraph->outer = cv_region_alloc(scratch, count, sizeof(cv_value *)));
    for (int i = 0; i < graph->value_count; i++) {
        if (!by_index[i])
            continue;
        CV_TRY(cv_onnx_use(parent, by_index[i]->name, &subgraph->outer[subgraph->outer_count++]));
        graph->inputs[graph->input_count++] = by_index[i]->value;
    }
    return CONVOLT_OK;
}

cv_status cv_onnx_enter(const cv_onnx_scope *parent, cv_graph *graph, cv_onnx_scope *scope) {
    if (parent->depth == DEEPEST_NESTING)
        return cv_fail(CONVOLT_UNSUPPORTED, "graphs or functions nested more than %d deep",
                       DEEPEST_NESTING);
    *scope = (cv_onnx_scope){parent->importer, .builder.graph = graph, .depth = parent->depth + 1,
                             .opset = parent->opset, .call = parent->call};
    return CONVOLT_OK;
}

cv_status cv_onnx_read_subgraph(cv_onnx_scope *parent, cv_onnx_subgraph *subgraph) {
    CV_TRY(cv_graph_list_add(&parent->importer->model->subgraphs, &subgraph->graph));
    cv_onnx_scope scope;
    CV_TRY(cv_onnx_enter(parent, subgraph->graph, &scope));
    cv_status status = read_graph(&scope, subgraph->message);
    if (status == CONVOLT_OK)
        status = capture(&scope, parent, subgraph);
    cv_names_free(&scope.names);
    return status;
}
