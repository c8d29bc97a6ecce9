/* Reads a sequence through to the nodes that made it, where that can be done. The list itself is
 * then never made, and the graph stays one segment. */
#include "formats/onnx/builders.h"
#include "ops/concat.h"
#include "ops/reshape.h"
#include "ops/sequence.h"

/* Each reading walks the insertions again. */
enum { MOST_ITEMS = 1024 };

cv_status cv_onnx_build_empty_list(cv_onnx_node *node) {
    node->outputs[0] = cv_build_integers(node->builder, NULL, 0);
    return node->builder->status;
}

static bool is_made_by(const cv_value *list, const cv_op *op) {
    return list->producer && list->producer->op == op;
}

static bool ends_with_insertion(const cv_value *list) {
    return is_made_by(list, &cv_list_insert_op) && !cv_node_input(list->producer, 2);
}

/* The length of a list that is written out and added to, or else -1. */
static int known_length(const cv_value *list) {
    int count = 0;
    for (; ends_with_insertion(list) && count < MOST_ITEMS; count++)
        list = list->producer->inputs[0];
    if (is_made_by(list, &cv_list_of_op))
        return count + list->producer->input_count;
    return list->constant && cv_shape_count(&list->shape) == 0 ? count : -1;
}

static cv_value *known_item(const cv_value *list, int length, int index) {
    for (; ends_with_insertion(list); list = list->producer->inputs[0])
        if (index == --length)
            return list->producer->inputs[1];
    return list->producer->inputs[index];
}

static cv_status ask_split(cv_onnx_node *node, const cv_op *op) {
    const cv_node *split = node->inputs[0]->producer;
    node->outputs[0] = CV_BUILD(node->builder, op, split->attrs, split->inputs[0],
                                cv_node_input(split, 1), node->inputs[1]);
    return node->builder->status;
}

cv_status cv_onnx_build_list_at(cv_onnx_node *node) {
    CV_TRY(cv_onnx_require_inputs(node, 0, 2));
    if (is_made_by(node->inputs[0], &cv_list_split_op))
        return ask_split(node, &cv_split_part_op);
    bool may_be_fed = node->scope->importer->lists_initializers;
    const cv_tensor *position = may_be_fed ? NULL : node->inputs[1]->constant;
    int length = known_length(node->inputs[0]);
    int64_t index =
        position && cv_shape_count(&position->shape) == 1 ? cv_tensor_integer(position, 0) : length;
    if (index < -length || index >= length)
        return cv_onnx_build(node);
    node->outputs[0] =
        known_item(node->inputs[0], length, (int)(index < 0 ? index + length : index));
    return CONVOLT_OK;
}

cv_status cv_onnx_build_list_length(cv_onnx_node *node) {
    CV_TRY(cv_onnx_require_inputs(node, 0, 1));
    if (is_made_by(node->inputs[0], &cv_list_split_op))
        return ask_split(node, &cv_split_count_op);
    int length = known_length(node->inputs[0]);
    if (length < 0)
        return cv_onnx_build(node);
    node->outputs[0] = cv_build_scalar(node->builder, CV_INT64, length);
    return node->builder->status;
}

cv_status cv_onnx_build_list_concat(cv_onnx_node *node) {
    const cv_list_concat_attrs *attrs = node->attrs;
    cv_builder *builder = node->builder;
    CV_TRY(cv_onnx_require_inputs(node, 0, 1));
    int length = known_length(node->inputs[0]);
    if (length < 1 || length > MOST_ITEMS)
        return cv_onnx_build(node);
    cv_value **items =
        cv_region_alloc(&node->scope->importer->scratch, (size_t)length, sizeof *items);
    CV_TRY_ALLOC(items);
    cv_value *axes = cv_build_integers(builder, (int64_t[]){attrs->axis}, 1);
    for (int i = 0; i < length; i++) {
        items[i] = known_item(node->inputs[0], length, i);
        if (attrs->stacks)
            items[i] = CV_BUILD(builder, &cv_unsqueeze_op, NULL, items[i], axes);
    }
    node->outputs[0] =
        cv_build_list(builder, &cv_concat_op, &(cv_concat_attrs){attrs->axis}, items, length);
    return builder->status;
}
