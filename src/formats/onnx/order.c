/* A topological sort. The format asks for nodes in order, but common converters ignore that. */
#include "formats/onnx/importer.h"

/* A node's `position` holds its state: one of these, or the next input to look at. */
enum { UNSEEN = -1, PLACED = -2 };

/* Moves `root` to the end of the graph, after whatever it needs that is not there yet. */
static cv_status place(cv_graph *graph, cv_node *root, cv_node **stack) {
    size_t depth = 0;
    stack[depth++] = root;
    root->position = 0;
    while (depth > 0) {
        cv_node *node = stack[depth - 1];
        if (node->position == node->input_count) {
            node->position = PLACED;
            cv_graph_move_node(graph, node, NULL);
            depth--;
            continue;
        }
        const cv_value *input = cv_value_current(node->inputs[node->position++]);
        cv_node *producer = input ? input->producer : NULL;
        if (!producer || producer->position == PLACED)
            continue;
        if (producer->position != UNSEEN)
            return cv_fail(CONVOLT_INVALID_MODEL, "value '%s' depends on itself", input->name);
        producer->position = 0;
        stack[depth++] = producer;
    }
    return CONVOLT_OK;
}

cv_status cv_onnx_order_nodes(cv_graph *graph) {
    size_t count = 0;
    for (cv_node *node = graph->first; node; node = node->next, count++)
        node->position = UNSEEN;
    cv_node **stack = cv_alloc(count, sizeof *stack);
    CV_TRY_ALLOC(stack);
    cv_status status = CONVOLT_OK;
    while (status == CONVOLT_OK && graph->first && graph->first->position == UNSEEN)
        status = place(graph, graph->first, stack);
    cv_free(stack);
    return status;
}
