#include "formats/onnx/node.h"

#include <inttypes.h>

#include "base/numbers.h"
#include "formats/onnx/functions.h"

enum { MOST_ENTRIES = 1 << 20 }; /* of each list in a node */

void cv_onnx_set_input(cv_onnx_node *node, int index, cv_value *value) {
    node->inputs[index] = value;
    node->input_count = (int)cv_max(node->input_count, index + 1);
}

cv_status cv_onnx_require_inputs(const cv_onnx_node *node, int first, int end) {
    for (int i = first; i < end; i++)
        if (!node->inputs[i])
            return cv_fail(CONVOLT_INVALID_MODEL, "input %d is missing", i);
    return CONVOLT_OK;
}

cv_status cv_onnx_build(cv_onnx_node *node) {
    CV_TRY(node->status);
    cv_build_node(node->builder, node->op, node->attrs, node->inputs, node->input_count,
                  node->outputs, node->output_count);
    return node->builder->status;
}

static cv_status allocate_lists(cv_onnx_node *node, cv_bytes message, cv_region *region) {
    size_t inputs = cv_proto_count(message, NODE_INPUT) + CV_ONNX_FIXED_INPUTS;
    size_t outputs = cv_proto_count(message, NODE_OUTPUT) + 1;
    size_t attributes = cv_proto_count(message, NODE_ATTRIBUTE);
    if (inputs > MOST_ENTRIES || outputs > MOST_ENTRIES || attributes > MOST_ENTRIES)
        return cv_fail(CONVOLT_INVALID_MODEL, "it has more than %d inputs, outputs or attributes",
                       MOST_ENTRIES);
    CV_TRY_ALLOC(node->inputs = cv_region_alloc(region, inputs, sizeof *node->inputs));
    CV_TRY_ALLOC(node->outputs = cv_region_alloc(region, outputs, sizeof *node->outputs));
    CV_TRY_ALLOC(node->attributes = cv_region_alloc(region, attributes, sizeof *node->attributes));
    return CONVOLT_OK;
}

/* An empty name stands for an absent input or an unwanted output. Those at the end are left off,
 * unless the number of outputs carries meaning. */
static cv_status read_lists(cv_onnx_node *node, cv_bytes message, bool every_output_counts) {
    cv_bytes rest = message;
    cv_field field;
    for (int i = 0; cv_proto_next(&rest, NODE_INPUT, &field); i++) {
        const cv_name *entry = cv_names_entry(&node->scope->names, field.bytes);
        CV_TRY_ALLOC(entry);
        if (field.bytes.size > 0 && entry->kind != CV_NAME_ABSENT) {
            CV_TRY(cv_onnx_use(node->scope, field.bytes, &node->inputs[i]));
            node->input_count = i + 1;
        }
    }
    rest = message;
    node->output_count = 1;
    for (int i = 0; cv_proto_next(&rest, NODE_OUTPUT, &field); i++)
        if (field.bytes.size > 0 || every_output_counts)
            node->output_count = i + 1;
    return CONVOLT_OK;
}

static cv_status read_attributes(cv_onnx_node *node, cv_bytes message) {
    for (cv_field field; cv_proto_next(&message, NODE_ATTRIBUTE, &field);) {
        cv_bytes name = cv_proto_find(field.bytes, ATTRIBUTE_NAME).bytes;
        CV_TRY(cv_onnx_resolve_attribute(node->scope->importer, node->scope->call, &field.bytes));
        if (field.bytes.size > 0)
            node->attributes[node->attribute_count++] =
                (cv_onnx_attribute){name, field.bytes, false};
    }
    /* Hints that opset 7 dropped. They change no result of a model that is not training. */
    static const char *const hints[] = {"consumed_inputs", "is_test", "broadcast",
                                        "output_sequence"};
    for (int i = 0; node->scope->opset < 7 && i < CV_COUNT(hints); i++)
        cv_onnx_has(node, hints[i]);
    return CONVOLT_OK;
}

