/* Moves a transpose or reshape below the elementwise node that uses it, so that the node lands
 * next to the kernel that can take it as an epilogue. */
#include "ops/axes.h"
#include "ops/elementwise.h"
#include "ops/view.h"
#include "passes/moves.h"
#include "passes/rewrites.h"

enum { MOST_VIEWS = 4 }; /* that one node passes */

/* The shape in which `operand` broadcasts to the reshape's input as it did to its output. False if
 * it would vary along only a part of some axis. */
static bool shape_before_reshape(const cv_value *operand, const cv_node *reshape, cv_shape *shape) {
    const cv_shape *after = &reshape->outputs[0]->shape;
    cv_layout layout = {0};
    cv_shape_strides(&operand->shape, layout.strides);
    layout = cv_layout_broadcast(&layout, &operand->shape, after);
    *shape = reshape->inputs[0]->shape;
    if (cv_shape_count(after) == 0 || !cv_layout_reshape(&layout, after, shape, &layout))
        return false;
    for (int axis = 0; axis < shape->rank; axis++)
        if (layout.strides[axis] == 0)
            shape->dims[axis] = 1;
    return true;
}

/* Then strides can undo it, whatever they are. */
static bool only_joins_axes(const cv_node *reshape) {
    const cv_shape *from = &reshape->inputs[0]->shape, *to = &reshape->outputs[0]->shape;
    for (int end = 1, source = 0; end < to->rank; end++) {
        while (source < from->rank && cv_shape_span(from, 0, source) < cv_shape_span(to, 0, end))
            source++;
        if (cv_shape_span(from, 0, source) != cv_shape_span(to, 0, end))
            return false;
    }
    return true;
}

/* Reshaping anything else might take a copy. A residual is worth that risk if its rows stay whole
 * and the sum can then join a kernel. */
static bool passes_reshape(const cv_value *operand, const cv_node *reshape) {
    const cv_value *source = reshape->inputs[0];
    cv_shape shape;
    int64_t count = cv_shape_count(&operand->shape);
    int64_t length = operand->shape.rank > 0 ? operand->shape.dims[operand->shape.rank - 1] : 1;
    bool is_residual = cv_shape_equal(&operand->shape, &reshape->outputs[0]->shape) &&
                       (cv_reshapes_rows(reshape) || only_joins_axes(reshape)) &&
                       cv_node_is_kernel(source->producer);
    return (operand->constant || count == length || is_residual) &&
           shape_before_reshape(operand, reshape, &shape);
}

static bool can_sink(const cv_node *view, const cv_node *user, int *inverse) {
    const cv_value *source = view->inputs[0], *viewed = view->outputs[0];
    if (!source->producer || !cv_is_used_once(source) ||
        !cv_shape_equal(&viewed->shape, &user->outputs[0]->shape))
        return false;
    if (view->op != &cv_reshape_op)
        return cv_find_inverse_permutation(view, inverse);
    for (int i = 0; i < user->input_count; i++)
        if (user->inputs[i] != viewed && !passes_reshape(user->inputs[i], view))
            return false;
    return true;
}

static cv_value *undo_view(cv_builder *builder, cv_value *operand, const cv_node *view,
                           const int *inverse) {
    if (view->op == &cv_reshape_op) {
        cv_shape shape;
        shape_before_reshape(operand, view, &shape);
        return cv_build_reshape(builder, operand, &shape);
    }
    cv_shape full = {.rank = view->outputs[0]->shape.rank};
    int added = full.rank - operand->shape.rank;
    for (int axis = 0; axis < full.rank; axis++)
        full.dims[axis] = axis < added ? 1 : operand->shape.dims[axis - added];
    return cv_build_transpose(builder, cv_build_reshape(builder, operand, &full), inverse);
}

/* The two nodes trade places and outputs, so later users and their counts stay as they are. */
static cv_status sink(cv_graph *graph, cv_node *view, cv_node *user, const int *inverse) {
    cv_builder builder = {.graph = graph, .specialising = true, .before = user, .name = user->name};
    cv_value *source = view->inputs[0], *middle = view->outputs[0], *result = user->outputs[0];
    for (int i = 0; i < user->input_count; i++)
        user->inputs[i] = user->inputs[i] == middle
                              ? source
                              : undo_view(&builder, user->inputs[i], view, inverse);
    *middle = (cv_value){.name = "",
                         .index = middle->index,
                         .older = middle->older,
                         .type = result->type,
                         .shape = source->shape,
                         .producer = user,
                         .users = middle->users,
                         .user_count = 1};
    source->users[0] = user;
    user->outputs[0] = view->inputs[0] = middle;
    view->outputs[0] = result;
    result->producer = view;
    cv_graph_move_node(graph, view, user->next);
    return builder.status;
}

static void skip_inner_reshape(cv_node *reshape) {
    const cv_value *middle = reshape->inputs[0];
    if (middle->producer && middle->producer->op == &cv_reshape_op && middle->user_count == 1 &&
        !middle->is_output)
        reshape->inputs[0] = middle->producer->inputs[0];
}

/* As a reshape, it can join others. */
static void simplify_transpose(cv_node *node) {
    if (!cv_is_idle_transpose(node))
        return;
    node->op = &cv_reshape_op;
    *(cv_reshape_attrs *)node->attrs = (cv_reshape_attrs){node->outputs[0]->shape};
}

/* A view before `node` that can go below it, or NULL. */
static cv_node *find_view(const cv_node *node, int *inverse) {
    for (int i = 0; node->op == &cv_elementwise_op && i < node->input_count; i++) {
        cv_node *view = node->inputs[i]->producer;
        if (cv_is_view(view) && cv_value_only_user(node->inputs[i]) == node &&
            can_sink(view, node, inverse))
            return view;
    }
    return NULL;
}

cv_status cv_sink_views(cv_graph *graph) {
    for (cv_node *node = graph->first; node; node = node->next) {
        simplify_transpose(node);
        if (node->op == &cv_reshape_op)
            skip_inner_reshape(node);
        int inverse[CV_MAX_RANK];
        cv_node *view = NULL;
        for (int passed = 0; passed < MOST_VIEWS && (view = find_view(node, inverse)); passed++)
            CV_TRY(sink(graph, view, node, inverse));
    }
    return cv_graph_tidy(graph);
}
