/* Makes a Pad of zeros the bounds of the convolution or average pool after it. Max pooling ignores
 * its own padding but not zeros, so it never takes one. */
#include "ops/conv.h"
#include "ops/pad.h"
#include "ops/pool.h"
#include "passes/rewrites.h"

static const cv_pad_attrs *spatial_zero_pad(const cv_value *value) {
    const cv_node *node = value->producer;
    if (!node || node->op != &cv_pad_op || cv_node_input(node, 1) ||
        cv_shape_count(&node->inputs[0]->shape) == 0)
        return NULL;
    const cv_pad_attrs *pad = node->attrs;
    bool spatial = !pad->begin[0] && !pad->end[0] && !pad->begin[1] && !pad->end[1];
    return spatial && pad->mode == CV_PAD_CONSTANT && pad->value == 0 ? pad : NULL;
}

/* The zeros count in the divisor, so the pool's own padding must too. Ceil mode treats padding and
 * cells differently, and no window may lie wholly in padding. */
static bool average_can_take(const cv_pool_attrs *pool, const cv_pad_attrs *pad, int spatial_rank) {
    const cv_window *window = &pool->window;
    for (int axis = 0; axis < spatial_rank; axis++) {
        int64_t begin = window->pad_begin[axis], end = window->pad_end[axis];
        if (begin < 0 || end < 0 || ((begin || end) && !pool->count_padding) ||
            window->dilation[axis] != 1 || begin + pad->begin[axis + 2] >= window->kernel[axis] ||
            end + pad->end[axis + 2] >= window->kernel[axis])
            return false;
    }
    return pool->kind == CV_POOL_AVERAGE && !pool->ceil_mode;
}

static bool stays_in_range(const cv_window *window, const cv_pad_attrs *pad, int spatial_rank) {
    for (int axis = 0; axis < spatial_rank; axis++)
        if (window->pad_begin[axis] + pad->begin[axis + 2] > CV_MAX_WINDOW ||
            window->pad_end[axis] + pad->end[axis + 2] > CV_MAX_WINDOW)
            return false;
    return true;
}

/* The node's window, made ready for the padding; NULL if it cannot take it. */
static cv_window *window_for(cv_node *node, const cv_pad_attrs *pad, int spatial_rank) {
    if (node->op == &cv_conv_op) {
        cv_conv_attrs *conv = node->attrs;
        return conv->transposed || !stays_in_range(&conv->window, pad, spatial_rank)
                   ? NULL
                   : &conv->window;
    }
    cv_pool_attrs *pool = node->attrs;
    if (!average_can_take(pool, pad, spatial_rank))
        return NULL;
    pool->count_padding = true;
    return &pool->window;
}

cv_value *cv_fold_padding(cv_builder *builder, cv_node *node) {
    (void)builder;
    if (node->op != &cv_conv_op && node->op != &cv_pool_op)
        return NULL;
    int spatial_rank = node->inputs[0]->shape.rank - 2;
    const cv_pad_attrs *pad = spatial_zero_pad(node->inputs[0]);
    cv_window *window = pad ? window_for(node, pad, spatial_rank) : NULL;
    if (!window)
        return NULL;
    for (int axis = 0; axis < spatial_rank; axis++) {
        window->pad_begin[axis] += pad->begin[axis + 2];
        window->pad_end[axis] += pad->end[axis + 2];
    }
    node->inputs[0] = node->inputs[0]->producer->inputs[0];
    return NULL;
}
