#include "backends/cpu/choose.h"

#include "backends/cpu/layers/chain.h"
#include "backends/cpu/layers/conv.h"

static const cv_layer_kind *const kinds[] = {
    &cv_conv_layer,
    &cv_pool_layer,
    &cv_matmul_layer,
    &cv_elementwise_layer,
    &cv_reduce_layer,
    &cv_normalize_layer,
    &cv_resize_layer,
    &cv_sample_layer,
    &cv_pad_layer,
    &cv_recurrent_layer,
    &cv_gather_layer,
    &cv_scatter_layer,
    &cv_topk_layer,
    &cv_cumsum_layer,
    &cv_roi_align_layer,
    &cv_group_norm_layer,
    &cv_attention_layer,
    /* The first that fits a node is taken, and these are for what floats leave. */
    &cv_quantized_conv_layer,
    &cv_quantized_matmul_layer,
    &cv_quantized_mean_layer,
    &cv_requantize_layer,
    &cv_look_up_layer,
    &cv_byte_pool_layer,
    &cv_byte_resize_layer,
};

static const cv_layer_kind *kind_of(const cv_node *node) {
    for (int i = 0; i < CV_COUNT(kinds); i++)
        if (kinds[i]->op == node->op &&
            (kinds[i]->checks_types ? cv_has_elements(node) : cv_layer_is_usual(node)))
            return kinds[i];
    return NULL;
}

cv_layout_rule cv_cpu_layout_rule(const cv_target *target, const cv_node *node) {
    (void)target;
    const cv_layer_kind *kind = kind_of(node);
    return kind ? kind->layout_rule(node) : cv_any_layout_rule(node);
}

bool cv_cpu_accepts_fusion(const cv_target *target, const cv_node *node) {
    (void)target;
    const cv_layer_kind *kind = kind_of(node);
    if (!kind || !kind->accepts_fusion || !kind->accepts_fusion(node))
        return false;
    return kind->checks_types ||
           (cv_formula_compiles(&node->prologue) && cv_formula_compiles(&node->epilogue));
}

void cv_cpu_list_candidates(const cv_backend *backend, const cv_plan *plan, cv_node *const *nodes,
                            int count, cv_candidates *list) {
    (void)plan;
    const cv_cpu *cpu = (const cv_cpu *)backend;
    const cv_layer_kind *kind = kind_of(nodes[0]);
    if (count > 1)
        cv_list_chains(cpu, nodes, count, list);
    else if (kind && kind->list_candidates)
        kind->list_candidates(cpu, nodes[0], list);
    else
        cv_offer(list, &(cv_candidate){"usual", .is_favoured = true});
}

cv_status cv_cpu_settle(cv_backend *backend, cv_plan *plan, cv_plan_task *task) {
    (void)backend, (void)plan;
    task->spent = cv_spent_residual(task);
    return CONVOLT_OK;
}

cv_status cv_prepare_task(cv_cpu_plan *plan, const cv_plan_task *task) {
    if (task->node_count > 1)
        return cv_prepare_chain(plan, task);
    const cv_layer_kind *kind = kind_of(task->nodes[0]);
    return kind ? kind->prepare(plan, task->nodes[0]) : CONVOLT_OK;
}
