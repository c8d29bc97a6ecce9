#include "backends/cpu/layers/kind.h"

#include "ops/axes.h"
#include "ops/reduce.h"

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

/* One in which the epilogue's operands have evenly spaced pixels. */
static cv_arrangement operand_arrangement(const cv_node *node) {
    for (int i = node->own_input_count; i < node->input_count; i++)
        if (!node->inputs[i]->constant &&
            node->inputs[i]->shape.rank != node->outputs[0]->shape.rank)
            return CV_DENSE;
    return CV_CHANNELS_LAST;
}

cv_layout_rule cv_image_rule(const cv_node *node) {
    return (cv_layout_rule){.inputs = {CV_CHANNELS_LAST},
                            .operands = operand_arrangement(node),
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

cv_arrangement cv_any_single_layout(const cv_value *input, cv_arrangement otherwise) {
    return input->type == CV_FLOAT32 ? CV_ANY_LAYOUT : otherwise;
}
