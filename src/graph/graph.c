#include "graph/graph.h"

#include <string.h>

#include "graph/op.h"

cv_status cv_graph_create(cv_graph **graph) {
    CV_TRY_ALLOC(*graph = cv_alloc(1, sizeof **graph));
    return CONVOLT_OK;
}

void cv_graph_free(cv_graph *graph) {
    if (!graph)
        return;
    for (cv_value *value = graph->newest_value; value; value = value->older)
        cv_tensor_release(value->constant);
    cv_region_free(&graph->nodes);
    cv_region_free(&graph->values);
    cv_region_free(&graph->region);
    cv_free((void *)graph->uses);
    cv_free(graph);
}

cv_value *cv_graph_add_value(cv_graph *graph, const char *name) {
    cv_value *value = cv_region_alloc(&graph->values, 1, sizeof *value);
    if (!value)
        return NULL;
    value->name = name ? name : "";
    value->index = graph->value_count++;
    value->older = graph->newest_value;
    graph->newest_value = value;
    return value;
}

static void link_node(cv_graph *graph, cv_node *node, cv_node *before) {
    node->next = before;
    node->previous = before ? before->previous : graph->last;
    *(node->previous ? &node->previous->next : &graph->first) = node;
    *(before ? &before->previous : &graph->last) = node;
}

cv_node *cv_graph_add_node(cv_graph *graph, cv_node *before, const cv_op *op, const void *attrs,
                           cv_value *const *inputs, int input_count, int output_count) {
    cv_region *region = &graph->nodes;
    cv_node *node = cv_region_alloc(region, 1, sizeof *node);
    if (!node)
        return NULL;
    node->op = op;
    node->name = "";
    node->attrs = cv_region_alloc(&graph->region, 1, op->attrs_size);
    node->inputs = cv_region_copy(region, inputs, (size_t)input_count * sizeof(cv_value *));
    node->outputs = cv_region_alloc(region, (size_t)output_count, sizeof(cv_value *));
    if (!node->attrs || !node->inputs || !node->outputs)
        return NULL;
    if (attrs)
        memcpy(node->attrs, attrs, op->attrs_size);
    node->input_count = node->own_input_count = input_count;
    node->output_count = output_count;
    for (int i = 0; i < output_count; i++) {
        node->outputs[i] = cv_graph_add_value(graph, NULL);
        if (!node->outputs[i])
            return NULL;
        node->outputs[i]->producer = node;
    }
    link_node(graph, node, before);
    return node;
}

void cv_value_set_constant(cv_value *value, cv_tensor *tensor) {
    cv_tensor_retain(tensor);
    cv_tensor_release(value->constant);
    value->constant = tensor;
    value->type = tensor->type;
    value->shape = tensor->shape;
    value->producer = NULL;
}

/* The node keeps its own links, so a loop may go on from it. */
void cv_graph_remove_node(cv_graph *graph, cv_node *node) {
    *(node->previous ? &node->previous->next : &graph->first) = node->next;
    *(node->next ? &node->next->previous : &graph->last) = node->previous;
}

void cv_graph_move_node(cv_graph *graph, cv_node *node, cv_node *before) {
    cv_graph_remove_node(graph, node);
    link_node(graph, node, before);
}

cv_value *cv_value_current(cv_value *value) {
    cv_value *current = value;
    while (current && current->replacement)
        current = current->replacement;
    /* Shortening the path keeps a long chain of replacements linear. */
    while (value != current) {
        cv_value *next = value->replacement;
        value->replacement = current;
        value = next;
    }
    return current;
}

static bool is_needed(const cv_value *value) {
    return value->user_count > 0 || value->is_output;
}

/* Returns a bound on the number of uses. */
static size_t count_uses_and_drop_dead_nodes(cv_graph *graph) {
    size_t uses = 0;
    for (cv_value *value = graph->newest_value; value; value = value->older) {
        value->user_count = 0;
        value->is_output = false;
    }
    for (int i = 0; i < graph->output_count; i++) {
        graph->outputs[i] = cv_value_current(graph->outputs[i]);
        graph->outputs[i]->is_output = true;
    }
    for (cv_node *node = graph->last; node; node = node->previous) {
        bool needed = false;
        for (int i = 0; i < node->output_count; i++)
            needed |= is_needed(node->outputs[i]) && !node->outputs[i]->constant;
        node->position = INT32_MAX; /* until it is reached again, going forwards */
        if (!needed) {
            cv_graph_remove_node(graph, node);
            continue;
        }
        for (int i = 0; i < node->input_count; i++) {
            node->inputs[i] = cv_value_current(node->inputs[i]);
            if (node->inputs[i])
                node->inputs[i]->user_count++;
        }
        uses += (size_t)node->input_count;
    }
    return uses;
}

static cv_status check_is_made(const cv_value *value, int before) {
    if (value->producer && value->producer->position >= before)
        return cv_fail(CONVOLT_INVALID_MODEL, "value '%s' is used before it is made", value->name);
    return CONVOLT_OK;
}

cv_status cv_graph_tidy(cv_graph *graph) {
    size_t uses = count_uses_and_drop_dead_nodes(graph);
    cv_node **unused = (cv_node **)cv_resize((void *)graph->uses, uses * sizeof(cv_node *));
    CV_TRY_ALLOC(unused);
    graph->uses = unused;
    for (cv_value *value = graph->newest_value; value; value = value->older) {
        if (!is_needed(value)) {
            cv_tensor_release(value->constant);
            value->constant = NULL;
            continue;
        }
        value->users = unused;
        unused += value->user_count;
        value->user_count = 0;
    }
    graph->node_count = 0;
    for (cv_node *node = graph->first; node; node = node->next) {
        node->position = graph->node_count++;
        for (int i = 0; i < node->input_count; i++) {
            cv_value *input = node->inputs[i];
            if (!input)
                continue;
            CV_TRY(cv_node_context(check_is_made(input, node->position), node));
            input->users[input->user_count++] = node;
        }
    }
    for (int i = 0; i < graph->output_count; i++)
        CV_TRY(check_is_made(graph->outputs[i], graph->node_count));
    return CONVOLT_OK;
}

bool cv_is_used_once(const cv_value *value) {
    return value->user_count == 1 && !value->is_output;
}

cv_node *cv_value_only_user(const cv_value *value) {
    return cv_is_used_once(value) ? value->users[0] : NULL;
}

cv_value *cv_node_input(const cv_node *node, int index) {
    return index < node->own_input_count ? node->inputs[index] : NULL;
}

cv_type cv_subject_type(const cv_node *node) {
    const cv_step *first = node->epilogue.count > 0 ? node->epilogue.steps : NULL;
    return first && first->function == CV_FN_SUBJECT ? first->type : node->outputs[0]->type;
}

cv_status cv_node_context(cv_status status, const cv_node *node) {
    if (status == CONVOLT_OK)
        return status;
    return cv_add_context(status, "node '%s' (%s)", node->name, node->op->name);
}
