/* Makes one split of axes, one transpose and one join of a longer run of reshapes and transposes.
 * A reshape on the way would take a copy if it joined axes that do not lie together, even where a
 * later one parts them again, as in PyTorch's MultiheadAttention. */
#include <string.h>

#include "ops/axes.h"
#include "ops/view.h"
#include "passes/moves.h"
#include "passes/rewrites.h"

enum { MOST_MOVES = 8, MOST_FACTORS = 2 * CV_MAX_RANK };

/* The source's elements in some order: loops, from the outermost. Strides are a dense source's. */
typedef struct {
    struct factor {
        int64_t size, stride;
    } at[MOST_FACTORS];
    int count;
} factors;

static factors factors_of(const cv_shape *shape) {
    factors all = {0};
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis] > 1)
            all.at[all.count++] =
                (struct factor){shape->dims[axis], cv_shape_span(shape, axis + 1, shape->rank)};
    return all;
}

/* Splits factors so that each lies within an axis of `shape`, and sets where each axis ends. */
static bool fit_to(factors *all, const cv_shape *shape, int *ends) {
    for (int axis = 0, next = 0; axis < shape->rank; ends[axis++] = next) {
        for (int64_t left = shape->dims[axis]; left > 1; left /= all->at[next++].size) {
            struct factor *factor = &all->at[next];
            if (next == all->count || factor->size < 1)
                return false;
            if (left % factor->size == 0)
                continue;
            if (factor->size % left != 0 || all->count == MOST_FACTORS)
                return false;
            memmove(factor + 1, factor, (size_t)(all->count++ - next) * sizeof *factor);
            factor[1].size /= left;
            factor[0] = (struct factor){left, factor[1].stride * factor[1].size};
        }
    }
    return true;
}

static bool follow(factors *all, const cv_node *move) {
    int ends[CV_MAX_RANK];
    if (move->op == &cv_reshape_op)
        return true;
    if (!fit_to(all, &move->inputs[0]->shape, ends))
        return false;
    const cv_view_attrs *view = move->attrs;
    factors moved = {0};
    for (int axis = 0; axis < view->shape.rank; axis++) {
        int source = view->source[axis];
        for (int i = source > 0 ? ends[source - 1] : 0; i < ends[source]; i++)
            moved.at[moved.count++] = all->at[i];
    }
    *all = moved;
    return true;
}

static cv_value *build_joined(cv_builder *builder, cv_value *source, const factors *all,
                              const cv_shape *shape) {
    /* A batch of one keeps its axis, so that the plan is like any other's. */
    int first = source->shape.dims[0] == 1 && all->count < CV_MAX_RANK, order[CV_MAX_RANK] = {0};
    cv_shape split = {first + all->count, {1}};
    for (int i = 0; i < all->count; i++) {
        int place = first;
        for (int other = 0; other < all->count; other++)
            place += all->at[other].stride > all->at[i].stride;
        order[first + i] = place;
        split.dims[place] = all->at[i].size;
    }
    source = cv_build_transpose(builder, cv_build_reshape(builder, source, &split), order);
    return cv_build_reshape(builder, source, shape);
}

cv_value *cv_join_moves(cv_builder *builder, cv_node *node) {
    const cv_shape *shape = &node->outputs[0]->shape;
    if (!cv_is_move(node) || cv_is_move(cv_value_only_user(node->outputs[0])) ||
        cv_shape_count(shape) < 2)
        return NULL;
    const cv_node *moves[MOST_MOVES] = {node};
    int count = 1, ends[CV_MAX_RANK];
    for (cv_value *value = node->inputs[0];
         count < MOST_MOVES && cv_value_only_user(value) && cv_is_move(value->producer);
         value = value->producer->inputs[0])
        moves[count++] = value->producer;
    cv_value *source = moves[count - 1]->inputs[0];
    factors all = factors_of(&source->shape);
    bool joins_early = false;
    int transposes = 0;
    for (int i = count - 1; i >= 0; i--) {
        const cv_shape *from = &moves[i]->inputs[0]->shape;
        if (!follow(&all, moves[i]))
            return NULL;
        transposes += moves[i]->op == &cv_view_op;
        joins_early |= moves[i]->op == &cv_view_op && all.count > factors_of(from).count;
    }
    bool parts_again =
        joins_early && factors_of(shape).count > factors_of(&node->inputs[0]->shape).count;
    return (parts_again || transposes > 1) && fit_to(&all, shape, ends) && all.count <= CV_MAX_RANK
               ? build_joined(builder, source, &all, shape)
               : NULL;
}
