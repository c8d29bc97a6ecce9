/* From the file's lists of tensors and operators to a graph and its ports. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/text.h"
#include "formats/mnn/importer.h"
#include "formats/mnn/mnn.h"

enum {
    NET_NAME,
    NET_DESCRIPTIONS,
    NET_INFO,
    NET_OPS,
    NET_OUTPUTS,
    NET_TENSORS = 7,
    NET_SUBGRAPHS = 10
};
enum { INFO_VERSION = 2 };
enum { DESCRIBED_TENSOR = 1, DESCRIBED_ROUNDING = 4 };
enum { ROUNDING_SCALE, ROUNDING_ZERO, ROUNDING_LOW, ROUNDING_HIGH };
enum { SUBGRAPH_NAME, SUBGRAPH_INPUTS, SUBGRAPH_OUTPUTS, SUBGRAPH_TENSORS, SUBGRAPH_OPS };
enum { OP_INPUTS, OP_PARAMS_KIND, OP_PARAMS, OP_NAME, OP_OUTPUTS, OP_TYPE, OP_SIDE_FILE = 7 };
enum { INPUT_DIMS, INPUT_TYPE, INPUT_LAYOUT };
enum { TYPE_INPUT = 34, TYPE_WHILE = 600 };

enum { FREE_READS = 1 << 20, MOST_LISTED = 32 };

typedef struct {
    const char *name;
    cv_value *value; /* NULL until an operator makes it */
    cv_mnn_tag tag;
    bool used;
    cv_mnn_rounding rounding;
} tensor;

/* The main graph, or a subgraph. */
typedef struct {
    cv_mnn_file *file;
    cv_builder builder;
    tensor *tensors;
    size_t tensor_count;
    convolt_port *input_ports; /* NULL in a subgraph */
} scope;

bool cv_is_mnn(const cv_model_source *source) {
    const uint8_t *root = source->bytes;
    return source->size >= 8 && root[0] && root[0] % 4 == 0 && !root[1] && !root[2] && !root[3];
}

static char *keep_string(cv_mnn_file *file, cv_flat_vector text) {
    return cv_region_string(&file->model->strings, (const char *)text.bytes, text.count);
}

static void *allocate(scope *scope, size_t count, size_t size) {
    return cv_region_alloc(&scope->builder.graph->region, count, size);
}

static cv_status open_scope(scope *scope, cv_flat_vector names) {
    scope->tensors = allocate(scope, names.count, sizeof(tensor));
    CV_TRY_ALLOC(scope->tensors);
    scope->tensor_count = names.count;
    for (size_t i = 0; i < names.count; i++) {
        scope->tensors[i].name = keep_string(scope->file, cv_flat_string_at(names, i));
        CV_TRY_ALLOC(scope->tensors[i].name);
    }
    return CONVOLT_OK;
}

/* Those that int8 could not hold are left out, and their layers run in float. */
static void read_roundings(scope *scope, cv_flat_vector descriptions) {
    for (size_t i = 0; i < descriptions.count; i++) {
        cv_flat_table description = cv_flat_table_at(descriptions, i);
        cv_flat_table table = cv_flat_child(description, DESCRIBED_ROUNDING);
        size_t index = (size_t)cv_flat_int(description, DESCRIBED_TENSOR, 0);
        cv_mnn_rounding to = {cv_flat_float(table, ROUNDING_SCALE, 0),
                              cv_flat_float(table, ROUNDING_ZERO, 0),
                              cv_flat_float(table, ROUNDING_LOW, INT8_MIN),
                              cv_flat_float(table, ROUNDING_HIGH, INT8_MAX)};
        if (index < scope->tensor_count && isfinite(to.scale) && to.zero == roundf(to.zero) &&
            to.zero >= INT8_MIN && to.zero <= INT8_MAX && to.low >= INT8_MIN && to.low < to.high &&
            to.high <= INT8_MAX)
            scope->tensors[index].rounding = to;
    }
}

