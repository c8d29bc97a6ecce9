/* Applies rules to a graph, and what the rules share. */
#include "ops/conv.h"
#include "ops/elementwise.h"
#include "passes/rewrites.h"

typedef struct {
    cv_builder builder;
    const cv_target *target;
} rule_builder;

const cv_target *cv_target_of(const cv_builder *builder) {
    return ((const rule_builder *)builder)->target;
}

cv_status cv_apply_rules(cv_graph *graph, const cv_target *target, bool specialised,
                         const cv_rule *rules, int rule_count) {
    if (rule_count == 0)
        return CONVOLT_OK;
    rule_builder whole = {{.graph = graph, .specialising = specialised}, target};
    cv_builder *builder = &whole.builder;
    cv_builder_allow_for(builder, graph);
    for (cv_node *node = graph->first; node; node = node->next) {
        for (int i = 0; i < node->input_count; i++)
            node->inputs[i] = cv_value_current(node->inputs[i]);
        builder->before = node;
        builder->name = node->name;
        cv_value *result = NULL;
        for (int i = 0; i < rule_count && !result && node->output_count == 1; i++)
            result = rules[i](builder, node);
        CV_TRY(cv_node_context(builder->status, node));
        if (!result)
            continue;
        node->outputs[0]->replacement = result;
        if (!result->name[0])
            result->name = node->outputs[0]->name;
    }
    return cv_graph_tidy(graph);
}

cv_function cv_function_of(const cv_value *value) {
    const cv_node *node = value->producer;
    if (!node || node->op != &cv_elementwise_op)
        return CV_FN_INPUT;
    cv_function function = ((const cv_elementwise_attrs *)node->attrs)->function;
    /* A graph as read has not had its nodes checked. */
    if (node->input_count != cv_function_arity(function) || node->output_count != 1)
        return CV_FN_INPUT;
    for (int i = 0; i < node->input_count; i++)
        if (!node->inputs[i])
            return CV_FN_INPUT;
    return function;
}

bool cv_is_scalar_for(const cv_value *value, const cv_value *other, double *scalar) {
    if (!value->constant || !cv_type_is_float(value->type) || cv_shape_count(&value->shape) != 1 ||
        value->shape.rank > other->shape.rank)
        return false;
    *scalar = cv_tensor_real(value->constant, 0);
    return true;
}

bool cv_is_all(const cv_value *constant, double number) {
    for (int64_t i = 0, count = cv_shape_count(&constant->shape); i < count; i++)
        if (cv_tensor_real(constant->constant, i) != number)
            return false;
    return true;
}

bool cv_is_filled_with(const cv_value *operand, double number, int64_t longest) {
    return operand->constant && cv_type_is_float(operand->type) &&
           cv_shape_count(&operand->shape) <= longest && cv_is_all(operand, number);
}

bool cv_takes_single_cells(const cv_node *node, const cv_window *window) {
    for (int axis = 0; axis < node->inputs[0]->shape.rank - 2; axis++)
        if (window->kernel[axis] != 1 || window->stride[axis] != 1 || window->pad_begin[axis] ||
            window->pad_end[axis])
            return false;
    return true;
}

bool cv_is_pointwise_layer(const cv_node *node) {
    const cv_conv_attrs *conv = node->attrs;
    return node->op == &cv_conv_op && conv->groups == 1 && !conv->transposed &&
           node->inputs[1]->constant && node->inputs[1]->type == node->inputs[0]->type &&
           cv_shape_count(&node->inputs[0]->shape) > 0 &&
           cv_takes_single_cells(node, &conv->window);
}
