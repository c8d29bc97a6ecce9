/* Spatial pyramid pooling takes the maxima of one image over windows of 5, 9 and 13. Each is also
 * the one before it, pooled again by a small window. */
#include "ops/pool.h"
#include "passes/rewrites.h"

enum { MOST_POOLS = 8 };

/* How far a max pool's square window reaches from its centre, if it keeps the size; or else 0. */
static int64_t reach_of(const cv_node *node) {
    const cv_pool_attrs *pool = node->attrs;
    if (node->op != &cv_pool_op || pool->kind != CV_POOL_MAX || node->output_count != 1)
        return 0;
    const cv_window *window = &pool->window;
    int64_t reach = window->pad_begin[0];
    for (int axis = 0; axis < node->inputs[0]->shape.rank - 2; axis++)
        if (window->kernel[axis] != 2 * reach + 1 || window->pad_begin[axis] != reach ||
            window->pad_end[axis] != reach || window->stride[axis] != 1 ||
            window->dilation[axis] != 1)
            return 0;
    return reach;
}

static void set_reach(cv_node *node, int64_t reach) {
    cv_window *window = &((cv_pool_attrs *)node->attrs)->window;
    for (int axis = 0; axis < node->inputs[0]->shape.rank - 2; axis++) {
        window->kernel[axis] = 2 * reach + 1;
        window->pad_begin[axis] = window->pad_end[axis] = reach;
    }
}

/* Lists the image's pools from the smallest window up, and returns how many there are. */
static int list_pools(const cv_value *image, cv_node **pools) {
    int count = 0;
    for (int i = 0; i < image->user_count && count < MOST_POOLS; i++) {
        int64_t reach = reach_of(image->users[i]);
        if (reach <= 0)
            continue;
        int place = count++;
        for (; place > 0 && reach_of(pools[place - 1]) > reach; place--)
            pools[place] = pools[place - 1];
        pools[place] = image->users[i];
    }
    return count;
}

cv_status cv_nest_pools(cv_graph *graph) {
    bool has_changed = false;
    for (const cv_value *image = graph->newest_value; image; image = image->older) {
        cv_node *pools[MOST_POOLS];
        for (int i = image->user_count > 1 ? list_pools(image, pools) - 1 : 0; i > 0; i--) {
            cv_node *outer = pools[i], *inner = pools[i - 1];
            if (reach_of(outer) == reach_of(inner))
                continue;
            set_reach(outer, reach_of(outer) - reach_of(inner));
            outer->inputs[0] = inner->outputs[0];
            if (inner->position >= outer->position) {
                cv_graph_move_node(graph, inner, outer);
                inner->position = outer->position;
            }
            has_changed = true;
        }
    }
    return has_changed ? cv_graph_tidy(graph) : CONVOLT_OK;
}