static cv_status find_tensor(scope *scope, cv_flat_vector indexes, size_t position,
                             tensor **found) {
    int32_t index = cv_flat_int_at(indexes, position);
    if (index < 0 || (size_t)index >= scope->tensor_count)
        return cv_fail(CONVOLT_INVALID_MODEL, "there is no tensor %d", index);
    *found = &scope->tensors[index];
    return CONVOLT_OK;
}

static cv_status check_made(const tensor *tensor) {
    if (!tensor->value)
        return cv_fail(CONVOLT_INVALID_MODEL, "nothing makes tensor '%s'", tensor->name);
    return CONVOLT_OK;
}

static cv_status add_input(scope *scope, tensor *input) {
    cv_graph *graph = scope->builder.graph;
    input->value = cv_graph_add_value(graph, input->name);
    CV_TRY_ALLOC(input->value);
    graph->inputs[graph->input_count++] = input->value;
    return CONVOLT_OK;
}

static cv_status declare_input(scope *scope, cv_flat_table op) {
    cv_flat_table params = cv_flat_child(op, OP_PARAMS);
    cv_flat_vector outputs = cv_flat_list(op, OP_OUTPUTS, 4);
    if (outputs.count != 1)
        return cv_fail(CONVOLT_INVALID_MODEL, "it has %zu outputs", outputs.count);
    tensor *input;
    CV_TRY(find_tensor(scope, outputs, 0, &input));
    CV_TRY(cv_mnn_read_type(cv_flat_int(params, INPUT_TYPE, 1), &input->tag.type));
    CV_TRY(
        cv_mnn_read_layout(cv_flat_byte(params, INPUT_LAYOUT, CV_MNN_PACKED), &input->tag.layout));
    if (!scope->input_ports)
        return CONVOLT_OK;
    cv_integers dims;
    CV_TRY(cv_mnn_read_integers(params, INPUT_DIMS, &dims));
    convolt_port *port = &scope->input_ports[scope->builder.graph->input_count];
    *port = (convolt_port){.name = input->name, .type = (convolt_type)input->tag.type};
    port->rank = dims.count ? dims.count : -1;
    for (int i = 0; i < dims.count; i++) {
        port->dims[i] = dims.values[i];
        if (dims.values[i] <= 0) /* the converter writes a dynamic batch as 1 */
            port->dims[0] = port->dims[i] = -1;
    }
    return add_input(scope, input);
}

static cv_status gather_inputs(scope *scope, cv_mnn_op *op, int required) {
    cv_flat_vector indexes = cv_flat_list(op->table, OP_INPUTS, 4);
    if (indexes.count < (size_t)required || indexes.count > INT16_MAX)
        return cv_fail(CONVOLT_INVALID_MODEL, "it has %zu inputs", indexes.count);
    op->input_count = (int)indexes.count;
    size_t room = (size_t)cv_max(op->input_count, CV_MNN_OPTIONAL_INPUTS);
    CV_TRY_ALLOC(op->inputs = allocate(scope, room, sizeof(cv_value *)));
    CV_TRY_ALLOC(op->input_tags = allocate(scope, room, sizeof(cv_mnn_tag)));
    for (size_t i = 0; i < indexes.count; i++) {
        tensor *input;
        CV_TRY(find_tensor(scope, indexes, i, &input));
        CV_TRY(check_made(input));
        input->used = true;
        op->inputs[i] = input->value;
        op->input_tags[i] = input->tag;
        op->input_rounding = i == 0 ? input->rounding : op->input_rounding;
    }
    return CONVOLT_OK;
}

