#include "ops/rnn.h"

#include "ops/checks.h"
#include "ops/concat.h"
#include "ops/elementwise.h"
#include "ops/gemm.h"
#include "ops/view.h"

/* Checks an optional input's shape, and drops the direction's axis from it. */
static cv_status take_input(cv_builder *builder, cv_value *input, const cv_shape *shape,
                            int direction_axis, cv_value **result) {
    cv_shape full = *shape;
    full.rank = direction_axis;
    full.dims[full.rank++] = 1;
    CV_TRY(cv_shape_append(&full, shape, direction_axis, shape->rank));
    CV_TRY(cv_require_shape(input, &full, "a weight, bias or state"));
    *result = input ? cv_build_reshape(builder, input, shape) : NULL;
    return builder->status;
}

/* Both biases join the projection, except a GRU's last recurrent one, which the reset may scale. */
static void add_biases(cv_builder *builder, cv_cell cell, cv_value *biases, int64_t size,
                       cv_value **inputs) {
    int64_t width = cv_cell_gates(cell) * size, joined = cell == CV_LSTM ? width : 2 * size;
    cv_value *own = cv_build_slice(builder, biases, 0, 0, joined);
    cv_value *recurrent = cv_build_slice(builder, biases, 0, width, joined);
    cv_value *sum = cv_build_binary(builder, CV_FN_ADD, own, recurrent);
    if (cell == CV_GRU) {
        cv_value *last = cv_build_slice(builder, biases, 0, joined, size);
        sum = CV_BUILD(builder, &cv_concat_op, &(cv_concat_attrs){0}, sum, last);
        inputs[CV_RECURRENT_EXTRA] = cv_build_slice(builder, biases, 0, width + joined, size);
    }
    inputs[CV_RECURRENT_PROJECTED] =
        cv_build_binary(builder, CV_FN_ADD, inputs[CV_RECURRENT_PROJECTED], sum);
}

static cv_status build_inputs(cv_builder *builder, const cv_node *node, cv_value **inputs) {
    const cv_rnn_attrs *attrs = node->attrs;
    cv_value *x = node->inputs[CV_RNN_X], *weights, *biases;
    CV_TRY(cv_require_rank(x, 3, 3, "the input"));
    CV_TRY(cv_require_rank(node->inputs[CV_RNN_RECURRENT], 3, 3, "the recurrent weights"));
    int64_t batch = x->shape.dims[!attrs->batch_first], features = x->shape.dims[2];
    int64_t size = node->inputs[CV_RNN_RECURRENT]->shape.dims[2];
    CV_REQUIRE(!attrs->size || attrs->size == size,
               "the hidden size is %" PRId64 ", but the weights have %" PRId64, attrs->size, size);
    int64_t width = cv_cell_gates(attrs->recurrent.cell) * size;
    CV_TRY(
        take_input(builder, node->inputs[CV_RNN_WEIGHTS], CV_SHAPE(width, features), 0, &weights));
    CV_TRY(take_input(builder, node->inputs[CV_RNN_RECURRENT], CV_SHAPE(width, size), 0,
                      &inputs[CV_RECURRENT_WEIGHTS]));
    CV_TRY(
        take_input(builder, cv_node_input(node, CV_RNN_BIASES), CV_SHAPE(2 * width), 0, &biases));
    CV_TRY(take_input(builder, cv_node_input(node, CV_RNN_HIDDEN), CV_SHAPE(batch, size),
                      attrs->batch_first, &inputs[CV_RECURRENT_HIDDEN]));
    CV_TRY(take_input(builder, cv_node_input(node, CV_RNN_CELL), CV_SHAPE(batch, size),
                      attrs->batch_first, &inputs[CV_RECURRENT_CELL]));
    CV_TRY(take_input(builder, cv_node_input(node, CV_RNN_PEEPHOLES), CV_SHAPE(3 * size), 0,
                      &inputs[CV_RECURRENT_EXTRA]));
    inputs[CV_RECURRENT_LENGTHS] = cv_node_input(node, CV_RNN_LENGTHS);

    if (attrs->batch_first)
        x = cv_build_transpose(builder, x, (int[]){1, 0, 2});
    inputs[CV_RECURRENT_PROJECTED] = cv_build_matmul(builder, x, weights, true);
    if (biases)
        add_biases(builder, attrs->recurrent.cell, biases, size, inputs);
    return builder->status;
}

static cv_status lower(cv_builder *builder, const cv_node *node, cv_value **results) {
    const cv_rnn_attrs *attrs = node->attrs;
    cv_value *inputs[CV_RECURRENT_INPUTS], *outputs[3];
    CV_TRY(build_inputs(builder, node, inputs));
    cv_build_node(builder, &cv_recurrent_op, &attrs->recurrent, inputs, CV_RECURRENT_INPUTS,
                  outputs, 3);
    CV_TRY(builder->status);
    const int64_t *dims = outputs[0]->shape.dims;
    results[0] = cv_build_reshape(builder, outputs[0], CV_SHAPE(dims[0], 1, dims[1], dims[2]));
    if (attrs->batch_first)
        results[0] = cv_build_transpose(builder, results[0], (int[]){2, 0, 1, 3});
    for (int i = 1; i < 3 && i < node->output_count; i++)
        results[i] = cv_build_reshape(builder, outputs[i],
                                      attrs->batch_first ? CV_SHAPE(dims[1], 1, dims[2])
                                                         : CV_SHAPE(1, dims[1], dims[2]));
    return builder->status;
}

const cv_op cv_rnn_op = {
    .name = "rnn",
    .attrs_size = sizeof(cv_rnn_attrs),
    .required_inputs = 3,
    .lower = lower,
};
