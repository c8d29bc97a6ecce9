/* Swin rolls its tokens and cuts them into windows, with slices, concats, transposes and reshapes
 * that take up to five copies. Where such moves keep each row of channels whole, they become one
 * gather by a constant index, which can also take the next sum as its epilogue. */
#include "ops/axes.h"
#include "ops/concat.h"
#include "ops/elementwise.h"
#include "ops/gather.h"
#include "ops/generate.h"
#include "ops/matmul.h"
#include "ops/normalize.h"
#include "ops/view.h"
#include "passes/moves.h"
#include "passes/rewrites.h"

enum {
    MOST_VISITS = 48,
    MOST_PARTS = 4,
    MOST_STEPS_BACK = 6,
    SHORTEST_ROW = 16,
    MOST_ROWS = 1 << 20,
    MOST_INDICES = 1 << 22, /* in a plan */
};

static int64_t row_length(const cv_value *value) {
    return value->shape.rank > 1 ? value->shape.dims[value->shape.rank - 1] : 0;
}

static bool moves_rows(const cv_node *node) {
    if (!node || cv_node_is_kernel(node) || node->input_count > MOST_PARTS)
        return false;
    const cv_value *input = node->inputs[0], *output = node->outputs[0];
    int last = output->shape.rank - 1;
    if (row_length(output) < SHORTEST_ROW || row_length(input) != row_length(output))
        return false;
    if (node->op == &cv_concat_op)
        return ((const cv_concat_attrs *)node->attrs)->axis != last;
    const cv_view_attrs *view = node->attrs;
    return node->op == &cv_reshape_op ||
           (view->source[last] == input->shape.rank - 1 && view->step[last] == 1);
}

typedef struct {
    cv_value *source;
    int visits;
    bool joins;
} moves;

/* False unless all of the value's rows come from one source. */
static bool trace(moves *found, cv_value *value) {
    const cv_node *node = value->producer;
    if (!moves_rows(node)) {
        found->source = found->source ? found->source : value;
        return found->source == value;
    }
    found->joins |= node->input_count > 1;
    for (int i = 0; i < node->input_count; i++)
        if (++found->visits > MOST_VISITS || !trace(found, node->inputs[i]))
            return false;
    return true;
}

/* For moves with no concat. False if strides cannot follow them from a dense source. */
static bool find_strides(const cv_value *value, cv_layout *layout) {
    const cv_node *node = value->producer;
    if (!moves_rows(node)) {
        cv_shape_strides(&value->shape, layout->strides);
        return true;
    }
    return find_strides(node->inputs[0], layout) && cv_follow_view(node, layout);
}

static const cv_value *latest_input(const cv_node *node) {
    const cv_value *latest = node->inputs[0];
    for (int i = 1; i < node->input_count; i++) {
        const cv_node *other = node->inputs[i]->producer;
        if (other && (!latest->producer || other->position > latest->producer->position))
            latest = node->inputs[i];
    }
    return latest;
}

/* Whether its rows will lie together in memory, as an image's would not. */
static bool is_made_in_rows(const cv_value *value) {
    for (int steps = 0; steps < MOST_STEPS_BACK && value->producer; steps++) {
        const cv_node *node = value->producer;
        if (node->op == &cv_normalize_op)
            return ((const cv_normalize_attrs *)node->attrs)->axes == 1U << (value->shape.rank - 1);
        if (node->op != &cv_elementwise_op && !moves_rows(node))
            return node->op == &cv_matmul_op;
        value = latest_input(node);
    }
    return false;
}

static cv_shape one_for_each_row(cv_shape shape) {
    shape.dims[shape.rank - 1] = 1;
    return shape;
}

/* Makes the same moves on `numbers`, which has one for each of the source's rows. */
static cv_value *move_numbers(cv_builder *builder, const cv_value *value, cv_value *numbers) {
    const cv_node *node = value->producer;
    cv_shape shape = one_for_each_row(value->shape);
    if (!moves_rows(node))
        return cv_build_reshape(builder, numbers, &shape);
    cv_value *inputs[MOST_PARTS] = {0};
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = move_numbers(builder, node->inputs[i], numbers);
    if (node->op == &cv_concat_op)
        return cv_build_list(builder, &cv_concat_op, node->attrs, inputs, node->input_count);
    if (node->op == &cv_reshape_op)
        return cv_build_reshape(builder, inputs[0], &shape);
    cv_view_attrs view = *(const cv_view_attrs *)node->attrs;
    view.shape = shape;
    return cv_build_view(builder, inputs[0], &view);
}