static cv_status build_outputs(scope *scope, cv_mnn_op *op, cv_mnn_importer *import) {
    cv_flat_vector indexes = cv_flat_list(op->table, OP_OUTPUTS, 4);
    if (indexes.count < 1 || indexes.count > INT16_MAX)
        return cv_fail(CONVOLT_INVALID_MODEL, "it has %zu outputs", indexes.count);
    op->output_count = (int)indexes.count;
    CV_TRY_ALLOC(op->outputs = allocate(scope, indexes.count, sizeof(cv_value *)));
    CV_TRY_ALLOC(op->output_tags = allocate(scope, indexes.count, sizeof(cv_mnn_tag)));
    for (size_t i = 0; i < indexes.count; i++)
        op->output_tags[i] = op->input_tags[0];
    tensor *first;
    CV_TRY(find_tensor(scope, indexes, 0, &first));
    op->output_rounding = first->rounding;
    op->outputs[0] = import(op);
    CV_TRY(scope->builder.status);
    if (op->rounded_input) {
        CV_TRY(find_tensor(scope, cv_flat_list(op->table, OP_INPUTS, 4), 0, &first));
        first->value = op->rounded_input;
    }
    for (size_t i = 0; i < indexes.count; i++) {
        tensor *output;
        CV_TRY(find_tensor(scope, indexes, i, &output));
        if (!op->outputs[i])
            return cv_fail(CONVOLT_UNSUPPORTED, "its output %zu is not supported", i);
        *output =
            (tensor){output->name, op->outputs[i], op->output_tags[i], false, output->rounding};
        if (!output->value->name[0])
            output->value->name = output->name;
    }
    return CONVOLT_OK;
}

static cv_status import_op(scope *scope, cv_flat_table table, int type) {
    if (type == TYPE_INPUT)
        return declare_input(scope, table);
    const cv_mnn_operator *known = cv_mnn_find_operator(type);
    if (!known || !known->import)
        return cv_fail(CONVOLT_UNSUPPORTED, "the operator is not supported");
    if (type == TYPE_WHILE && !scope->input_ports)
        return cv_fail(CONVOLT_UNSUPPORTED, "a loop inside a loop is not supported");
    if (cv_flat_list(table, OP_SIDE_FILE, 1).count)
        return cv_fail(CONVOLT_UNSUPPORTED, "a side file of the operator's own is not supported");
    cv_mnn_op op = {
        .file = scope->file,
        .builder = &scope->builder,
        .table = table,
        .params = cv_flat_child(table, OP_PARAMS),
        .params_kind = cv_flat_byte(table, OP_PARAMS_KIND, 0),
        .variant = known->variant,
    };
    CV_TRY(gather_inputs(scope, &op, known->required_inputs));
    return build_outputs(scope, &op, known->import);
}

static cv_status import_ops(scope *scope, cv_flat_vector ops) {
    for (size_t i = 0; i < ops.count && !ops.file->damaged; i++) {
        cv_flat_table table = cv_flat_table_at(ops, i);
        int type = cv_flat_int(table, OP_TYPE, 0);
        const char *name = keep_string(scope->file, cv_flat_list(table, OP_NAME, 1));
        CV_TRY_ALLOC(scope->builder.name = name);
        cv_status status = import_op(scope, table, type);
        const cv_mnn_operator *known = cv_mnn_find_operator(type);
        if (status != CONVOLT_OK)
            return cv_add_context(status, "node '%s' (%s)", name, known ? known->name : "Input");
    }
    return CONVOLT_OK;
}

static cv_status find_subgraph(cv_mnn_file *file, cv_flat_vector name, cv_flat_table *found) {
    cv_flat_vector subgraphs = cv_flat_list(cv_flat_root(&file->flat), NET_SUBGRAPHS, 4);
    for (size_t i = 0; i < subgraphs.count; i++) {
        *found = cv_flat_table_at(subgraphs, i);
        cv_flat_vector other = cv_flat_list(*found, SUBGRAPH_NAME, 1);
        if (other.count == name.count && memcmp(other.bytes, name.bytes, name.count) == 0)
            return CONVOLT_OK;
    }
    return cv_fail(CONVOLT_INVALID_MODEL, "its subgraph is missing");
}

