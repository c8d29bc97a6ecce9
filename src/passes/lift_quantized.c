/* Moves a Q, a DQ or a table above transposes, reshapes and concats, where every kernel that
 * writes into those can then apply it. */
#include "ops/concat.h"
#include "ops/view.h"
#include "passes/quantized.h"
#include "passes/rewrites.h"

enum { MAX_DEPTH = 8 };

static bool only_moves(const cv_node *node) {
    if (node->op == &cv_view_op)
        return cv_shape_count(&node->inputs[0]->shape) == cv_shape_count(&node->outputs[0]->shape);
    return node->op == &cv_reshape_op || node->op == &cv_concat_op;
}

/* Values that this pass has made have no users counted yet. */
static bool reaches_kernels(const cv_value *value, int depth) {
    const cv_node *node = value->producer;
    if (!node || value->user_count > 1 || value->is_output || depth > MAX_DEPTH)
        return false;
    if (!only_moves(node))
        return cv_node_is_kernel(node) && node->output_count == 1;
    for (int i = 0; i < node->input_count; i++)
        if (!reaches_kernels(node->inputs[i], depth + 1))
            return false;
    return true;
}

static cv_value *build_lifted(cv_builder *builder, const cv_node *step, cv_value *value) {
    const cv_node *node = value->producer;
    if (!only_moves(node))
        return CV_BUILD(builder, step->op, step->attrs, value);
    cv_value **inputs =
        cv_region_alloc(&builder->graph->region, (size_t)node->input_count, sizeof(cv_value *));
    if (!inputs)
        return cv_build_failure(builder, CONVOLT_OUT_OF_MEMORY);
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = build_lifted(builder, step, node->inputs[i]);
    return cv_build_list(builder, node->op, node->attrs, inputs, node->input_count);
}

static cv_value *lift(cv_builder *builder, cv_node *node) {
    if ((node->op != &cv_look_up_op && node->op != &cv_requantize_op) || node->input_count != 1 ||
        !reaches_kernels(node->inputs[0], 0) || !only_moves(node->inputs[0]->producer))
        return NULL;
    return cv_standing_for(node, build_lifted(builder, node, node->inputs[0]));
}

cv_status cv_lift_quantized(cv_graph *graph, const cv_target *target) {
    return cv_apply_rules(graph, target, true, &(cv_rule){lift}, 1);
}
