/* Any arithmetic between one tensor of bytes and another is a table of 256 entries. The builder
 * finds them, by folding the same nodes on a constant that holds every byte. */
#include <string.h>

#include "ops/axes.h"
#include "ops/elementwise.h"
#include "passes/quantized.h"

enum { MAX_VISITS = 48, MAX_ARGUMENTS = 3 };

typedef struct {
    bool passes_tables;
    int visits;
    cv_value *source;
} search;

cv_table cv_compose_tables(const cv_table *first, const cv_table *second) {
    cv_table both = {.type = second->type};
    for (int i = 0; i < CV_TABLE_SIZE; i++)
        both.entries[i] = second->entries[first->entries[i]];
    return both;
}

bool cv_table_keeps(const cv_table *table, const cv_value *x) {
    for (int i = 0; i < CV_TABLE_SIZE; i++)
        if (table->entries[i] != i)
            return false;
    return x->type == table->type;
}

cv_value *cv_build_look_up(cv_builder *builder, cv_value *x, const cv_table *table) {
    return cv_table_keeps(table, x) ? x : CV_BUILD(builder, &cv_look_up_op, table, x);
}

static bool is_step(const search *at, const cv_node *node) {
    return node &&
           (node->op == &cv_elementwise_op || (node->op == &cv_look_up_op && at->passes_tables) ||
            (node->op == &cv_requantize_op && node->outputs[0]->type == CV_FLOAT32));
}

/* Whether `value` depends on scalars and on one source of bytes, which is then set. */
static bool find_source(search *at, cv_value *value) {
    if (++at->visits > MAX_VISITS)
        return false;
    if (value->constant)
        return cv_shape_count(&value->shape) == 1;
    const cv_node *node = value->producer;
    if (!is_step(at, node)) {
        at->source = at->source ? at->source : value;
        return at->source == value && (value->type == CV_UINT8 || value->type == CV_INT8);
    }
    for (int i = 0; i < node->input_count; i++)
        if (!find_source(at, node->inputs[i]))
            return false;
    return true;
}

static cv_value *rebuild(cv_builder *builder, cv_value *value, const cv_value *source,
                         cv_value *every_byte) {
    if (value == source || value->constant)
        return value == source ? every_byte : value;
    const cv_node *node = value->producer;
    cv_value *inputs[MAX_ARGUMENTS];
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = rebuild(builder, node->inputs[i], source, every_byte);
    return cv_build_list(builder, node->op, node->attrs, inputs, node->input_count);
}

cv_value *cv_tabulate(cv_builder *builder, cv_value *value, cv_quantization quantization) {
    /* The nearest source first, since a table before it is then still needed only once. */
    search at = {0};
    if (!find_source(&at, value)) {
        at = (search){.passes_tables = true};
        if (!find_source(&at, value))
            return NULL;
    }
    if (!at.source || !cv_shape_equal(&at.source->shape, &value->shape))
        return NULL;
    cv_value *every_byte = cv_build_blank(builder, at.source->type, CV_SHAPE(CV_TABLE_SIZE));
    for (int i = 0; every_byte->constant && i < CV_TABLE_SIZE; i++)
        ((uint8_t *)every_byte->constant->data)[i] = (uint8_t)i;
    const cv_value *entries =
        cv_build_quantized(builder, rebuild(builder, value, at.source, every_byte), quantization);
    if (!entries->constant)
        return NULL;
    cv_table table = {.type = CV_UINT8};
    memcpy(table.entries, entries->constant->data, sizeof table.entries);
    return cv_build_look_up(builder, at.source, &table);
}