static cv_status list_subgraph_outputs(scope *scope, cv_flat_vector indexes, cv_mnn_tag **tags) {
    cv_graph *graph = scope->builder.graph;
    CV_TRY_ALLOC(graph->outputs = allocate(scope, indexes.count, sizeof(cv_value *)));
    CV_TRY_ALLOC(*tags = allocate(scope, indexes.count, sizeof(cv_mnn_tag)));
    for (size_t i = 0; i < indexes.count; i++) {
        tensor *output;
        CV_TRY(find_tensor(scope, indexes, i, &output));
        CV_TRY(check_made(output));
        graph->outputs[graph->output_count++] = output->value;
        (*tags)[i] = output->tag;
    }
    return cv_graph_tidy(graph);
}

cv_status cv_mnn_import_subgraph(cv_mnn_file *file, cv_flat_vector name, cv_graph **graph,
                                 cv_mnn_tag **output_tags) {
    cv_flat_table table;
    CV_TRY(find_subgraph(file, name, &table));
    CV_TRY(cv_graph_list_add(&file->model->unrolled, graph));
    scope scope = {.file = file, .builder.graph = *graph};
    CV_TRY(open_scope(&scope, cv_flat_list(table, SUBGRAPH_TENSORS, 4)));
    cv_flat_vector inputs = cv_flat_list(table, SUBGRAPH_INPUTS, 4);
    CV_TRY_ALLOC((*graph)->inputs = allocate(&scope, inputs.count, sizeof(cv_value *)));
    for (size_t i = 0; i < inputs.count; i++) {
        tensor *input;
        CV_TRY(find_tensor(&scope, inputs, i, &input));
        CV_TRY(add_input(&scope, input));
    }
    CV_TRY(import_ops(&scope, cv_flat_list(table, SUBGRAPH_OPS, 4)));
    return list_subgraph_outputs(&scope, cv_flat_list(table, SUBGRAPH_OUTPUTS, 4), output_tags);
}

typedef struct {
    int types[MOST_LISTED];
    int count;
} type_set;

static void note_unsupported(cv_flat_vector ops, type_set *set) {
    for (size_t i = 0; i < ops.count && set->count < MOST_LISTED; i++) {
        int type = cv_flat_int(cv_flat_table_at(ops, i), OP_TYPE, 0);
        const cv_mnn_operator *known = cv_mnn_find_operator(type);
        bool is_new = type != TYPE_INPUT && !(known && known->import);
        for (int j = 0; j < set->count; j++)
            is_new &= set->types[j] != type;
        if (is_new)
            set->types[set->count++] = type;
    }
}

static cv_status refuse_unsupported(cv_flat_table net) {
    type_set set = {0};
    note_unsupported(cv_flat_list(net, NET_OPS, 4), &set);
    cv_flat_vector subgraphs = cv_flat_list(net, NET_SUBGRAPHS, 4);
    for (size_t i = 0; i < subgraphs.count; i++)
        note_unsupported(cv_flat_list(cv_flat_table_at(subgraphs, i), SUBGRAPH_OPS, 4), &set);
    if (set.count == 0)
        return CONVOLT_OK;
    cv_text list = {0};
    for (int i = 0; i < set.count; i++) {
        const cv_mnn_operator *known = cv_mnn_find_operator(set.types[i]);
        if (known)
            cv_text_add(&list, ", %s", known->name);
        else
            cv_text_add(&list, ", number %d", set.types[i]);
    }
    cv_status status = list.status;
    if (status == CONVOLT_OK)
        status = cv_fail(CONVOLT_UNSUPPORTED, "unsupported MNN operators: %s", list.chars + 2);
    cv_text_free(&list);
    return status;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const tensor *)a)->name, ((const tensor *)b)->name);
}

