/* A small elementwise node with several users is a launch of its own, as the corners of a
 * detector's boxes are. Repeated for each user, it merges with them. */
#include "ops/concat.h"
#include "ops/elementwise.h"
#include "passes/rewrites.h"

enum { MOST_USERS = 3, MOST_ELEMENTS = 1 << 20 };

static bool is_elementwise(const cv_node *node) {
    return node->op == &cv_elementwise_op && cv_function_of(node->outputs[0]) != CV_FN_INPUT;
}

static bool is_worth_repeating(const cv_value *value) {
    const cv_node *node = value->producer;
    if (!node || !is_elementwise(node) || value->is_output || value->user_count > MOST_USERS ||
        value->user_count < 2 || value->users[0] == value->users[value->user_count - 1] ||
        cv_shape_count(&value->shape) > MOST_ELEMENTS)
        return false;
    for (int u = 0; u < value->user_count; u++)
        if (!is_elementwise(value->users[u]) ||
            !cv_shape_equal(&value->users[u]->outputs[0]->shape, &value->shape))
            return false;
    /* It would rather be an epilogue. */
    for (int i = 0; i < node->input_count; i++) {
        const cv_value *input = node->inputs[i];
        const cv_node *source = input->producer;
        while (source && !cv_node_is_kernel(source) && source->op != &cv_concat_op &&
               cv_value_only_user(input)) {
            input = source->inputs[0];
            source = input->producer;
        }
        if (source && cv_node_is_kernel(source) && cv_value_only_user(input))
            return false;
    }
    return true;
}

cv_value *cv_repeat_steps(cv_builder *builder, cv_node *node) {
    for (int i = 0; i < node->input_count; i++) {
        const cv_value *input = node->inputs[i];
        if (input && is_worth_repeating(input))
            node->inputs[i] = cv_build_list(builder, &cv_elementwise_op, input->producer->attrs,
                                            input->producer->inputs, input->producer->input_count);
    }
    return NULL;
}
