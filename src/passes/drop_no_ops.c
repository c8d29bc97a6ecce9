/* Drops casts, pads, pools, factors and terms that change nothing. */
#include "ops/normalize.h"
#include "ops/pad.h"
#include "ops/pool.h"
#include "passes/rewrites.h"

enum { LONGEST_SCAN = 4096 };

/* Adding zero turns -0 into 0, so it goes only from a norm, where PyTorch puts it. */
static bool passes_operand(const cv_node *node, int kept) {
    cv_function function = cv_function_of(node->outputs[0]);
    if (cv_function_arity(function) != 2 ||
        !cv_shape_equal(&node->inputs[kept]->shape, &node->outputs[0]->shape))
        return false;
    const cv_node *source = node->inputs[kept]->producer;
    if (function == CV_FN_MUL || (function == CV_FN_DIV && kept == 0))
        return cv_is_filled_with(node->inputs[1 - kept], 1, LONGEST_SCAN);
    return function == CV_FN_ADD && source && source->op == &cv_normalize_op &&
           cv_is_filled_with(node->inputs[1 - kept], 0, LONGEST_SCAN);
}

cv_value *cv_drop_no_op(cv_builder *builder, cv_node *node) {
    (void)builder;
    cv_value *const *inputs = node->inputs;
    const cv_value *result = node->outputs[0];
    if (node->op == &cv_pad_op)
        return cv_shape_equal(&inputs[0]->shape, &result->shape) ? inputs[0] : NULL;
    if (node->op == &cv_pool_op)
        return cv_takes_single_cells(node, &((const cv_pool_attrs *)node->attrs)->window)
                   ? inputs[0]
                   : NULL;
    cv_function function = cv_function_of(result);
    if (function == CV_FN_CAST && inputs[0]->type == result->type)
        return inputs[0];
    return passes_operand(node, 0) ? inputs[0] : passes_operand(node, 1) ? inputs[1] : NULL;
}
