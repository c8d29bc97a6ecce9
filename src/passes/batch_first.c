/* PyTorch's MultiheadAttention transposes its tokens before the batch, and back afterwards. Its
 * linear layers treat all rows alike, so both transposes move towards the attention between them,
 * where they are only strides. */
#include "ops/elementwise.h"
#include "ops/view.h"
#include "passes/moves.h"
#include "passes/rewrites.h"

static bool swaps_rows(const cv_node *node) {
    return node && node->op == &cv_view_op && node->outputs[0]->shape.rank == 3 &&
           cv_axis_before_move(node, 0) == 1 && cv_axis_before_move(node, 1) == 0;
}

/* The layer that makes queries, keys and values at once. */
static cv_value *swap_afterwards(cv_builder *builder, const cv_node *product) {
    const cv_value *input = product->inputs[0];
    const cv_shape *result = &product->outputs[0]->shape;
    if (!swaps_rows(input->producer) || !cv_value_only_user(input) ||
        result->dims[2] != 3 * input->shape.dims[2])
        return NULL;
    cv_value *rows = CV_BUILD(builder, product->op, product->attrs, input->producer->inputs[0],
                              product->inputs[1]);
    return cv_build_move_resized(builder, input->producer, rows, 2, result->dims[2]);
}

/* The layer after the attention, whose rows are one axis. */
static cv_value *unfold_before(cv_builder *builder, const cv_node *last) {
    cv_moved_layer layer = {0};
    const cv_node *user = cv_value_only_user(last->outputs[0]);
    if (last->outputs[0]->shape.rank != 3 || swaps_rows(user) ||
        !(last->op == &cv_reshape_op || swaps_rows(last)) ||
        !cv_find_moved_layer(last->outputs[0], 2, &layer))
        return NULL;
    const cv_node *product = layer.product, *join = product->inputs[0]->producer;
    if (product->inputs[0]->shape.rank != 2 || !join || join->op != &cv_reshape_op ||
        layer.moves.count != 1 + swaps_rows(last))
        return NULL;
    cv_value *result =
        CV_BUILD(builder, product->op, product->attrs,
                 cv_build_moves(builder, &layer.moves, product->inputs[0]), product->inputs[1]);
    return layer.bias ? cv_build_binary(builder, CV_FN_ADD, result, layer.bias) : result;
}

cv_value *cv_keep_batch_first(cv_builder *builder, cv_node *node) {
    return cv_has_constant_matrix(node) ? swap_afterwards(builder, node)
                                        : unfold_before(builder, node);
}