/* A file that names no outputs means every tensor that nothing uses. */
static cv_status list_outputs(scope *scope, cv_flat_vector names) {
    cv_imported *model = scope->file->model;
    size_t most = names.count ? names.count : scope->tensor_count;
    convolt_port *ports = cv_region_alloc(&model->strings, most, sizeof *ports);
    CV_TRY_ALLOC(model->info.outputs = ports);
    CV_TRY_ALLOC(model->graph->outputs = allocate(scope, most, sizeof(cv_value *)));
    if (names.count)
        qsort(scope->tensors, scope->tensor_count, sizeof(tensor), compare_names);
    for (size_t i = 0; i < most; i++) {
        tensor wanted = {0};
        const tensor *output = names.count ? NULL : &scope->tensors[i];
        if (!output) {
            CV_TRY_ALLOC(wanted.name = keep_string(scope->file, cv_flat_string_at(names, i)));
            output = bsearch(&wanted, scope->tensors, scope->tensor_count, sizeof(tensor),
                             compare_names);
            CV_TRY(check_made(output = output ? output : &wanted));
        } else if (!output->value || output->used) {
            continue;
        }
        model->graph->outputs[model->graph->output_count++] = output->value;
        ports[model->info.output_count++] = (convolt_port){
            .name = output->name, .type = (convolt_type)output->tag.type, .rank = -1};
    }
    if (model->info.output_count == 0)
        return cv_fail(CONVOLT_INVALID_MODEL, "the model has no outputs");
    return CONVOLT_OK;
}

static cv_status describe(cv_mnn_file *file, cv_flat_table net) {
    convolt_model_info *info = &file->model->info;
    info->format = "mnn";
    info->producer = "MNN";
    info->domain = "";
    cv_flat_vector version = cv_flat_list(cv_flat_child(net, NET_INFO), INFO_VERSION, 1);
    CV_TRY_ALLOC(info->description = keep_string(file, version));
    CV_TRY_ALLOC(info->graph_name = keep_string(file, cv_flat_list(net, NET_NAME, 1)));
    return CONVOLT_OK;
}

static size_t count_inputs(cv_flat_vector ops) {
    size_t count = 0;
    for (size_t i = 0; i < ops.count; i++)
        count += cv_flat_int(cv_flat_table_at(ops, i), OP_TYPE, 0) == TYPE_INPUT;
    return count;
}

static cv_status import_net(cv_mnn_file *file) {
    cv_imported *model = file->model;
    cv_flat_table net = cv_flat_root(&file->flat);
    CV_TRY(refuse_unsupported(net));
    CV_TRY(describe(file, net));
    CV_TRY(cv_graph_create(&model->graph));
    scope scope = {.file = file, .builder.graph = model->graph};
    CV_TRY(open_scope(&scope, cv_flat_list(net, NET_TENSORS, 4)));
    read_roundings(&scope, cv_flat_list(net, NET_DESCRIPTIONS, 4));
    cv_flat_vector ops = cv_flat_list(net, NET_OPS, 4);
    size_t inputs = model->info.input_count = count_inputs(ops);
    scope.input_ports = cv_region_alloc(&model->strings, inputs, sizeof(convolt_port));
    CV_TRY_ALLOC(model->info.inputs = scope.input_ports);
    CV_TRY_ALLOC(model->graph->inputs = allocate(&scope, inputs, sizeof(cv_value *)));
    CV_TRY(import_ops(&scope, ops));
    CV_TRY(list_outputs(&scope, cv_flat_list(net, NET_OUTPUTS, 4)));
    for (const cv_value *value = model->graph->newest_value; value; value = value->older)
        model->info.weight_bytes += value->constant ? cv_tensor_bytes(value->constant) : 0;
    return cv_graph_tidy(model->graph);
}

cv_status cv_mnn_import(const cv_model_source *source, cv_imported *model) {
    cv_mnn_file file = {
        .flat = {source->bytes, source->size, CV_MNN_READS_PER_BYTE * source->size + FREE_READS,
                 false},
        .source = source,
        .model = model,
    };
    cv_status status = import_net(&file);
    cv_mapped_file_close(&file.weights);
    if (file.flat.damaged)
        return cv_fail(CONVOLT_INVALID_MODEL, "the MNN file is damaged or cut short");
    return status;
}