/* NULL if they are too many to compute. */
static cv_value *build_indices(cv_builder *builder, const cv_value *result, int64_t source_rows) {
    cv_builder scratch = {.specialising = true};
    scratch.status = cv_graph_create(&scratch.graph);
    if (scratch.status != CONVOLT_OK)
        return cv_build_failure(builder, scratch.status);
    cv_value *moved = move_numbers(&scratch, result, cv_build_multiples(&scratch, source_rows, 1));
    moved = cv_build_cast(&scratch, moved, CV_INT32);
    cv_value *indices = scratch.status != CONVOLT_OK ? cv_build_failure(builder, scratch.status)
                        : moved->constant            ? cv_build_constant(builder, moved->constant)
                                                     : NULL;
    cv_graph_free(scratch.graph);
    return indices;
}

static bool ends_moves(const cv_node *node) {
    const cv_value *result = node->outputs[0];
    for (int i = 0; i < result->user_count; i++)
        if (moves_rows(result->users[i]))
            return false;
    return moves_rows(node);
}

/* Whether moves with no concat would take a copy, which as a gather could join another kernel. */
static bool beats_copy(const cv_value *result, const cv_target *target) {
    const cv_node *user = cv_value_only_user(result);
    cv_layout layout = {0};
    if (!find_strides(result, &layout))
        return (user && user->op == &cv_elementwise_op) || target->reaches_through;
    return target->reaches_through && user && user->op == &cv_reshape_op &&
           !cv_layout_reshape(&layout, &result->shape, &user->outputs[0]->shape, &layout);
}

cv_value *cv_gather_rows(cv_builder *builder, cv_node *node) {
    cv_value *result = node->outputs[0];
    moves found = {0};
    if (!ends_moves(node) || !trace(&found, result) || !is_made_in_rows(found.source))
        return NULL;
    if (!found.joins && !beats_copy(result, cv_target_of(builder)))
        return NULL;
    int64_t length = row_length(result), rows = cv_shape_count(&result->shape) / length;
    int64_t source_rows = cv_shape_count(&found.source->shape) / length;
    if (rows == 0 || rows > MOST_ROWS || source_rows > MOST_ROWS ||
        builder->spent + rows + source_rows > MOST_INDICES)
        return NULL;
    builder->spent += rows + source_rows;
    cv_value *indices = build_indices(builder, result, source_rows);
    if (!indices)
        return NULL;
    cv_value *table = cv_build_reshape(builder, found.source, CV_SHAPE(source_rows, length));
    cv_value *taken = CV_BUILD(builder, &cv_take_op, &(cv_take_attrs){0}, table,
                               cv_build_reshape(builder, indices, CV_SHAPE(rows)));
    return cv_build_reshape(builder, taken, &result->shape);
}

/* Swin has such a transpose where one window is all. */
static bool only_reshapes_rows(const cv_node *node) {
    return cv_reshapes_rows(node) || (moves_rows(node) && cv_is_idle_transpose(node));
}

/* A linear layer treats all rows alike, and can write its results in any order or shape for
 * nothing. It then stands next to a norm that it could apply. */
cv_value *cv_sink_gather(cv_builder *builder, cv_node *node) {
    if (!cv_target_of(builder)->reaches_through || !cv_has_constant_matrix(node))
        return NULL;
    cv_value *rows = node->inputs[0];
    while (cv_value_only_user(rows) && only_reshapes_rows(rows->producer))
        rows = rows->producer->inputs[0];
    const cv_node *maker = rows->producer;
    if (rows != node->inputs[0] && rows->shape.rank > 1 && maker && maker->op == &cv_normalize_op &&
        ((const cv_normalize_attrs *)maker->attrs)->mean_cancels)
        return cv_build_reshape(builder,
                                CV_BUILD(builder, node->op, node->attrs, rows, node->inputs[1]),
                                &node->outputs[0]->shape);
    cv_tensor *inverse = NULL;
    if (maker && cv_value_only_user(rows))
        builder->status = cv_invert_row_order(maker, &inverse);
    if (!inverse)
        return NULL;
    cv_tensor_release(inverse);
    cv_value *source = maker->inputs[0];
    if (cv_reshapes_rows(source->producer))
        source = source->producer->inputs[0];
    cv_gather_attrs attrs = {0, *CV_SHAPE(rows->shape.dims[0], row_length(node->outputs[0]))};
    cv_value *product = CV_BUILD(builder, node->op, node->attrs, source, node->inputs[1]);
    product = CV_BUILD(builder, maker->op, &attrs, cv_build_reshape(builder, product, &attrs.shape),
                       maker->inputs[1]);
    return cv_build_reshape(builder, product, &node->outputs[0]->shape);
}
