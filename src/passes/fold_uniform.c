/* Follows tensors that repeat one number, and are too large to fold. DETR makes a mask of ones as
 * large as its image, and shrinks it to find its positions and the keys to leave out. */
#include <string.h>

#include "ops/elementwise.h"
#include "ops/normalize.h"
#include "ops/resize.h"
#include "ops/view.h"
#include "passes/rewrites.h"

enum { MOST_OPERANDS = 3 };

/* The constant that the value's elements all come from, if they are all equal; or NULL. */
static const cv_tensor *uniform_source(const cv_value *value) {
    if (value->producer && value->producer->op == &cv_view_op)
        value = value->producer->inputs[0];
    const cv_tensor *tensor = value->constant;
    size_t size = cv_type_size(value->type);
    return tensor && cv_tensor_bytes(tensor) >= size &&
                   memcmp(tensor->data, (const char *)tensor->data + size,
                          cv_tensor_bytes(tensor) - size) == 0
               ? tensor
               : NULL;
}

static cv_value *build_first_element(cv_builder *builder, const cv_tensor *tensor) {
    cv_value *scalar = cv_build_blank(builder, tensor->type, &(cv_shape){0});
    if (scalar->constant)
        memcpy(scalar->constant->data, tensor->data, cv_type_size(tensor->type));
    return scalar;
}

static cv_value *build_uniform(cv_builder *builder, const cv_node *node) {
    bool computes = cv_function_of(node->outputs[0]) != CV_FN_INPUT;
    bool moves = node->op == &cv_reshape_op ||
                 (node->op == &cv_view_op && !node->inputs[0]->constant) ||
                 (node->op == &cv_resize_op && cv_resize_tap_limit(node->attrs, 0) == 1);
    if (!computes && !moves)
        return NULL;
    const cv_tensor *sources[MOST_OPERANDS];
    cv_value *scalars[MOST_OPERANDS] = {0};
    for (int i = 0; i < node->input_count; i++)
        if (!(sources[i] = uniform_source(node->inputs[i])))
            return NULL;
    for (int i = 0; i < node->input_count; i++)
        scalars[i] = build_first_element(builder, sources[i]);
    cv_value *scalar =
        moves ? scalars[0]
              : cv_build_list(builder, node->op, node->attrs, scalars, node->input_count);
    return cv_build_broadcast(builder, scalar, &node->outputs[0]->shape);
}

/* A softmax cannot tell 0 from -0. */
static cv_value *drop_empty_mask(const cv_node *node) {
    const cv_value *sum = node->outputs[0];
    const cv_node *user = cv_function_of(sum) == CV_FN_ADD ? cv_value_only_user(sum) : NULL;
    for (int kept = 0; user && user->op == &cv_normalize_op && kept < 2; kept++) {
        const cv_tensor *mask = uniform_source(node->inputs[1 - kept]);
        if (mask && cv_tensor_real(mask, 0) == 0 &&
            cv_shape_equal(&node->inputs[kept]->shape, &sum->shape))
            return node->inputs[kept];
    }
    return NULL;
}

/* Whether its inputs are constants, of which this sweep has made at least one. */
static bool has_become_constant(const cv_node *node) {
    bool is_new = false;
    for (int i = 0; i < node->input_count; i++) {
        const cv_value *input = node->inputs[i];
        if (input && !input->constant)
            return false;
        is_new |= input && input->user_count == 0;
    }
    return is_new;
}

cv_value *cv_fold_uniform(cv_builder *builder, cv_node *node) {
    if (has_become_constant(node)) {
        cv_value *result =
            cv_build_list(builder, node->op, node->attrs, node->inputs, node->input_count);
        if (result->constant)
            return result;
    }
    cv_value *uniform = build_uniform(builder, node);
    return uniform ? uniform : drop_empty_mask(node);
}
