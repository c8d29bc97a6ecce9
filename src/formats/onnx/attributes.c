/* Reads a node's attributes, by name or by the rules of the operator table. */
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <string.h>

#include "formats/onnx/node.h"

static const cv_bytes *find(cv_onnx_node *node, const char *name) {
    for (int i = 0; i < node->attribute_count && node->status == CONVOLT_OK; i++) {
        if (cv_bytes_equal(node->attributes[i].name, name)) {
            node->attributes[i].read = true;
            return &node->attributes[i].message;
        }
    }
    return NULL;
}

bool cv_onnx_has(cv_onnx_node *node, const char *name) {
    return find(node, name) != NULL;
}

const cv_bytes *cv_onnx_attribute_of(cv_onnx_node *node, const char *name, cv_onnx_kind kind) {
    const cv_bytes *message = find(node, name);
    if (!message || cv_proto_find(*message, ATTRIBUTE_KIND).value == kind)
        return message;
    node->status = cv_fail(CONVOLT_INVALID_MODEL, "attribute %s has the wrong type", name);
    return NULL;
}

int64_t cv_onnx_int(cv_onnx_node *node, const char *name, int64_t fallback) {
    const cv_bytes *message = cv_onnx_attribute_of(node, name, KIND_INT);
    return message ? (int64_t)cv_proto_find(*message, KIND_INT + 1).value : fallback;
}

double cv_onnx_float(cv_onnx_node *node, const char *name, double fallback) {
    const cv_bytes *message = cv_onnx_attribute_of(node, name, KIND_FLOAT);
    return message ? cv_proto_float(cv_proto_find(*message, KIND_FLOAT + 1).value) : fallback;
}

cv_integers cv_onnx_ints(cv_onnx_node *node, const char *name) {
    cv_integers list = {0};
    const cv_bytes *message = cv_onnx_attribute_of(node, name, KIND_INTS);
    if (!message)
        return list;
    cv_numbers numbers = cv_proto_numbers(*message, KIND_INTS + 1, CV_WIRE_VARINT);
    for (uint64_t value; cv_numbers_next(&numbers, &value);) {
        if (list.count == CV_COUNT(list.values)) {
            node->status = cv_fail(CONVOLT_UNSUPPORTED, "so many %s", name);
            break;
        }
        list.values[list.count++] = (int64_t)value;
    }
    return list;
}

int cv_onnx_choice(cv_onnx_node *node, const char *name, const char *choices, int fallback) {
    const cv_bytes *message = cv_onnx_attribute_of(node, name, KIND_STRING);
    if (!message)
        return fallback;
    cv_bytes text = cv_proto_find(*message, KIND_STRING + 1).bytes;
    if (text.size == 0)
        return fallback;
    for (int position = 0; *choices;) {
        size_t length = strcspn(choices, " /");
        if (length == text.size && memcmp(choices, text.at, length) == 0)
            return position;
        choices += length;
        position += *choices == ' ';
        choices += *choices != '\0';
    }
    node->status = cv_fail(CONVOLT_UNSUPPORTED, "%s '%.*s'", name, CV_BYTES_TEXT(text));
    return fallback;
}

cv_value *cv_onnx_attribute_value(cv_onnx_node *node, const char *name, cv_onnx_kind kind) {
    const cv_bytes *message = cv_onnx_attribute_of(node, name, kind);
    if (!message)
        return NULL;
    cv_value *value = NULL;
    int field = (int)kind + 1;
    if (kind == KIND_TENSOR) {
        node->status = cv_onnx_constant(node->scope, cv_proto_find(*message, field).bytes, &value);
        return value;
    }
    bool real = kind == KIND_FLOAT || kind == KIND_FLOATS;
    cv_type type = real ? CV_FLOAT32 : CV_INT64;
    cv_numbers numbers = cv_proto_numbers(*message, field, real ? CV_WIRE_32 : CV_WIRE_VARINT);
    cv_shape shape = {kind == KIND_FLOATS || kind == KIND_INTS,
                      {(int64_t)cv_numbers_count(numbers)}};
    if (shape.rank == 0 && shape.dims[0] == 0) /* some writers leave out a zero */
        return cv_build_scalar(node->builder, type, 0);
    node->status = cv_onnx_constant_from(node->scope, numbers, type, &shape, &value);
    return value;
}

static cv_status store_integer(const cv_onnx_rule *rule, void *member, int64_t value) {
    if (rule->member == CV_MEMBER_BOOL)
        *(bool *)member = value != 0;
    else if (rule->member == CV_MEMBER_INT64)
        *(int64_t *)member = value;
    else if (value >= INT_MIN && value <= INT_MAX)
        *(int *)member = (int)value;
    else
        return cv_fail(CONVOLT_INVALID_MODEL, "attribute %s is out of range", rule->name);
    return CONVOLT_OK;
}

static cv_status fill_member(cv_onnx_node *node, const cv_onnx_rule *rule) {
    void *member = (char *)node->attrs + rule->offset;
    bool fixed = rule->action == CV_RULE_FIXED;
    if (isnan(rule->value) && !find(node, rule->name))
        return cv_fail(CONVOLT_INVALID_MODEL, "attribute %s is missing", rule->name);
    if (rule->member == CV_MEMBER_LIST) {
        *(cv_integers *)member = cv_onnx_ints(node, rule->name);
        return CONVOLT_OK;
    }
    if (rule->member == CV_MEMBER_DOUBLE) {
        *(double *)member = fixed ? rule->value : cv_onnx_float(node, rule->name, rule->value);
        return CONVOLT_OK;
    }
    int64_t value = isnan(rule->value) ? 0 : (int64_t)rule->value;
    if (rule->action == CV_RULE_NUMBER) {
        value = cv_onnx_int(node, rule->name, value);
    } else if (rule->action == CV_RULE_CHOICE) {
        value = cv_onnx_choice(node, rule->name, rule->choices, (int)value);
    } else if (rule->action == CV_RULE_TYPE) {
        int64_t code = cv_onnx_int(node, rule->name, 0);
        cv_type type;
        if (code != 0 || isnan(rule->value)) {
            CV_TRY(node->status);
            CV_TRY(cv_onnx_type(code, &type));
            value = cv_onnx_held_type(type);
        }
    }
    return store_integer(rule, member, value);
}

static cv_status apply_rule(cv_onnx_node *node, const cv_onnx_rule *rule) {
    switch (rule->action) {
    case CV_RULE_IGNORED: find(node, rule->name); return CONVOLT_OK;
    case CV_RULE_ONLY: {
        int64_t value = cv_onnx_int(node, rule->name, (int64_t)rule->value);
        if (value != (int64_t)rule->value)
            return cv_fail(CONVOLT_UNSUPPORTED, "%s %" PRId64, rule->name, value);
        return CONVOLT_OK;
    }
    case CV_RULE_INPUT: {
        cv_value *value = cv_onnx_attribute_value(node, rule->name, (cv_onnx_kind)rule->value);
        if (value && node->inputs[rule->offset])
            return cv_fail(CONVOLT_INVALID_MODEL, "%s is both an attribute and an input",
                           rule->name);
        if (value)
            cv_onnx_set_input(node, (int)rule->offset, value);
        return CONVOLT_OK;
    }
    default: return fill_member(node, rule);
    }
}

cv_status cv_onnx_apply_rules(cv_onnx_node *node, const cv_onnx_rule *rules) {
    for (const cv_onnx_rule *rule = rules; rule && rule->action != CV_RULE_END; rule++) {
        CV_TRY(apply_rule(node, rule));
        CV_TRY(node->status);
    }
    return CONVOLT_OK;
}
