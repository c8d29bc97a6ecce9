#include "passes/moves.h"

#include "ops/axes.h"
#include "ops/matmul.h"
#include "ops/view.h"
#include "passes/rewrites.h"

bool cv_find_inverse_permutation(const cv_node *node, int *inverse) {
    const cv_view_attrs *view = node->attrs;
    if (node->op != &cv_view_op || view->shape.rank != node->inputs[0]->shape.rank)
        return false;
    const cv_shape *from = &node->inputs[0]->shape;
    unsigned seen = 0;
    for (int axis = 0; axis < from->rank; axis++) {
        int source = view->source[axis];
        if (view->step[axis] != 1 || view->shape.dims[axis] != from->dims[source])
            return false;
        inverse[source] = axis;
        seen |= 1U << source;
    }
    return seen == (1U << from->rank) - 1;
}

bool cv_is_move(const cv_node *node) {
    int inverse[CV_MAX_RANK];
    return node && (node->op == &cv_reshape_op || cv_find_inverse_permutation(node, inverse));
}

bool cv_is_idle_transpose(const cv_node *node) {
    int inverse[CV_MAX_RANK], last = -1;
    if (node->op != &cv_view_op || !cv_find_inverse_permutation(node, inverse))
        return false;
    const cv_shape *from = &node->inputs[0]->shape;
    for (int axis = 0; axis < from->rank; axis++) {
        if (from->dims[axis] > 1 && inverse[axis] < last)
            return false;
        last = from->dims[axis] > 1 ? inverse[axis] : last;
    }
    return true;
}

bool cv_follow_view(const cv_node *node, cv_layout *layout) {
    if (node->op == &cv_reshape_op)
        return cv_layout_reshape(layout, &node->inputs[0]->shape, &node->outputs[0]->shape, layout);
    *layout = cv_view_layout(node, layout);
    return true;
}

int cv_axis_before_move(const cv_node *node, int axis) {
    int inverse[CV_MAX_RANK];
    if (node->op == &cv_view_op && cv_find_inverse_permutation(node, inverse))
        return ((const cv_view_attrs *)node->attrs)->source[axis];
    if (node->op != &cv_reshape_op)
        return -1;
    const cv_shape *from = &node->inputs[0]->shape, *to = &node->outputs[0]->shape;
    for (int source = from->rank - 1; source >= 0; source--)
        if (from->dims[source] == to->dims[axis] &&
            cv_shape_span(from, 0, source) == cv_shape_span(to, 0, axis))
            return source;
    return -1;
}

cv_value *cv_build_move_resized(cv_builder *builder, const cv_node *node, cv_value *input, int axis,
                                int64_t size) {
    cv_shape shape = node->outputs[0]->shape;
    shape.dims[axis] = size;
    if (node->op == &cv_reshape_op)
        return cv_build_reshape(builder, input, &shape);
    cv_view_attrs view = *(const cv_view_attrs *)node->attrs;
    view.shape = shape;
    return cv_build_view(builder, input, &view);
}

bool cv_reshapes_rows(const cv_node *node) {
    if (!node || node->op != &cv_reshape_op)
        return false;
    const cv_shape *from = &node->inputs[0]->shape, *to = &node->outputs[0]->shape;
    return from->rank > 0 && to->rank > 0 && from->dims[from->rank - 1] == to->dims[to->rank - 1];
}

bool cv_find_moves(cv_value *value, int axis, cv_moves *moves) {
    while (value->producer && !cv_node_is_kernel(value->producer)) {
        if (moves->count == CV_MOST_MOVES)
            return false;
        moves->axes[moves->count] = axis;
        moves->nodes[moves->count++] = value->producer;
        axis = cv_axis_before_move(value->producer, axis);
        value = value->producer->inputs[0];
        if (axis < 0 || !cv_value_only_user(value))
            return false;
    }
    moves->source = value;
    moves->source_axis = axis;
    return value->producer;
}

cv_value *cv_build_moves(cv_builder *builder, const cv_moves *moves, cv_value *value) {
    int64_t channels = value->shape.dims[moves->source_axis];
    for (int i = moves->count - 1; i >= 0 && builder->status == CONVOLT_OK; i--)
        value = cv_build_move_resized(builder, moves->nodes[i], value, moves->axes[i], channels);
    return value;
}

bool cv_has_constant_matrix(const cv_node *node) {
    return node && node->op == &cv_matmul_op && node->inputs[1]->constant &&
           node->inputs[1]->shape.rank == 2;
}

bool cv_find_moved_layer(cv_value *value, int axis, cv_moved_layer *layer) {
    if (!cv_find_moves(value, axis, &layer->moves))
        return false;
    const cv_value *result = layer->moves.source, *product = result;
    if (cv_function_of(result) == CV_FN_ADD) {
        cv_value *const *terms = result->producer->inputs;
        layer->bias = terms[!terms[0]->constant];
        product = terms[!!terms[0]->constant];
        if (!cv_value_only_user(product) || !cv_shape_equal(&product->shape, &result->shape) ||
            !cv_is_channel_vector(layer->bias, value->shape.dims[axis]))
            return false;
    }
    layer->product = product->producer;
    return layer->moves.source_axis == result->shape.rank - 1 &&
           cv_has_constant_matrix(layer->product);
}
