/* A follower is a LayerNorm or an elementwise node that reads one kernel's result, and nothing else
 * but constants. It could not become that kernel's epilogue, because the result has other readers
 * or because it needs whole rows. The kernel may still run it, as a second result. */
#include "ops/conv.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/normalize.h"
#include "ops/resize.h"
#include "passes/rewrites.h"

const cv_node *cv_maker_of(const cv_value *value) {
    const cv_value *whole = value;
    while (cv_is_view(whole->producer))
        whole = whole->producer->inputs[0];
    const cv_node *maker = whole->producer;
    return maker && cv_node_is_kernel(maker) && maker->outputs[0] == whole && !whole->through &&
                   !value->through && whole->layout.buffer == value->layout.buffer
               ? maker
               : NULL;
}

/* A layer that is a norm's only reader can apply it without a second result. */
static bool is_left_to_reader(const cv_node *norm) {
    const cv_node *reader = cv_value_only_user(norm->outputs[0]);
    return reader && reader->inputs[0] == norm->outputs[0] &&
           (reader->op == &cv_matmul_op || cv_is_pointwise_layer(reader));
}

const cv_node *cv_leader_of(const cv_node *node) {
    bool is_norm = node->op == &cv_normalize_op &&
                   ((const cv_normalize_attrs *)node->attrs)->kind == CV_STANDARDIZE;
    if (is_norm ? is_left_to_reader(node) : node->op != &cv_elementwise_op)
        return NULL;
    const cv_node *leader = NULL;
    for (int i = 0; i < node->input_count; i++) {
        if (node->inputs[i]->constant)
            continue;
        const cv_node *maker = cv_maker_of(node->inputs[i]);
        if (!maker || (leader && maker != leader))
            return NULL;
        leader = maker;
    }
    return leader && (leader->op == &cv_conv_op || leader->op == &cv_matmul_op ||
                      leader->op == &cv_resize_op || leader->op == &cv_normalize_op)
               ? leader
               : NULL;
}

bool cv_is_only_view_of(const cv_value *value, const cv_value *whole) {
    while (value != whole && cv_value_only_user(value) && cv_is_view(value->producer))
        value = value->producer->inputs[0];
    return value == whole && cv_value_only_user(whole);
}

void cv_hoist_followers(cv_graph *graph) {
    for (cv_node *node = graph->first, *next = NULL; node; node = next) {
        next = node->next;
        const cv_node *leader = cv_leader_of(node);
        /* An earlier reader may be the next layer of a chain. */
        const cv_node *first_reader = leader ? leader->outputs[0]->users[0] : NULL;
        if (!leader || (first_reader != node && cv_node_is_kernel(first_reader)))
            continue;
        cv_node *place = leader->next;
        for (int passed = 0; passed < CV_MAX_CHAIN && place != node && cv_leader_of(place);
             passed++)
            place = place->next;
        if (place != node)
            cv_graph_move_node(graph, node, place);
    }
}
