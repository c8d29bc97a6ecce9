/* LSTM and GRU in the forms that PyTorch, TensorFlow and Paddle export: no peepholes or clipping,
 * and a GRU's reset gate applied after its product. Threads share out the sequences, or, if those
 * are few and the weights large, the cells of each step. */
#include "ops/recurrent.h"

#include <string.h>

#include "backends/cpu/layers/kind.h"
#include "backends/cpu/weights.h"

enum { ALL_HIDDEN, LAST_HIDDEN, LAST_CELL, OUTPUTS };
enum { SEQUENCES_TOGETHER = 48, FEW_SEQUENCES = 4, MIN_SHARED_WEIGHTS = 64 * 1024 };

/* Shared memory holds each sequence's state: its hidden values for even and for odd steps, and an
 * LSTM's memory. Each has a row of `pitch` floats. */
enum { MEMORY = 2, STATE_ROWS };

typedef struct {
    cv_cpu_stage stage;
    cv_recurrent_attrs attrs;
    int64_t steps, hidden, gates, pitch;
    cv_view inputs[CV_RECURRENT_INPUTS], outputs[OUTPUTS];
    cv_panels weights, extra;
    bool shares_steps; /* then each gate has panels of its own, and a round is one step */
    int64_t state_offset;
    cv_split split; /* of the sequences, by the panels of a gate */
} recurrent_stage;

static float *state_of(const recurrent_stage *self, const cv_frame *frame, int64_t sequence,
                       int64_t row) {
    return (float *)(frame->shared + self->state_offset) +
           (sequence * STATE_ROWS + row) * self->pitch;
}

static int64_t sequence_length(const recurrent_stage *self, const cv_frame *frame,
                               int64_t sequence) {
    const cv_view *lengths = &self->inputs[CV_RECURRENT_LENGTHS];
    if (!lengths->buffer)
        return self->steps;
    const int32_t *length = cv_view_address(lengths, frame, (cv_point){.column = sequence});
    return cv_max(0, cv_min(*length, self->steps));
}

static void read_state(const recurrent_stage *self, const cv_frame *frame, int input, int row) {
    if (!self->inputs[input].buffer)
        return;
    cv_block from = cv_view_block(&self->inputs[input], frame, (cv_point){0});
    frame->kernels->copy(&from, &(cv_area){state_of(self, frame, 0, row), STATE_ROWS * self->pitch,
                                           self->split.rows, self->hidden});
}

static int64_t state_bytes(const recurrent_stage *self) {
    return self->split.rows * STATE_ROWS * self->pitch * (int64_t)sizeof(float);
}

static void start_sequences(const cv_cpu_stage *stage, const cv_frame *frame, int64_t piece,
                            void *scratch) {
    (void)piece, (void)scratch;
    const recurrent_stage *self = (const recurrent_stage *)stage;
    memset(state_of(self, frame, 0, 0), 0, (size_t)state_bytes(self));
    read_state(self, frame, CV_RECURRENT_HIDDEN, 0);
    if (self->attrs.cell == CV_LSTM)
        read_state(self, frame, CV_RECURRENT_CELL, MEMORY);
}

/* The sequences' hidden values times one panel of the weights. */
static void multiply(const recurrent_stage *self, const cv_frame *frame, cv_range sequences,
                     int64_t step, cv_panel panel, float *gates) {
    frame->kernels->multiply(&(cv_product){
        .a = state_of(self, frame, sequences.first, step % 2),
        .a_pitch = STATE_ROWS * self->pitch,
        .run_offsets = cv_one_run,
        .run_count = 1,
        .run_length = self->hidden,
        .panel = cv_panels_data(&self->weights, frame) + panel.offset,
        .result = {gates + cv_first_column(&self->weights, panel), self->gates * self->pitch,
                   cv_range_size(sequences), cv_range_size(panel.columns)}});
}

/* A sequence that has ended gives zeros. Its last hidden values stay where they are. */
static void advance(const recurrent_stage *self, const cv_frame *frame, int64_t sequence,
                    int64_t step, cv_range cells, const float *gates) {
    int64_t length = sequence_length(self, frame, sequence);
    cv_point at = {self->attrs.reverse && step < length ? length - 1 - step : step, sequence,
                   cells.first};
    float *result = cv_view_address(&self->outputs[ALL_HIDDEN], frame, at);
    size_t bytes = (size_t)cv_range_size(cells) * sizeof(float);
    if (step >= length) {
        memset(result, 0, bytes);
        return;
    }
    const float *extra = cv_panels_data(&self->extra, frame);
    float *state = state_of(self, frame, sequence, 0) + cells.first;
    float *next = state + (step + 1) % 2 * self->pitch;
    const cv_view *projected = &self->inputs[CV_RECURRENT_PROJECTED];
    int64_t next_step = projected->matrices.strides[0] * (self->attrs.reverse ? -1 : 1);
    frame->kernels->advance(
        &(cv_cells){self->attrs.cell == CV_LSTM, cv_range_size(cells), self->hidden,
                    cv_view_address(projected, frame, at), gates + cells.first, next_step,
                    extra ? extra + cells.first : NULL, state + step % 2 * self->pitch, next,
                    state + MEMORY * self->pitch, result});
}

