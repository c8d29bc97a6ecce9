/* A pool whose one window is the whole plane is a reduction. */
#include "ops/pool.h"
#include "ops/reduction.h"
#include "passes/rewrites.h"

cv_value *cv_recognise_global_pool(cv_builder *builder, cv_node *node) {
    if (node->op != &cv_pool_op)
        return NULL;
    const cv_pool_attrs *pool = node->attrs;
    const cv_window *window = &pool->window;
    const cv_shape *in = &node->inputs[0]->shape, *out = &node->outputs[0]->shape;
    unsigned axes = 0;
    for (int axis = 0; axis < in->rank - 2; axis++) {
        if (out->dims[axis + 2] != 1 || window->kernel[axis] != in->dims[axis + 2] ||
            window->dilation[axis] != 1 || window->pad_begin[axis] != 0 ||
            window->pad_end[axis] < 0)
            return NULL;
        axes |= 1U << (axis + 2);
    }
    return cv_build_reduce(builder, pool->kind == CV_POOL_MAX ? CV_REDUCE_MAX : CV_REDUCE_MEAN,
                           node->inputs[0], axes);
}
