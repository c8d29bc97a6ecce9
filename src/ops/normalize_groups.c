#include "ops/normalize_groups.h"

#include "ops/checks.h"

cv_shape cv_grouped_shape(const cv_node *node) {
    const cv_shape *image = &node->inputs[0]->shape;
    int64_t groups = ((const cv_normalize_groups_attrs *)node->attrs)->groups;
    return *CV_SHAPE(image->dims[0], groups, image->dims[1] / groups,
                     cv_shape_span(image, 2, image->rank));
}

static cv_status infer(cv_node *node) {
    return cv_set_output(node, 0, node->inputs[0]->type, &node->inputs[0]->shape);
}

static cv_status evaluate(const cv_node *node, const cv_tensor *const *inputs,
                          cv_tensor *const *outputs) {
    cv_normalize_attrs attrs = ((const cv_normalize_groups_attrs *)node->attrs)->normalize;
    attrs.axes = cv_axis_range(2, 4);
    cv_shape shape = cv_grouped_shape(node);
    cv_tensor input = {.type = inputs[0]->type, .shape = shape, .data = inputs[0]->data};
    cv_tensor output = {.type = outputs[0]->type, .shape = shape, .data = outputs[0]->data};
    return cv_normalize_op.evaluate(&(cv_node){.attrs = &attrs}, &(const cv_tensor *){&input},
                                    &(cv_tensor *){&output});
}

const cv_op cv_normalize_groups_op = {
    .name = "group_norm",
    .attrs_size = sizeof(cv_normalize_groups_attrs),
    .required_inputs = 1,
    .infer = infer,
    .evaluate = evaluate,
};