static cv_status build(cv_onnx_node *node, cv_bytes message, const cv_onnx_operator *line,
                       int64_t opset, cv_region *region) {
    if (opset < line->since)
        return cv_fail(CONVOLT_UNSUPPORTED, "opset %" PRId64 " (it needs %d or later)", opset,
                       line->since);
    CV_TRY(read_lists(node, message, line->most_outputs > MOST_ENTRIES));
    CV_TRY(read_attributes(node, message));
    if (node->input_count > line->most_inputs)
        return cv_fail(CONVOLT_UNSUPPORTED, "%d inputs", node->input_count);
    if (node->output_count > cv_max(line->most_outputs, 1))
        return cv_fail(CONVOLT_UNSUPPORTED, "%d outputs", node->output_count);
    node->op = line->op;
    CV_TRY_ALLOC(node->attrs = cv_region_alloc(region, 1, line->op ? line->op->attrs_size : 0));
    CV_TRY(cv_onnx_apply_rules(node, line->rules));
    CV_TRY((line->build ? line->build : cv_onnx_build)(node));
    CV_TRY(node->status);
    for (int i = 0; i < node->attribute_count; i++)
        if (!node->attributes[i].read)
            return cv_fail(CONVOLT_UNSUPPORTED, "attribute %.*s",
                           CV_BYTES_TEXT(node->attributes[i].name));
    return node->builder->status;
}

/* The latest entry that is not too new, or else the first. */
static const cv_onnx_operator *find_operator(const cv_onnx_operator *table, cv_bytes name,
                                             int64_t opset) {
    const cv_onnx_operator *found = NULL;
    for (; table && table->name; table++)
        if (cv_bytes_equal(name, table->name) && (!found || table->since <= opset))
            found = table;
    return found;
}

static cv_status read_operator(cv_onnx_node *node, cv_bytes message, cv_region *region) {
    cv_bytes domain = cv_proto_find(message, NODE_DOMAIN).bytes;
    cv_bytes name = cv_proto_find(message, NODE_OPERATOR).bytes;
    bool is_default = cv_onnx_is_default_domain(domain);
    int64_t opset = is_default ? node->scope->opset : 1;
    const cv_onnx_operator *line =
        find_operator(is_default                                ? cv_onnx_operators
                      : cv_bytes_equal(domain, "com.microsoft") ? cv_onnx_microsoft_operators
                                                                : NULL,
                      name, opset);
    const cv_onnx_function *function =
        line ? NULL : cv_onnx_find_function(node->scope->importer, message);
    cv_status status = line       ? build(node, message, line, opset, region)
                       : function ? read_lists(node, message, false)
                                  : CONVOLT_UNSUPPORTED;
    if (function && status == CONVOLT_OK)
        status = cv_onnx_inline(node, message, function);
    if (status != CONVOLT_UNSUPPORTED)
        return cv_add_context(status, "node '%s' (%.*s)", node->builder->name, CV_BYTES_TEXT(name));
    domain.size = is_default ? 0 : domain.size;
    bool is_known = line || function;
    return cv_fail(status, "%.*s%s%.*s%s%s", CV_BYTES_TEXT(domain), is_default ? "" : ".",
                   CV_BYTES_TEXT(name), is_known ? " with " : "",
                   is_known ? convolt_error_message() : "");
}

static cv_status read_node(cv_onnx_node *node, cv_bytes message, cv_region *region) {
    cv_onnx_importer *importer = node->scope->importer;
    cv_bytes name = cv_proto_find(message, NODE_NAME).bytes, outputs = message;
    cv_field output;
    if (name.size == 0 && cv_proto_next(&outputs, NODE_OUTPUT, &output))
        name = output.bytes;
    CV_TRY_ALLOC(node->builder->name = cv_onnx_string(importer, name));
    CV_TRY(allocate_lists(node, message, region));
    cv_status status = read_operator(node, message, region);
    CV_TRY(cv_onnx_defer(importer, status));
    for (int i = 0; cv_proto_next(&message, NODE_OUTPUT, &output); i++)
        CV_TRY(cv_onnx_define(node->scope, output.bytes,
                              status == CONVOLT_OK ? node->outputs[i] : NULL));
    return CONVOLT_OK;
}

cv_status cv_onnx_read_node(cv_onnx_scope *scope, cv_bytes message) {
    cv_onnx_node node = {.scope = scope, .builder = &scope->builder};
    return read_node(&node, message, &scope->importer->scratch);
}
