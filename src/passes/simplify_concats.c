/* Rewrites that let kernels write straight into a concat's buffer. */
#include <string.h>

#include "ops/concat.h"
#include "ops/conv.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/pool.h"
#include "ops/quantized.h"
#include "ops/view.h"
#include "passes/moves.h"
#include "passes/rewrites.h"

enum { MOST_PARTS = 16, MOST_STEPS_BACK = 6, FEWEST_TO_RUN_IN_TURN = 1 << 21 };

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

static bool is_read_in_place(const cv_value *image) {
    for (int u = 0; u < image->user_count; u++)
        if (cv_float_op(image->users[u]) != &cv_conv_op && image->users[u]->op != &cv_pool_op)
            return false;
    return !image->is_output && image->shape.dims[1] % CV_SLICE_ALIGNMENT == 0;
}

/* What the concat's first part is the end of, or its last part the start of; or NULL. */
static cv_value *find_overhang(const cv_node *concat, bool is_first) {
    const cv_value *part = concat->inputs[is_first ? 0 : concat->input_count - 1];
    int64_t start = 0;
    cv_value *whole = sliced(part, 1, &start);
    if (!whole || !whole->producer || !cv_node_is_kernel(whole->producer) || whole->is_output ||
        whole->shape.dims[1] % CV_SLICE_ALIGNMENT != 0 ||
        part->shape.dims[1] % CV_SLICE_ALIGNMENT != 0 ||
        start != (is_first ? whole->shape.dims[1] - part->shape.dims[1] : 0))
        return NULL;
    for (int u = 0; u < whole->user_count; u++)
        if (whole->users[u]->op != &cv_view_op)
            return NULL;
    return whole;
}

int cv_place_facing_concat(const cv_value *result, int count) {
    const cv_node *user = cv_value_only_user(result);
    return !user || user->op != &cv_concat_op ? -1 : user->inputs[0] == result ? count - 1 : 0;
}

/* Of merged siblings, one goes straight into a concat, and would be copied there. The concat takes
 * them all instead, and the others overhang it. */
cv_value *cv_widen_concat(cv_builder *builder, cv_node *node) {
    if (!cv_target_of(builder)->merges_siblings || node->op != &cv_concat_op ||
        axis_of(node) != 1 || node->input_count < 2 || node->input_count > MOST_PARTS ||
        !is_read_in_place(node->outputs[0]))
        return NULL;
    cv_value *parts[MOST_PARTS], *first = find_overhang(node, true);
    cv_value *whole = first ? first : find_overhang(node, false);
    /* Branches that read the concat's buffer wait for all that wrote to it before them. */
    if (!whole || (node->input_count > 2 && cv_shape_count(&whole->shape) < FEWEST_TO_RUN_IN_TURN))
        return NULL;
    memcpy(parts, node->inputs, (size_t)node->input_count * sizeof(cv_value *));
    int64_t start = first ? first->shape.dims[1] - parts[0]->shape.dims[1] : 0;
    parts[first ? 0 : node->input_count - 1] = whole;
    cv_value *wide = cv_build_list(builder, &cv_concat_op, node->attrs, parts, node->input_count);
    return cv_build_slice(builder, wide, 1, start, node->outputs[0]->shape.dims[1]);
}

/* Whether a step on `value` could join a product, or another step. */
static bool can_take_step(const cv_value *value) {
    for (int steps = 0; steps < MOST_STEPS_BACK && value->producer && cv_value_only_user(value);
         steps++) {
        const cv_node *node = value->producer;
        if (cv_float_op(node) == &cv_conv_op || cv_float_op(node) == &cv_matmul_op ||
            node->op == &cv_elementwise_op)
            return true;
        if (!cv_is_move(node))
            return false;
        value = node->inputs[0];
    }
    return false;
}

static cv_value *slice_of_term(cv_builder *builder, cv_value *term, const cv_value *whole,
                               int64_t start, int64_t size) {
    int axis = axis_of(whole->producer) + term->shape.rank - whole->shape.rank;
    return axis < 0 || term->shape.dims[axis] == 1
               ? term
               : cv_build_slice(builder, term, axis, start, size);
}

/* A detector's scores are joined from each scale's convolution, and only then go through a
 * sigmoid. A transformer joins its class token to its patches, and then adds their positions. */
cv_value *cv_activate_parts(cv_builder *builder, cv_node *node) {
    cv_function function = cv_function_of(node->outputs[0]);
    cv_value *term = (function == CV_FN_ADD || function == CV_FN_MUL) && node->inputs[1]->constant
                         ? node->inputs[1]
                         : NULL;
    if (cv_function_arity(function) != 1 && !term)
        return NULL;
    const cv_value *whole = node->inputs[0];
    const cv_node *concat = whole->producer;
    if (!concat || concat->op != &cv_concat_op || concat->input_count > MOST_PARTS ||
        !cv_value_only_user(whole) || whole->type != node->outputs[0]->type ||
        !cv_shape_equal(&whole->shape, &node->outputs[0]->shape))
        return NULL;
    for (int i = 0; i < concat->input_count; i++)
        if (!concat->inputs[i]->constant && !can_take_step(concat->inputs[i]))
            return NULL;
    cv_value *parts[MOST_PARTS];
    int64_t start = 0;
    for (int i = 0; i < concat->input_count; i++) {
        int64_t size = concat->inputs[i]->shape.dims[axis_of(concat)];
        cv_value *inputs[] = {concat->inputs[i],
                              term ? slice_of_term(builder, term, whole, start, size) : NULL};
        parts[i] = cv_build_list(builder, node->op, node->attrs, inputs, node->input_count);
        start += size;
    }
    return cv_build_list(builder, &cv_concat_op, concat->attrs, parts, concat->input_count);
}
