#include "ops/recurrent.h"

#include <math.h>

#include "base/numbers.h"
#include "ops/checks.h"
#include "ops/plain.h"

static cv_status infer(cv_node *node) {
    const cv_recurrent_attrs *attrs = node->attrs;
    const cv_value *projected = node->inputs[CV_RECURRENT_PROJECTED];
    const cv_value *lengths = cv_node_input(node, CV_RECURRENT_LENGTHS);
    CV_TRY(cv_require_float(projected, "the input"));
    CV_TRY(cv_require_rank(projected, 3, 3, "the input"));
    int64_t steps = projected->shape.dims[0], batch = projected->shape.dims[1];
    int64_t gates = cv_cell_gates(attrs->cell), size = projected->shape.dims[2] / gates;
    CV_REQUIRE(size > 0 && size * gates == projected->shape.dims[2],
               "the input weights do not make %" PRId64 " gates", gates);
    CV_REQUIRE(attrs->clip >= 0, "the clipping threshold is negative");
    const struct {
        const char *role;
        cv_shape shape;
    } expected[] = {
        [CV_RECURRENT_WEIGHTS] = {"the recurrent weights", {2, {gates * size, size}}},
        [CV_RECURRENT_HIDDEN] = {"the first hidden state", {2, {batch, size}}},
        [CV_RECURRENT_CELL] = {"the first cell state", {2, {batch, size}}},
        [CV_RECURRENT_EXTRA] = {"the peepholes", {1, {attrs->cell == CV_LSTM ? 3 * size : size}}},
    };
    for (int i = CV_RECURRENT_WEIGHTS; i <= CV_RECURRENT_EXTRA; i++) {
        CV_TRY(cv_require_type(cv_node_input(node, i), projected->type, expected[i].role));
        CV_TRY(cv_require_shape(cv_node_input(node, i), &expected[i].shape, expected[i].role));
    }
    CV_TRY(cv_require_type(lengths, CV_INT32, "the lengths"));
    CV_TRY(cv_require_shape(lengths, CV_SHAPE(batch), "the lengths"));
    CV_TRY(cv_set_output(node, 0, projected->type, CV_SHAPE(steps, batch, size)));
    CV_TRY(cv_set_output(node, 1, projected->type, CV_SHAPE(batch, size)));
    return cv_set_output(node, 2, projected->type, CV_SHAPE(batch, size));
}

/* One sequence's state. Each array but the weights has `size` elements a gate. */
typedef struct {
    const cv_recurrent_attrs *attrs;
    int64_t size;
    const double *weights;
    double *gates, *extra, *hidden, *cell, *reset_hidden;
} sequence;

static double clipped(const sequence *state, double x) {
    double clip = state->attrs->clip;
    return clip > 0 && fabs(x) > clip ? copysign(clip, x) : x;
}

static double gate(const sequence *state, double x) {
    return 1 / (1 + exp(-clipped(state, x)));
}

static double recur(const sequence *state, int64_t row, const double *hidden) {
    double sum = 0;
    for (int64_t k = 0; k < state->size; k++)
        sum += state->weights[row * state->size + k] * hidden[k];
    return sum;
}

static void step_lstm(const sequence *state) {
    int64_t size = state->size;
    double *gates = state->gates;
    for (int64_t row = 0; row < 4 * size; row++)
        gates[row] += recur(state, row, state->hidden);
    for (int64_t j = 0; j < size; j++) {
        double c = state->cell[j];
        double input = gate(state, gates[j] + state->extra[j] * c);
        double forget = gate(state, gates[2 * size + j] + state->extra[2 * size + j] * c);
        c = state->cell[j] = forget * c + input * tanh(clipped(state, gates[3 * size + j]));
        state->hidden[j] = gate(state, gates[size + j] + state->extra[size + j] * c) * tanh(c);
    }
}

static void step_gru(const sequence *state) {
    int64_t size = state->size;
    double *update = state->gates, *reset = update + size, *candidate = reset + size;
    for (int64_t row = 0; row < 2 * size; row++)
        update[row] = gate(state, update[row] + recur(state, row, state->hidden));
    for (int64_t j = 0; j < size; j++)
        state->reset_hidden[j] = reset[j] * state->hidden[j];
    for (int64_t j = 0; j < size; j++)
        candidate[j] +=
            state->attrs->linear_before_reset
                ? reset[j] * (recur(state, 2 * size + j, state->hidden) + state->extra[j])
                : recur(state, 2 * size + j, state->reset_hidden) + state->extra[j];
    for (int64_t j = 0; j < size; j++)
        state->hidden[j] =
            (1 - update[j]) * tanh(clipped(state, candidate[j])) + update[j] * state->hidden[j];
}

