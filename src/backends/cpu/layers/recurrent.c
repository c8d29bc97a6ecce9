/* LSTM and GRU in the forms that PyTorch, TensorFlow and Paddle export: no peepholes or clipping,
 * and a GRU's reset gate applied after its product. Each sequence is a piece. */
#include "ops/recurrent.h"

#include <math.h>
#include <string.h>

#include "backends/cpu/layers/layers.h"
#include "backends/cpu/weights.h"

enum { ALL_HIDDEN, LAST_HIDDEN, LAST_CELL, OUTPUTS };

typedef struct {
    cv_cpu_stage stage;
    cv_recurrent_attrs attrs;
    int64_t steps, hidden;
    cv_view inputs[CV_RECURRENT_INPUTS], outputs[OUTPUTS];
    cv_panels weights, extra;
} recurrent_stage;

/* The places that the cells' programs use. */
enum {
    P0 = CV_FIRST_OPERAND,
    P1,
    P2,
    P3,
    P4,
    P5,
    P6,
    ONE = CV_FIRST_CONSTANT,
    S0 = CV_FIRST_SLOT,
    S1
};

#define APPLY(function, result, a, b)                                                              \
    { CV_FN_##function, {a, b, a}, result, 0, 0 }
#define MULTIPLY_ADD(result, a, b, c)                                                              \
    { CV_FN_CLAMP, {a, b, c}, result, -INFINITY, INFINITY }

/* The gates i o f g, and then c. */
static const cv_instruction next_cell[] = {APPLY(SIGMOID, S0, P0, P0), APPLY(TANH, S1, P3, P3),
                                           APPLY(MUL, S0, S0, S1), APPLY(SIGMOID, S1, P2, P2),
                                           MULTIPLY_ADD(S0, S1, P4, S0)};
static const cv_instruction lstm_hidden[] = {APPLY(SIGMOID, S0, P1, P1), APPLY(TANH, S1, P4, P4),
                                             APPLY(MUL, S0, S0, S1)};
/* The gates z and s, the recurrent part of n, `extra`, h, and the projected part of n. */
static const cv_instruction gru_hidden[] = {
    APPLY(SIGMOID, S0, P1, P1),      MULTIPLY_ADD(S1, P2, ONE, P3), MULTIPLY_ADD(S0, S0, S1, P5),
    APPLY(TANH, S0, S0, S0),         APPLY(SUB, S1, P4, S0),        APPLY(SIGMOID, S1 + 1, P0, P0),
    MULTIPLY_ADD(S0, S1 + 1, S1, S0)};

static void evaluate(const cv_frame *frame, const cv_instruction *instructions, int count,
                     const float *const *vectors, const cv_area *result) {
    static const float one = 1;
    cv_block places[P6] = {{0}};
    for (int place = P0; place < P6; place++)
        places[place] = (cv_block){vectors[place - P0], 0, 1, CV_FLOAT32};
    frame->kernels->evaluate(&(cv_routine){count, P6 - P0, 1, instructions, &one}, places, result);
}

/* gates = h * transpose(weights) + addends */
static void multiply(const recurrent_stage *self, const cv_frame *frame, const float *h,
                     const float *addends, float *gates) {
    static const int64_t no_offset = 0;
    for (int64_t i = 0; i < self->weights.count; i++) {
        cv_panel panel = cv_panel_at(&self->weights, i);
        frame->kernels->multiply(&(cv_product){
            .a = h,
            .run_offsets = &no_offset,
            .run_count = 1,
            .run_length = self->hidden,
            .panel = cv_panels_data(&self->weights, frame) + panel.offset,
            .result = {gates + panel.columns.first, 0, 1, cv_range_size(panel.columns)},
            .finish.bias = addends + panel.columns.first});
    }
}

/* `state` holds h, c and room for two sets of gates. A GRU's c stays zero. */
static void advance(const recurrent_stage *self, const cv_frame *frame, const float *projected,
                    float *state) {
    int64_t n = self->hidden;
    float *h = state, *c = state + n, *gates = state + 2 * n, *addends = state + 6 * n;
    if (self->attrs.cell == CV_LSTM) {
        multiply(self, frame, h, projected, gates);
        const float *vectors[] = {gates, gates + n, gates + 2 * n, gates + 3 * n, c, c};
        evaluate(frame, next_cell, CV_COUNT(next_cell), vectors, &(cv_area){c, n, 1, n});
        evaluate(frame, lstm_hidden, CV_COUNT(lstm_hidden), vectors, &(cv_area){h, n, 1, n});
        return;
    }
    const float *extra = cv_panels_data(&self->extra, frame);
    memcpy(addends, projected, (size_t)(2 * n) * sizeof(float));
    multiply(self, frame, h, addends, gates);
    const float *vectors[] = {gates, gates + n,        gates + 2 * n, extra ? extra : c,
                              h,     projected + 2 * n};
    evaluate(frame, gru_hidden, CV_COUNT(gru_hidden), vectors, &(cv_area){h, n, 1, n});
}

static void read_state(const cv_view *view, const cv_frame *frame, int64_t sequence, cv_area to) {
    if (!view->buffer)
        return;
    cv_block from = cv_view_block(view, frame, (cv_point){.row = sequence});
    frame->kernels->copy(&from, &to);
}

static int64_t sequence_length(const recurrent_stage *self, const cv_frame *frame,
                               int64_t sequence) {
    const cv_view *lengths = &self->inputs[CV_RECURRENT_LENGTHS];
    if (!lengths->buffer)
        return self->steps;
    const int32_t *length = cv_view_address(lengths, frame, (cv_point){.column = sequence});
    return cv_max(0, cv_min(*length, self->steps));
}

static void compute_sequence(const cv_cpu_stage *stage, const cv_frame *frame, int64_t sequence,
                             void *scratch) {
    const recurrent_stage *self = (const recurrent_stage *)stage;
    int64_t n = self->hidden, length = sequence_length(self, frame, sequence);
    size_t bytes = (size_t)n * sizeof(float);
    float *state = memset(scratch, 0, (size_t)stage->scratch_bytes);
    read_state(&self->inputs[CV_RECURRENT_HIDDEN], frame, sequence, (cv_area){state, n, 1, n});
    if (self->attrs.cell == CV_LSTM)
        read_state(&self->inputs[CV_RECURRENT_CELL], frame, sequence,
                   (cv_area){state + n, n, 1, n});

    for (int64_t i = 0; i < self->steps; i++) {
        cv_point at = {self->attrs.reverse && i < length ? length - 1 - i : i, sequence, 0};
        float *result = cv_view_address(&self->outputs[ALL_HIDDEN], frame, at);
        if (i < length) {
            advance(self, frame, cv_view_address(&self->inputs[CV_RECURRENT_PROJECTED], frame, at),
                    state);
            memcpy(result, state, bytes);
        } else {
            memset(result, 0, bytes);
        }
    }
    cv_point last = {.row = sequence};
    memcpy(cv_view_address(&self->outputs[LAST_HIDDEN], frame, last), state, bytes);
    memcpy(cv_view_address(&self->outputs[LAST_CELL], frame, last), state + n, bytes);
}

static cv_view matrix_view(const cv_value *value) {
    cv_view view = {0};
    if (value) {
        int rank = value->shape.rank;
        cv_grid grid = cv_plain_grid(&value->shape, (int)cv_max(0, rank - 2), rank - 1);
        cv_view_bind(&grid, value, &view);
    }
    return view;
}

static cv_status prepare(cv_cpu_plan *plan, const cv_node *node) {
    const cv_value *weights = node->inputs[CV_RECURRENT_WEIGHTS];
    const cv_value *extra = cv_node_input(node, CV_RECURRENT_EXTRA);
    const int64_t *dims = node->outputs[ALL_HIDDEN]->shape.dims;
    recurrent_stage self = {
        .attrs = *(const cv_recurrent_attrs *)node->attrs, .steps = dims[0], .hidden = dims[2]};
    for (int i = 0; i < CV_RECURRENT_INPUTS; i++)
        self.inputs[i] = matrix_view(cv_node_input(node, i));
    for (int i = 0; i < OUTPUTS; i++)
        self.outputs[i] = matrix_view(node->outputs[i]);
    bool usual = self.attrs.cell == CV_LSTM ? !extra : self.attrs.linear_before_reset;
    if (!usual || self.attrs.clip != 0 ||
        !cv_view_is_adjacent_floats(&self.inputs[CV_RECURRENT_PROJECTED]))
        return CONVOLT_OK;

    cv_weight_layout layout = {.columns = weights->shape.dims[0],
                               .column_stride = weights->layout.strides[0],
                               .channels = self.hidden,
                               .channel_stride = weights->layout.strides[1],
                               .panel_vectors = plan->cpu->kernels->panel_vectors};
    CV_TRY(cv_pack_weights(plan, weights, &layout, &self.weights));
    CV_TRY(cv_pack_vector(plan, extra, &self.extra));
    self.stage = (cv_cpu_stage){.pieces = dims[1],
                                .scratch_bytes = 10 * self.hidden * (int64_t)sizeof(float),
                                .compute = compute_sequence};
    return cv_add_stage(plan, &self.stage, sizeof self, "recurrent");
}

static cv_layout_rule layout_rule(const cv_node *node) {
    (void)node;
    return (cv_layout_rule){.inputs = {CV_ROWS}, .output = CV_ROWS};
}

const cv_layer_kind cv_recurrent_layer = {
    .op = &cv_recurrent_op, .layout_rule = layout_rule, .prepare = prepare};
