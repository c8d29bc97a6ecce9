#include "backends/cpu/layers/layers.h"

#include "ops/axes.h"
#include "ops/reduce.h"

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

bool cv_has_elements(const cv_node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && cv_shape_count(&node->inputs[i]->shape) == 0)
            return false;
    return cv_shape_count(&node->outputs[0]->shape) > 0;
}

bool cv_layer_is_usual(const cv_node *node) {
    return cv_has_elements(node) && cv_is_single(node->inputs[0]->type) &&
           (cv_is_single(node->outputs[0]->type) || node->op == &cv_reduce_op);
}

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

cv_status cv_prepare_layer(cv_cpu_plan *plan, const cv_node *node) {
    const cv_layer_kind *kind = kind_of(node);
    return kind ? kind->prepare(plan, node) : CONVOLT_OK;
}

cv_layout_rule cv_image_rule(const cv_node *node) {
    return (cv_layout_rule){.inputs = {CV_CHANNELS_LAST},
                            .operands = cv_image_operand_arrangement(node),
                            .output = CV_CHANNELS_LAST};
}

cv_layout_rule cv_dense_rule(const cv_node *node) {
    (void)node;
    return (cv_layout_rule){.inputs = {CV_DENSE, CV_DENSE, CV_DENSE}, .output = CV_DENSE};
}

cv_layout_rule cv_either_arrangement_rule(const cv_node *node) {
    const cv_value *input = node->inputs[0];
    if (!input->layout.buffer) /* its producer is asking, and may please itself */
        return (cv_layout_rule){0};
    bool dense = cv_layout_matches(&input->layout, &input->shape, CV_DENSE, 1);
    cv_arrangement arrangement = dense ? CV_DENSE : CV_CHANNELS_LAST;
    return (cv_layout_rule){.inputs = {arrangement}, .output = arrangement};
}

cv_layout_rule cv_any_layout_rule(const cv_node *node) {
    (void)node;
    return (cv_layout_rule){.writes_any_layout = true};
}

bool cv_has_no_prologue(const cv_node *node) {
    return node->prologue.count == 0;
}

bool cv_takes_float_epilogue(const cv_node *node) {
    return cv_has_no_prologue(node) && node->outputs[0]->type == CV_FLOAT32 &&
           cv_formula_compiles(&node->epilogue);
}

bool cv_operands_follow(const cv_node *node, unsigned axes) {
    const cv_shape *result = &node->outputs[0]->shape;
    for (int i = 0; i < node->epilogue.count; i++) {
        const cv_step *step = &node->epilogue.steps[i];
        if (step->function != CV_FN_INPUT)
            continue;
        const cv_shape *shape = &node->inputs[step->input]->shape;
        bool varies = false, repeats = false;
        for (int axis = 0, own = shape->rank - result->rank; axis < result->rank; axis++, own++)
            if (axes >> axis & 1 && result->dims[axis] > 1)
                *(own >= 0 && shape->dims[own] > 1 ? &varies : &repeats) = true;
        if (varies && repeats)
            return false;
    }
    return true;
}

bool cv_operands_follow_pixels(const cv_node *node) {
    return cv_operands_follow(node, cv_axis_range(2, node->outputs[0]->shape.rank));
}

bool cv_has_image_epilogue(const cv_node *node) {
    return cv_has_no_prologue(node) && cv_operands_follow_pixels(node);
}

cv_arrangement cv_image_operand_arrangement(const cv_node *node) {
    for (int i = node->own_input_count; i < node->input_count; i++)
        if (!node->inputs[i]->constant &&
            node->inputs[i]->shape.rank != node->outputs[0]->shape.rank)
            return CV_DENSE;
    return CV_CHANNELS_LAST;
}

cv_arrangement cv_any_single_layout(const cv_value *input, cv_arrangement otherwise) {
    return input->type == CV_FLOAT32 ? CV_ANY_LAYOUT : otherwise;
}
