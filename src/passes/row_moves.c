#include "passes/row_moves.h"

#include "base/numbers.h"
#include "ops/concat.h"
#include "ops/norms.h"
#include "ops/pad.h"
#include "ops/rearrange.h"
#include "ops/reshape.h"
#include "ops/slice.h"

enum { MOST_MOVES = 24, SLICE_AXES = 3, PAD_AXES = 3 };

typedef struct {
    int64_t length;
    const cv_node *moves[MOST_MOVES];
    int count;
    cv_value *source;
} trail;

bool cv_reads_only_shape(const cv_node *node) {
    return node->op->shape_only_inputs == CV_INPUT_BIT(0);
}

/* Of one of the node's inputs, if that is a constant list of integers; or 0. */
static int64_t count_integers(const cv_node *node, int input) {
    const cv_value *list = cv_node_input(node, input);
    return list && list->constant && list->type == CV_INT64 ? cv_shape_count(&list->shape) : 0;
}

static bool are_within(const cv_node *node, int input, int64_t first, int64_t least, int64_t most) {
    int64_t count = count_integers(node, input);
    for (int64_t i = first; i < count; i++) {
        int64_t number = cv_tensor_integer(node->inputs[input]->constant, i);
        if (number < least || number > most)
            return false;
    }
    return count > 0;
}

/* 0 if no node just before tells it. */
static int64_t rank_of(const cv_value *value) {
    const cv_node *node = value->producer;
    for (int steps = 0; node && steps < MOST_MOVES; steps++, node = node->inputs[0]->producer) {
        if (node->op == &cv_reshape_to_op)
            return count_integers(node, 1);
        if (node->op == &cv_pad_by_op && !cv_node_input(node, PAD_AXES))
            return count_integers(node, 1) / 2;
        if (node->op != &cv_slice_op && node->op != &cv_concat_op && node->op != &cv_layer_norm_op)
            break;
    }
    return 0;
}

static bool keeps_rows(const cv_node *node, int64_t length) {
    if (!node || node->output_count != 1)
        return false;
    if (node->op == &cv_transpose_op) {
        const cv_integers *order = &((const cv_transpose_attrs *)node->attrs)->permutation;
        return order->count > 0 && order->values[order->count - 1] == order->count - 1;
    }
    if (node->op == &cv_reshape_to_op)
        return are_within(node, 1, cv_max(count_integers(node, 1) - 1, 0), length, length);
    if (node->op == &cv_pad_by_op)
        return are_within(node, 1, 0, 0, 0);
    if (node->op == &cv_slice_op)
        return are_within(node, SLICE_AXES, 0, 0, rank_of(node->inputs[0]) - 2);
    const cv_concat_attrs *concat = node->attrs;
    return node->op == &cv_concat_op && concat->axis >= 0 &&
           concat->axis < rank_of(node->inputs[0]) - 1;
}

static bool is_on(const trail *t, const cv_node *node) {
    for (int i = 0; i < t->count; i++)
        if (t->moves[i] == node)
            return true;
    return false;
}

/* False unless all of the value's rows come from one source. */
static bool trace(trail *t, cv_value *value) {
    const cv_node *node = value ? value->producer : NULL;
    if (!keeps_rows(node, t->length)) {
        t->source = t->source ? t->source : value;
        return value && t->source == value;
    }
    if (is_on(t, node))
        return true;
    if (t->count == MOST_MOVES)
        return false;
    t->moves[t->count++] = node;
    for (int i = 0; i < (node->op == &cv_concat_op ? node->input_count : 1); i++)
        if (!trace(t, node->inputs[i]))
            return false;
    return true;
}

static bool stays_on(const trail *t, const cv_value *value, const cv_node *product) {
    for (int u = 0; u < value->user_count; u++) {
        const cv_node *user = value->users[u];
        if (user != product && !is_on(t, user) && !cv_reads_only_shape(user))
            return false;
    }
    return !value->is_output;
}

cv_value *cv_source_of_rows(const cv_node *product, int64_t length, bool *is_reshaped) {
    trail t = {.length = length};
    bool is_alone = trace(&t, product->inputs[0]) && t.source && stays_on(&t, t.source, product);
    *is_reshaped = false;
    for (int i = 0; i < t.count; i++) {
        is_alone &= stays_on(&t, t.moves[i]->outputs[0], product);
        *is_reshaped |= t.moves[i]->op == &cv_reshape_to_op;
    }
    return is_alone ? t.source : NULL;
}