static void take_step(const recurrent_stage *self, const cv_frame *frame, cv_piece piece,
                      int64_t step, float *gates) {
    const cv_panels *weights = &self->weights;
    cv_range cells = {0, self->hidden}, panels = {0, weights->count};
    if (self->shares_steps) {
        panels = piece.parts;
        cells = (cv_range){cv_panel_at(weights, panels.first).columns.first,
                           cv_panel_at(weights, panels.end - 1).columns.end};
    }
    for (int64_t gate = 0; gate < (self->shares_steps ? self->gates : 1); gate++)
        for (int64_t i = panels.first; i < panels.end; i++)
            multiply(self, frame, piece.rows, step, cv_panel_at(weights, gate * weights->count + i),
                     gates);
    for (int64_t i = piece.rows.first; i < piece.rows.end; i++, gates += self->gates * self->pitch)
        advance(self, frame, i, step, cells, gates);
}

static void compute_piece(const cv_cpu_stage *stage, const cv_frame *frame, int64_t index,
                          void *scratch) {
    const recurrent_stage *self = (const recurrent_stage *)stage;
    cv_piece piece = cv_split_piece(&self->split, index);
    int64_t sets = cv_ceil_div(cv_range_size(piece.rows), SEQUENCES_TOGETHER);
    int64_t end = self->shares_steps ? frame->round + 1 : self->steps;
    for (int64_t set = 0; set < sets; set++)
        for (int64_t step = frame->round; step < end; step++)
            take_step(self, frame, (cv_piece){cv_range_share(piece.rows, sets, set), piece.parts},
                      step, scratch);
}

static void finish_sequences(const cv_cpu_stage *stage, const cv_frame *frame, int64_t piece,
                             void *scratch) {
    (void)piece, (void)scratch;
    const recurrent_stage *self = (const recurrent_stage *)stage;
    for (int64_t sequence = 0; sequence < self->split.rows; sequence++) {
        size_t bytes = (size_t)self->hidden * sizeof(float);
        cv_point at = {.row = sequence};
        memcpy(cv_view_address(&self->outputs[LAST_HIDDEN], frame, at),
               state_of(self, frame, sequence, sequence_length(self, frame, sequence) % 2), bytes);
        memcpy(cv_view_address(&self->outputs[LAST_CELL], frame, at),
               state_of(self, frame, sequence, MEMORY), bytes);
    }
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

static cv_status pack_weights(cv_cpu_plan *plan, const cv_value *weights, recurrent_stage *self) {
    int64_t groups = self->shares_steps ? self->gates : 1;
    cv_weight_layout layout = {.columns = weights->shape.dims[0] / groups,
                               .column_stride = weights->layout.strides[0],
                               .channels = self->hidden,
                               .channel_stride = weights->layout.strides[1],
                               .panel_vectors = plan->cpu->kernels->panel_vectors};
    cv_loops_add(&layout.groups, groups, layout.columns * layout.column_stride);
    return cv_pack_weights(plan, weights, &layout, &self->weights);
}

static cv_status add_stages(cv_cpu_plan *plan, recurrent_stage self, int64_t sequences) {
    int64_t parts = self.shares_steps ? self.weights.count : 1;
    double steps = self.shares_steps ? 1 : (double)self.steps;
    double vectors =
        steps * (double)(self.gates * self.pitch) / plan->cpu->kernels->lanes / (double)parts;
    double lines = vectors * (double)self.hidden;
    self.split = cv_split_work(plan->cpu,
                               (cv_work){sequences, parts, lines / 2 + 30 * vectors, 0, 2 * lines});
    self.state_offset = plan->current->shared_bytes;
    plan->current->shared_bytes += state_bytes(&self);

    int64_t gate_bytes = SEQUENCES_TOGETHER * self.gates * self.pitch * (int64_t)sizeof(float);
    cv_cpu_stage stages[] = {{.pieces = 1, .compute = start_sequences},
                             {.pieces = cv_split_count(&self.split),
                              .repeats = self.shares_steps ? self.steps - 1 : 0,
                              .scratch_bytes = gate_bytes,
                              .compute = compute_piece},
                             {.pieces = 1, .compute = finish_sequences}};
    for (int i = 0; i < CV_COUNT(stages); i++) {
        self.stage = stages[i];
        CV_TRY(cv_add_stage(plan, &self.stage, sizeof self, "recurrent"));
    }
    return CONVOLT_OK;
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

    self.gates = cv_cell_gates(self.attrs.cell);
    self.pitch = cv_round_up(self.hidden, CV_DATA_ALIGNMENT / sizeof(float));
    int threads = cv_thread_pool_size(plan->cpu->pool);
    self.shares_steps = threads > 1 && dims[1] < FEW_SEQUENCES * threads &&
                        cv_shape_count(&weights->shape) >= MIN_SHARED_WEIGHTS;
    CV_TRY(pack_weights(plan, weights, &self));
    CV_TRY(cv_pack_vector(plan, extra, &self.extra));
    return add_stages(plan, self, dims[1]);
}

static cv_layout_rule layout_rule(const cv_node *node) {
    (void)node;
    return (cv_layout_rule){.inputs = {CV_ROWS}, .output = CV_ROWS};
}

const cv_layer_kind cv_recurrent_layer = {
    .op = &cv_recurrent_op, .layout_rule = layout_rule, .prepare = prepare};
