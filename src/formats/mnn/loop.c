/* Counted loops, which is how the converter spells an LSTM. They are unrolled when planning.
 * Inputs and outputs are as ops/control.h describes, with no outer values. */
#include "formats/mnn/importer.h"
#include "ops/checks.h"
#include "ops/concat.h"
#include "ops/control.h"
#include "ops/reshape.h"

enum { BODY = 1, MOST_UNROLLED_VALUES = 1 << 18 };

typedef struct {
    const cv_graph *body;
} loop_attrs;

static bool is_true(const cv_value *value) {
    return value->constant && cv_shape_count(&value->shape) == 1 &&
           cv_tensor_real(value->constant, 0) != 0;
}

static cv_status lower(cv_builder *builder, const cv_node *node, cv_value **results) {
    const cv_graph *body = ((const loop_attrs *)node->attrs)->body;
    int64_t steps, first_axis = 0;
    CV_TRY(cv_read_integer(node->inputs[0], &steps));
    if (steps < 1 || steps > MOST_UNROLLED_VALUES / (body->value_count + body->output_count))
        return cv_fail(CONVOLT_UNSUPPORTED, "a loop of %" PRId64 " steps is not supported", steps);
    int carried = node->input_count - CV_LOOP_CARRIED, stacked = node->output_count - carried;
    size_t room = (size_t)(body->input_count + body->output_count + stacked * steps);
    cv_value **inputs = cv_region_alloc(&builder->graph->region, room, sizeof(cv_value *));
    CV_TRY_ALLOC(inputs);
    cv_value **outputs = inputs + body->input_count, **stacks = outputs + body->output_count;
    cv_value *axis = cv_build_integers(builder, &first_axis, 1);

    for (int i = 1; i < node->input_count; i++)
        inputs[i] = node->inputs[i];
    for (int64_t step = 0; step < steps; step++) {
        if (!is_true(step ? outputs[0] : inputs[1]))
            return cv_fail(CONVOLT_UNSUPPORTED, "a loop that may end early is not supported");
        inputs[0] = cv_build_scalar(builder, CV_INT32, (double)step);
        CV_TRY(cv_build_graph(builder, body, inputs, outputs));
        for (int i = 0; i < carried; i++)
            results[i] = inputs[CV_LOOP_CARRIED + i] = outputs[1 + i];
        for (int i = 0; i < stacked; i++)
            stacks[i * steps + step] =
                CV_BUILD(builder, &cv_unsqueeze_op, NULL, outputs[1 + carried + i], axis);
    }
    for (int i = 0; i < stacked; i++)
        results[carried + i] = cv_build_list(builder, &cv_concat_op, &(cv_concat_attrs){0},
                                             stacks + i * steps, (int)steps);
    return CONVOLT_OK;
}

static const cv_op loop_op = {
    .name = "loop",
    .attrs_size = sizeof(loop_attrs),
    .required_inputs = 2,
    .deciding_inputs = CV_INPUT_BIT(0) | CV_INPUT_BIT(1),
    .lower = lower,
};

cv_value *cv_mnn_while(cv_mnn_op *op) {
    enum { WHILE_TABLE = 85, CONDITION = 0 };
    if (op->params_kind != WHILE_TABLE || cv_flat_list(op->params, CONDITION, 1).count)
        return cv_mnn_refuse(op, "only counted loops over a subgraph are supported");
    cv_graph *body;
    cv_mnn_tag *tags;
    CV_MNN_TRY(op,
               cv_mnn_import_subgraph(op->file, cv_flat_list(op->params, BODY, 1), &body, &tags));
    if (body->input_count != op->input_count || body->output_count <= op->output_count ||
        op->output_count < op->input_count - CV_LOOP_CARRIED)
        return cv_mnn_invalid(op, "its inputs and outputs do not match its body's");
    for (int i = 0; i < op->output_count; i++)
        op->output_tags[i] = tags[1 + i];
    cv_build_node(op->builder, &loop_op, &(loop_attrs){body}, op->inputs, op->input_count,
                  op->outputs, op->output_count);
    return op->outputs[0];
}