/* An absent tensor holds zeros. */
static void load_row(double *values, int64_t count, const cv_tensor *tensor, int64_t row) {
    for (int64_t i = 0; i < count; i++)
        values[i] = tensor ? cv_tensor_real(tensor, row * count + i) : 0;
}

static void store_row(const double *values, int64_t count, cv_tensor *tensor, int64_t row) {
    for (int64_t i = 0; i < count; i++)
        cv_tensor_set_real(tensor, row * count + i, values ? values[i] : 0);
}

static void run_sequence(const sequence *state, const cv_tensor *const *inputs,
                         cv_tensor *const *outputs, int64_t item) {
    const cv_tensor *projected = inputs[CV_RECURRENT_PROJECTED];
    const int64_t *dims = projected->shape.dims;
    bool lstm = state->attrs->cell == CV_LSTM;
    int64_t size = state->size, length = dims[0];
    if (inputs[CV_RECURRENT_LENGTHS])
        length = cv_min(cv_max(cv_tensor_integer(inputs[CV_RECURRENT_LENGTHS], item), 0), length);
    load_row(state->extra, lstm ? 3 * size : size, inputs[CV_RECURRENT_EXTRA], 0);
    load_row(state->hidden, size, inputs[CV_RECURRENT_HIDDEN], item);
    load_row(state->cell, size, lstm ? inputs[CV_RECURRENT_CELL] : NULL, item);
    for (int64_t i = 0; i < length; i++) {
        int64_t row = (state->attrs->reverse ? length - 1 - i : i) * dims[1] + item;
        load_row(state->gates, dims[2], projected, row);
        (lstm ? step_lstm : step_gru)(state);
        store_row(state->hidden, size, outputs[0], row);
    }
    for (int64_t i = length; i < dims[0]; i++)
        store_row(NULL, size, outputs[0], i * dims[1] + item);
    store_row(state->hidden, size, outputs[1], item);
    store_row(state->cell, size, outputs[2], item);
}

static cv_status evaluate(const cv_node *node, const cv_tensor *const *inputs,
                          cv_tensor *const *outputs) {
    const cv_tensor *given[CV_RECURRENT_INPUTS] = {inputs[0], inputs[1]};
    for (int i = CV_RECURRENT_HIDDEN; i < CV_RECURRENT_INPUTS; i++)
        given[i] = cv_node_input(node, i) ? inputs[i] : NULL;
    int64_t batch = outputs[1]->shape.dims[0], size = outputs[1]->shape.dims[1];
    double *weights = cv_doubles(inputs[CV_RECURRENT_WEIGHTS]);
    double *memory = cv_alloc((size_t)(10 * size), sizeof *memory);
    bool allocated = weights && memory;
    for (int64_t item = 0; allocated && item < batch; item++) {
        sequence state = {
            .attrs = node->attrs,
            .size = size,
            .weights = weights,
            .gates = memory,
            .extra = memory + 4 * size,
            .hidden = memory + 7 * size,
            .cell = memory + 8 * size,
            .reset_hidden = memory + 9 * size,
        };
        run_sequence(&state, given, outputs, item);
    }
    cv_free(weights);
    cv_free(memory);
    return allocated ? CONVOLT_OK : CONVOLT_OUT_OF_MEMORY;
}

static double arithmetic(const cv_node *node) {
    return 2.0 * (double)cv_shape_count(&node->inputs[CV_RECURRENT_PROJECTED]->shape) *
           (double)node->outputs[1]->shape.dims[1];
}

static int carries_axis(const cv_node *node, cv_axis_path path) {
    (void)node;
    bool is_shared = path.input == CV_RECURRENT_WEIGHTS || path.input == CV_RECURRENT_EXTRA;
    int sequences = path.input == CV_RECURRENT_PROJECTED ? 1 : 0;
    if (is_shared || path.axis != sequences)
        return CV_MIXED_AXIS;
    return path.output == 0 ? 1 : 0;
}

const cv_op cv_recurrent_op = {
    .name = "recurrent",
    .attrs_size = sizeof(cv_recurrent_attrs),
    .required_inputs = 2,
    .infer = infer,
    .carries_axis = carries_axis,
    .evaluate = evaluate,
    .arithmetic = arithmetic,
};
