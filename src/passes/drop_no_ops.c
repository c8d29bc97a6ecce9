/* Drops casts, pads, pools and factors that change nothing. Adding zero stays: it turns -0 into 0.
 */
#include "ops/pad.h"
#include "ops/pool.h"
#include "passes/rewrites.h"

static bool pools_single_cells(const cv_node *node) {
    const cv_window *window = &((const cv_pool_attrs *)node->attrs)->window;
    for (int axis = 0; axis < node->inputs[0]->shape.rank - 2; axis++)
        if (window->kernel[axis] != 1 || window->stride[axis] != 1 || window->pad_begin[axis] ||
            window->pad_end[axis])
            return false;
    return true;
}

static bool is_one_for(const cv_value *factor, const cv_value *other) {
    double scalar = 0;
    return cv_is_scalar_for(factor, other, &scalar) && scalar == 1;
}

cv_value *cv_drop_no_op(cv_builder *builder, cv_node *node) {
    (void)builder;
    cv_value *const *inputs = node->inputs;
    const cv_value *result = node->outputs[0];
    if (node->op == &cv_pad_op)
        return cv_shape_equal(&inputs[0]->shape, &result->shape) ? inputs[0] : NULL;
    if (node->op == &cv_pool_op)
        return pools_single_cells(node) ? inputs[0] : NULL;
    cv_function function = cv_function_of(result);
    if (function == CV_FN_CAST && inputs[0]->type == result->type)
        return inputs[0];
    if ((function == CV_FN_MUL || function == CV_FN_DIV) && is_one_for(inputs[1], inputs[0]))
        return inputs[0];
    return function == CV_FN_MUL && is_one_for(inputs[0], inputs[1]) ? inputs[1] : NULL;
}
