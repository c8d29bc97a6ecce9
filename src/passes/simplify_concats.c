/* Two rewrites that let kernels write straight into a concat's buffer. */
#include "ops/concat.h"
#include "ops/conv.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/view.h"
#include "passes/rewrites.h"

enum { MOST_PARTS = 16, MOST_STEPS_BACK = 6 };

static int axis_of(const cv_node *concat) {
    return ((const cv_concat_attrs *)concat->attrs)->axis;
}

/* What `part` is a slice of, along `axis` alone and from `*start`; or NULL. */
static cv_value *sliced(const cv_value *part, int axis, int64_t *start) {
    const cv_node *node = part->producer;
    if (!node || node->op != &cv_view_op || node->inputs[0]->shape.rank != part->shape.rank)
        return NULL;
    const cv_view_attrs *view = node->attrs;
    for (int i = 0; i < part->shape.rank; i++)
        if (view->source[i] != i || view->step[i] != 1 ||
            (i != axis && part->shape.dims[i] != node->inputs[0]->shape.dims[i]))
            return NULL;
    *start = view->start[axis];
    return node->inputs[0];
}

/* YOLO splits a convolution's result, and later joins both halves again, with more. */
cv_value *cv_rejoin_slices(cv_builder *builder, cv_node *node) {
    if (node->op != &cv_concat_op || node->input_count > MOST_PARTS)
        return NULL;
    cv_value *parts[MOST_PARTS];
    int axis = axis_of(node), count = 0;
    for (int first = 0, end = 1; first < node->input_count; first = end++) {
        int64_t start = 0, next = 0, size = node->inputs[first]->shape.dims[axis];
        cv_value *whole = sliced(node->inputs[first], axis, &start);
        while (whole && end < node->input_count &&
               sliced(node->inputs[end], axis, &next) == whole && next == start + size)
            size += node->inputs[end++]->shape.dims[axis];
        parts[count++] = end - first > 1 ? cv_build_slice(builder, whole, axis, start, size)
                                         : node->inputs[first];
    }
    if (count == node->input_count)
        return NULL;
    return count == 1 ? parts[0] : cv_build_list(builder, &cv_concat_op, node->attrs, parts, count);
}

/* Whether a step on `value` could become the epilogue of a product. */
static bool comes_from_product(const cv_value *value) {
    for (int steps = 0; steps < MOST_STEPS_BACK && value->producer && cv_value_only_user(value);
         steps++) {
        const cv_node *node = value->producer;
        int inverse[CV_MAX_RANK];
        if (node->op == &cv_conv_op || node->op == &cv_matmul_op)
            return true;
        if (node->op != &cv_reshape_op && node->op != &cv_elementwise_op &&
            !cv_find_inverse_permutation(node, inverse))
            return false;
        value = node->inputs[0];
    }
    return false;
}

/* A detector's scores are joined from each scale's convolution, and only then go through a
 * sigmoid. */
cv_value *cv_activate_parts(cv_builder *builder, cv_node *node) {
    if (cv_function_arity(cv_function_of(node->outputs[0])) != 1)
        return NULL;
    const cv_value *whole = node->inputs[0];
    const cv_node *concat = whole->producer;
    if (!concat || concat->op != &cv_concat_op || concat->input_count > MOST_PARTS ||
        !cv_value_only_user(whole) || whole->type != node->outputs[0]->type)
        return NULL;
    for (int i = 0; i < concat->input_count; i++)
        if (!comes_from_product(concat->inputs[i]))
            return NULL;
    cv_value *parts[MOST_PARTS];
    for (int i = 0; i < concat->input_count; i++)
        parts[i] = CV_BUILD(builder, &cv_elementwise_op, node->attrs, concat->inputs[i]);
    return cv_build_list(builder, &cv_concat_op, concat->attrs, parts, concat->input_count);
}
