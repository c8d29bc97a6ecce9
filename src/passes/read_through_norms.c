/* Takes out a LayerNorm whose result is added to something, as where norms follow the residual
 * sums. Each product that reads it standardises the norm's input as it loads that, by the sums that
 * the product before has left. The graph is laid out. */
#include "ops/matmul.h"
#include "ops/normalize.h"
#include "passes/rewrites.h"

enum { ROW_ALIGNMENT = 8 };

bool cv_is_read_through_norm(const cv_value *value) {
    return value && value->through && value->through->op == &cv_normalize_op;
}

const cv_node *cv_norm_read_through(const cv_node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (cv_is_read_through_norm(node->inputs[i]))
            return node->inputs[i]->through;
    return NULL;
}

const cv_node *cv_product_of_rows(const cv_value *rows) {
    const cv_node *maker = rows->producer;
    while (cv_reshapes_rows(maker))
        maker = maker->inputs[0]->producer;
    return maker && maker->op == &cv_matmul_op ? maker : NULL;
}

/* Large rows gain more from a chain of the layers that read them, which takes no such operand. */
static bool may_go(const cv_node *norm, const cv_target *target) {
    const cv_normalize_attrs *attrs = norm->attrs;
    const cv_value *input = norm->inputs[0], *result = norm->outputs[0];
    int last = input->shape.rank - 1;
    int64_t count = cv_shape_count(&input->shape);
    for (int i = 1; i < norm->input_count; i++)
        if (!norm->inputs[i]->constant)
            return false;
    return attrs->kind == CV_STANDARDIZE && !attrs->mean_cancels && last > 0 &&
           attrs->axes == 1U << last && count > 0 && count < target->fewest_streamed_elements &&
           input->shape.dims[last] % ROW_ALIGNMENT == 0 && cv_product_of_rows(input) &&
           input->layout.buffer->storage == CV_FLOAT16 && input->type == result->type &&
           cv_layout_matches(&input->layout, &input->shape, CV_ROWS, ROW_ALIGNMENT) &&
           !result->is_output;
}

/* A prologue is slow, and is not added just for this. */
static bool can_read_through(const cv_node *reader, const cv_node *norm, const cv_target *target) {
    const cv_value *result = norm->outputs[0];
    if (reader->op != &cv_matmul_op || reader->types.operand != CV_FLOAT16 ||
        !reader->inputs[1]->constant || reader->inputs[1]->shape.rank != 2 ||
        reader->inputs[0]->constant || cv_norm_read_through(reader) ||
        (reader->inputs[0] == result && reader->prologue.count == 0))
        return false;
    int reads = 0;
    for (int i = 0; i < reader->input_count; i++)
        reads += reader->inputs[i] == result;
    return reads == 1 && cv_can_repeat_epilogue(target, reader, norm);
}

static cv_status read_through(cv_graph *graph, cv_node *norm, const cv_target *target) {
    cv_value *input = norm->inputs[0], *result = norm->outputs[0];
    for (int u = 0; u < result->user_count; u++)
        if (!can_read_through(result->users[u], norm, target))
            return CONVOLT_OK;
    for (int u = 0; u < result->user_count; u++)
        CV_TRY(cv_repeat_epilogue(graph, result->users[u], norm));
    result->through = norm;
    result->layout = input->layout;
    cv_pass_use_on(input, norm, result->users[0]);
    cv_graph_remove_node(graph, norm);
    return CONVOLT_OK;
}

cv_status cv_read_through_norms(cv_graph *graph, const cv_target *target) {
    for (cv_node *node = graph->first, *next = NULL; node; node = next) {
        next = node->next;
        if (node->op == &cv_normalize_op && may_go(node, target))
            CV_TRY(read_through(graph, node, target));
    }
    return CONVOLT_OK;
}
