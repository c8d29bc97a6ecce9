#include "backends/gpu/operators/reuse.h"

#include <string.h>

#include "backends/gpu/operators/window.h"
#include "base/numbers.h"
#include "ops/conv.h"
#include "ops/pool.h"

enum { SIMILAR_RATIO = 3 };

struct cv_kept_tiling {
    uint64_t key;
    int64_t size;
    void *tiling;
    struct cv_kept_tiling *next;
};

static uint64_t hash_expression(uint64_t key, const cv_node *node, const cv_expression *steps) {
    for (int i = 0; i < steps->count; i++) {
        const cv_step *step = &steps->steps[i];
        int facts[] = {step->function, step->type,
                       step->function == CV_FN_INPUT && node->inputs[step->input]->constant};
        key = cv_hash(key, facts, sizeof facts);
    }
    return key;
}

static uint64_t hash_node(uint64_t key, const cv_node *node) {
    const cv_value *weights = cv_node_input(node, 1);
    if (node->op == &cv_conv_op || node->op == &cv_pool_op) {
        cv_window window = cv_window_node_geometry(node).window;
        int64_t channels = node->inputs[0]->shape.dims[1], has_bias = !!cv_node_input(node, 2);
        memset(window.pad_begin, 0, sizeof window.pad_begin);
        key = cv_hash(key, &window, offsetof(cv_window, pad_end));
        key = cv_hash(cv_hash(key, &channels, sizeof channels), &has_bias, sizeof has_bias);
    }
    key = cv_hash(key, node->op->name, strlen(node->op->name));
    if (weights)
        key = cv_hash(key, weights->shape.dims, (size_t)weights->shape.rank * sizeof(int64_t));
    return hash_expression(hash_expression(key, node, &node->prologue), node, &node->epilogue);
}

cv_status cv_reuse_tiling(cv_kept_tilings *kept, const cv_gpu_method *method,
                          const cv_plan_task *task, cv_gpu_validity validity, void *tiling) {
    uint64_t key = cv_hash((uint64_t)validity.variant, method->name, strlen(method->name));
    for (int i = 0; i < task->node_count; i++)
        key = hash_node(key, task->nodes[i]);
    struct cv_kept_tiling **link = &kept->buckets[key % CV_TILING_BUCKETS];
    for (; *link; link = &(*link)->next) {
        if ((*link)->key == key && validity.size <= SIMILAR_RATIO * (*link)->size &&
            (*link)->size <= SIMILAR_RATIO * validity.size) {
            memcpy(tiling, (*link)->tiling, method->tiling_bytes);
            return CONVOLT_OK;
        }
    }
    struct cv_kept_tiling made = {
        key, validity.size, cv_region_copy(&kept->region, tiling, method->tiling_bytes), NULL};
    CV_TRY_ALLOC(made.tiling && (*link = cv_region_copy(&kept->region, &made, sizeof made)));
    return CONVOLT_OK;
}
