#include "formats/onnx/functions.h"

#include <stdlib.h>

/* Calls within calls can make a small file stand for an endless graph. */
enum { BASE_INLINING = 1 << 24, INLINING_FACTOR = 4, BYTES_FOR_A_NODE = 128 };

static int compare_functions(const void *left, const void *right) {
    const cv_onnx_function *a = left, *b = right;
    int order = cv_bytes_compare(a->name, b->name);
    order = order ? order : cv_bytes_compare(a->domain, b->domain);
    return order ? order : cv_bytes_compare(a->overload, b->overload);
}

static cv_onnx_function identify(cv_bytes message, int domain, int name, int overload) {
    return (cv_onnx_function){cv_proto_find(message, domain).bytes,
                              cv_proto_find(message, name).bytes,
                              cv_proto_find(message, overload).bytes, message};
}

cv_status cv_onnx_list_functions(cv_onnx_importer *importer, cv_bytes model) {
    importer->inlining_left = BASE_INLINING + INLINING_FACTOR * model.size;
    importer->functions = cv_region_alloc(&importer->scratch, cv_proto_count(model, MODEL_FUNCTION),
                                          sizeof(cv_onnx_function));
    CV_TRY_ALLOC(importer->functions);
    for (cv_field function; cv_proto_next(&model, MODEL_FUNCTION, &function);)
        importer->functions[importer->function_count++] =
            identify(function.bytes, FUNCTION_DOMAIN, FUNCTION_NAME, FUNCTION_OVERLOAD);
    qsort(importer->functions, importer->function_count, sizeof(cv_onnx_function),
          compare_functions);
    return CONVOLT_OK;
}

const cv_onnx_function *cv_onnx_find_function(const cv_onnx_importer *importer, cv_bytes node) {
    cv_onnx_function key = identify(node, NODE_DOMAIN, NODE_OPERATOR, NODE_OVERLOAD);
    return bsearch(&key, importer->functions, importer->function_count, sizeof key,
                   compare_functions);
}

static cv_status spend(cv_onnx_importer *importer, size_t bytes) {
    if (bytes > importer->inlining_left)
        return cv_fail(CONVOLT_INVALID_MODEL,
                       "its functions expand past the limit of %d MiB and %d times the file",
                       BASE_INLINING >> 20, INLINING_FACTOR);
    importer->inlining_left -= bytes;
    return CONVOLT_OK;
}

/* Leaves `attribute` empty if the message has none of this name. */
static cv_status find_attribute(cv_onnx_importer *importer, cv_bytes message, int number,
                                cv_bytes name, cv_bytes *attribute) {
    attribute->size = 0;
    for (cv_field field; attribute->size == 0 && cv_proto_next(&message, number, &field);) {
        CV_TRY(spend(importer, 1));
        if (cv_bytes_compare(cv_proto_find(field.bytes, ATTRIBUTE_NAME).bytes, name) == 0)
            *attribute = field.bytes;
    }
    return spend(importer, attribute->size);
}

cv_status cv_onnx_resolve_attribute(cv_onnx_importer *importer, const cv_onnx_call *call,
                                    cv_bytes *attribute) {
    cv_bytes name = cv_proto_find(*attribute, ATTRIBUTE_REFERENCE).bytes;
    if (name.size == 0)
        return CONVOLT_OK;
    if (!call)
        return cv_fail(CONVOLT_INVALID_MODEL, "an attribute refers to '%.*s' outside any function",
                       CV_BYTES_TEXT(name));
    CV_TRY(find_attribute(importer, call->node, NODE_ATTRIBUTE, name, attribute));
    CV_TRY(cv_onnx_resolve_attribute(importer, call->outer, attribute));
    if (attribute->size > 0)
        return CONVOLT_OK;
    return find_attribute(importer, call->function, FUNCTION_DEFAULT, name, attribute);
}

static cv_status bind_inputs(cv_onnx_scope *scope, const cv_onnx_node *node, cv_bytes function) {
    int count = 0;
    for (cv_field name; cv_proto_next(&function, FUNCTION_INPUT, &name); count++) {
        cv_value *given = count < node->input_count ? node->inputs[count] : NULL;
        CV_TRY(cv_onnx_define(scope, name.bytes, given));
        cv_name *entry = cv_names_entry(&scope->names, name.bytes);
        CV_TRY_ALLOC(entry);
        entry->kind = given ? CV_NAME_PLAIN : CV_NAME_ABSENT;
    }
    if (count < node->input_count)
        return cv_fail(CONVOLT_INVALID_MODEL, "the function takes %d inputs, not %d", count,
                       node->input_count);
    return CONVOLT_OK;
}

static cv_status read_body(cv_onnx_scope *scope, cv_onnx_node *node, cv_bytes function) {
    CV_TRY(cv_onnx_opset(function, FUNCTION_OPSET, &scope->opset));
    CV_TRY(bind_inputs(scope, node, function));
    cv_bytes rest = function;
    cv_field field;
    while (cv_proto_next(&rest, FUNCTION_NODE, &field))
        CV_TRY(cv_onnx_read_node(scope, field.bytes));
    for (int i = 0; i < node->output_count; i++) {
        if (!cv_proto_next(&function, FUNCTION_OUTPUT, &field))
            return cv_fail(CONVOLT_INVALID_MODEL, "the function has %d outputs, not %d", i,
                           node->output_count);
        CV_TRY(cv_onnx_use(scope, field.bytes, &node->outputs[i]));
    }
    return cv_onnx_check_all_defined(scope);
}

cv_status cv_onnx_inline(cv_onnx_node *node, cv_bytes message, const cv_onnx_function *function) {
    cv_onnx_scope scope;
    size_t nodes = 1 + cv_proto_count(function->message, FUNCTION_NODE);
    CV_TRY(spend(node->scope->importer, function->message.size + nodes * BYTES_FOR_A_NODE));
    CV_TRY(cv_onnx_enter(node->scope, node->builder->graph, &scope));
    cv_onnx_call call = {message, function->message, node->scope->call};
    scope.call = &call;
    cv_status status = read_body(&scope, node, function->message);
    cv_names_free(&scope.names);
    return status;
}
