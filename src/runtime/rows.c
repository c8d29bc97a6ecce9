/* Proves that a batch gives each row what a run of that row alone would give.
 *
 * The graph is traced for one row and for the batch. Each value of the batch is SHARED (the same on
 * both sides, and free of the batched inputs), MIXED, or has rows with some pitch: its element e,
 * in row-major order, then belongs to row e / pitch % rows. A reshape keeps the pitch, so rows may
 * merge with heads or windows, and part from them again. */
#include "runtime/rows.h"

#include <string.h>

#include "base/numbers.h"
#include "ops/axes.h"
#include "ops/bounds.h"
#include "ops/gather.h"
#include "ops/generate.h"
#include "ops/rearrange.h"
#include "passes/rewrites.h"
#include "runtime/array.h"
#include "runtime/session_run.h"
#include "runtime/trace.h"

enum { SINGLE, BATCH };
enum { MIXED = -1, SHARED = 0 };

typedef struct {
    cv_trace trace; /* first, for its visitor to cast */
    int64_t rows;
    int64_t growth; /* from SINGLE to BATCH: `rows`, or 1 if the model takes no other number */
} prover;

/* A traced value is never laid out, so its offset is free to hold this. */
#define PITCH(value) ((value)->layout.offset)

static int64_t stride_of(const cv_value *value, int axis) {
    return cv_shape_span(&value->shape, axis + 1, value->shape.rank);
}

static int axis_of_rows(const prover *proof, const cv_value *value) {
    for (int axis = 0; axis < value->shape.rank && cv_shape_count(&value->shape) > 0; axis++)
        if (PITCH(value) % stride_of(value, axis) == 0 &&
            stride_of(value, axis - 1) % cv_size_product(PITCH(value), proof->rows) == 0)
            return axis;
    return CV_MIXED_AXIS;
}

static bool has_equal_rows(const cv_tensor *tensor, int64_t pitch, int64_t rows) {
    size_t row = (size_t)pitch * cv_type_size(tensor->type), all = row * (size_t)rows;
    const char *bytes = tensor->data;
    for (size_t at = 0; at < cv_tensor_bytes(tensor); at += all)
        if (memcmp(bytes + at, bytes + at + row, all - row) != 0)
            return false;
    return true;
}

/* Whether each row meets the same elements of a shared input, along output axis `to`. */
static bool is_same_for_all(const prover *proof, const cv_node *node, cv_axis_path path, int to,
                            int64_t block) {
    const cv_value *input = node->inputs[path.input];
    for (path.axis = 0; path.axis < input->shape.rank; path.axis++) {
        int64_t size = input->shape.dims[path.axis];
        if (size == 1 || node->op->carries_axis(node, path) != to)
            continue;
        if (!input->constant || size != node->outputs[path.output]->shape.dims[to] ||
            !has_equal_rows(input->constant, block * stride_of(input, path.axis), proof->rows))
            return false;
    }
    return true;
}

static int64_t pitch_after(const prover *proof, const cv_node *node, int output) {
    const cv_value *result = node->outputs[output];
    int to = CV_MIXED_AXIS;
    int64_t block = 0; /* a row's run of positions along `to` */
    if (node->op->only_reshapes)
        return PITCH(node->inputs[0]);
    for (int i = 0; i < node->input_count; i++) {
        const cv_value *input = node->inputs[i];
        if (!input || PITCH(input) == SHARED)
            continue;
        int from = PITCH(input) == MIXED ? CV_MIXED_AXIS : axis_of_rows(proof, input);
        if (from == CV_MIXED_AXIS || !node->op->carries_axis)
            return MIXED;
        int axis = node->op->carries_axis(node, (cv_axis_path){i, from, output});
        int64_t run = PITCH(input) / stride_of(input, from);
        if (axis == CV_MIXED_AXIS || result->shape.dims[axis] != input->shape.dims[from] ||
            (block && (axis != to || run != block)))
            return MIXED;
        to = axis;
        block = run;
    }
    if (!block)
        return SHARED;
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && PITCH(node->inputs[i]) == SHARED &&
            !is_same_for_all(proof, node, (cv_axis_path){.input = i, .output = output}, to, block))
            return MIXED;
    return cv_shape_count(&result->shape) > 0 ? block * stride_of(result, to) : MIXED;
}

static bool grows_along(const prover *proof, const cv_value *single, const cv_value *batch,
                        int axis) {
    cv_shape grown = single->shape;
    grown.dims[axis] = cv_size_product(grown.dims[axis], proof->growth);
    return cv_shape_equal(&grown, &batch->shape);
}

static bool are_equal_constants(const cv_tensor *a, const cv_tensor *b) {
    return a && b && cv_shape_equal(&a->shape, &b->shape) &&
           (a->data == b->data || memcmp(a->data, b->data, cv_tensor_bytes(a)) == 0);
}

/* The pitch of rows that lie one after another along the axis that grew. */
static int64_t pitch_of_growth(const prover *proof, const cv_value *single, const cv_value *batch) {
    for (int axis = 0; axis < batch->shape.rank; axis++)
        if (grows_along(proof, single, batch, axis) && cv_shape_count(&batch->shape) > 0)
            return stride_of(single, axis - 1);
    return MIXED;
}

/* Holds what the primitives say of a node's result against the run of one row. */
static int64_t settle(const prover *proof, const cv_op *op, const cv_value *single,
                      const cv_value *batch) {
    if (PITCH(batch) == MIXED)
        return MIXED;
    if (PITCH(batch) != SHARED) {
        int axis = axis_of_rows(proof, batch);
        bool fits = axis != CV_MIXED_AXIS && grows_along(proof, single, batch, axis);
        return fits ? PITCH(batch) : MIXED;
    }
    /* A shared value that is repeated for each row, as a class token is, has rows from then on. */
    bool repeats = op == &cv_expand_op || op == &cv_tile_op || op == &cv_fill_op;
    if (!cv_shape_equal(&single->shape, &batch->shape))
        return repeats ? pitch_of_growth(proof, single, batch) : MIXED;
    return batch->constant && single->constant ? MIXED : SHARED;
}

/* The pitch of integer constants in which row r is the single row plus r * step. */
static int64_t pitch_of_steps(const prover *proof, const cv_value *single, const cv_value *batch,
                              int64_t step) {
    if (!single->constant || !batch->constant || proof->growth == 1)
        return MIXED;
    int64_t pitch = pitch_of_growth(proof, single, batch);
    for (int64_t i = 0; pitch != MIXED && i < cv_shape_count(&batch->shape); i++) {
        int64_t own = i / (pitch * proof->rows) * pitch + i % pitch, row = i / pitch % proof->rows;
        if ((uint64_t)cv_tensor_integer(batch->constant, i) - (uint64_t)(row * step) !=
            (uint64_t)cv_tensor_integer(single->constant, own))
            return MIXED;
    }
    return pitch;
}

/* The same for such constants, or for their sum with a value that has rows. */
static int64_t pitch_of_indices(const prover *proof, const cv_value *indices,
                                const cv_value *single, const cv_value *batch, int64_t step) {
    if (cv_function_of(indices) != CV_FN_ADD || !single->producer || !batch->producer)
        return pitch_of_steps(proof, single, batch, step);
    int side = batch->producer->inputs[1]->constant != NULL;
    cv_value offsets = *batch->producer->inputs[side], *terms[2];
    PITCH(&offsets) = pitch_of_steps(proof, single->producer->inputs[side], &offsets, step);
    terms[side] = &offsets;
    terms[!side] = batch->producer->inputs[!side];
    cv_node sum = *batch->producer;
    sum.inputs = terms;
    return pitch_after(proof, &sum, 0);
}

/* PyTorch exports `x[arange(rows), picks]` as a gather from all rows, laid end to end. They stay
 * apart if each row's indices lie within its own run. */
static int64_t pitch_of_picks(const prover *proof, const cv_node *node, cv_traced inputs) {
    const cv_value *data = inputs.sides[BATCH][0], *alone = inputs.sides[SINGLE][0];
    int axis;
    if (node->op != &cv_take_op || PITCH(data) <= SHARED ||
        cv_resolve_axis(((const cv_take_attrs *)node->attrs)->axis, data->shape.rank, &axis) ||
        axis != axis_of_rows(proof, data) || PITCH(data) != stride_of(alone, axis - 1))
        return MIXED;
    int64_t run = alone->shape.dims[axis];
    cv_bounds bounds = cv_integer_bounds(inputs.sides[SINGLE][1]);
    if (!(bounds.least >= 0 && bounds.most < (double)run))
        return MIXED;
    int64_t pitch = pitch_of_indices(proof, node->inputs[1], inputs.sides[SINGLE][1],
                                     inputs.sides[BATCH][1], run);
    return pitch > SHARED ? pitch * stride_of(data, axis) : MIXED;
}

/* Lowering may fold an operand into attributes, where the primitives would not show it. */
static bool takes_mixed(const cv_node *node, cv_value *const *inputs) {
    unsigned unread = node->op->sizing_inputs | node->op->shape_only_inputs;
    for (int i = 0; i < node->input_count; i++)
        if (inputs[i] && PITCH(inputs[i]) == MIXED && !cv_has_input_bit(unread, i))
            return true;
    return false;
}

static void visit(cv_trace *trace, const cv_node *node, cv_traced inputs, cv_traced outputs,
                  const cv_node *built) {
    const prover *proof = (const prover *)trace;
    for (; built; built = built->next)
        for (int i = 0; i < built->output_count; i++)
            PITCH(built->outputs[i]) = pitch_after(proof, built, i);
    bool mixed = takes_mixed(node, inputs.sides[BATCH]);
    for (int i = 0; i < node->output_count; i++) {
        const cv_value *single = outputs.sides[SINGLE][i], *batch = outputs.sides[BATCH][i];
        int64_t pitch = are_equal_constants(single->constant, batch->constant) ? SHARED
                        : mixed ? pitch_of_picks(proof, node, inputs)
                                : settle(proof, node->op, single, batch);
        if (pitch == PITCH(batch))
            continue;
        /* A new value, since the result may be the node's input itself. Rows are never folded. */
        cv_value *settled = cv_build_twin(&trace->builders[BATCH], batch, pitch <= SHARED);
        PITCH(settled) = pitch;
        outputs.sides[BATCH][i] = settled;
    }
}

static bool is_batched(const bool *batched, size_t input) {
    return !batched || batched[input];
}

/* False unless the batched inputs agree on two rows or more. */
static bool count_rows(prover *proof, const convolt_model_info *info, const convolt_tensor *inputs,
                       const bool *batched) {
    bool is_fixed = false;
    for (size_t i = 0; i < info->input_count; i++) {
        if (!is_batched(batched, i))
            continue;
        if (inputs[i].rank == 0 || cv_array_bytes(&inputs[i]) == 0 ||
            (proof->rows && proof->rows != inputs[i].dims[0]))
            return false;
        proof->rows = inputs[i].dims[0];
        is_fixed |= info->inputs[i].rank > 0 && info->inputs[i].dims[0] >= 0;
    }
    proof->growth = is_fixed ? 1 : proof->rows;
    return proof->rows > 1;
}

static cv_status prove(prover *proof, const cv_program *program, const convolt_tensor *inputs,
                       const bool *batched, bool *apart) {
    cv_trace *trace = &proof->trace;
    CV_TRY(cv_trace_start(trace, program));
    for (int i = 0; i < program->graph->input_count; i++) {
        cv_value *single = trace->inputs.sides[SINGLE][i], *batch = trace->inputs.sides[BATCH][i];
        cv_tensor given = cv_array_view(&inputs[i]);
        single->type = batch->type = given.type;
        single->shape = batch->shape = given.shape;
        if (is_batched(batched, (size_t)i)) {
            single->shape.dims[0] /= proof->growth;
            PITCH(batch) = stride_of(batch, 0);
        }
    }
    CV_TRY(cv_trace_run(trace, program));
    *apart = true;
    for (int i = 0; i < program->graph->output_count; i++) {
        const cv_value *output = trace->outputs.sides[BATCH][i];
        *apart &= output && PITCH(output) > SHARED && output->shape.dims[0] == proof->rows &&
                  PITCH(output) == stride_of(output, 0);
    }
    return CONVOLT_OK;
}

/* A program keeps its latest verdicts, each in the lowest bit of a hash of the question. */
static cv_status recall_or_prove(prover *proof, const cv_program *program,
                                 const convolt_tensor *inputs, const bool *batched, bool *apart) {
    uint64_t question = cv_hash(CV_HASH_SEED, &proof->growth, sizeof proof->growth);
    for (int i = 0; i < program->graph->input_count; i++)
        question = cv_hash(question + is_batched(batched, (size_t)i), inputs[i].dims,
                           (size_t)inputs[i].rank * sizeof(int64_t));
    _Atomic uint64_t *kept = &((cv_program *)program)->proofs[question % CV_PROOFS_KEPT];
    uint64_t verdict = *kept;
    if (verdict >> 1 == question >> 1) {
        *apart = verdict & 1;
        return CONVOLT_OK;
    }
    cv_status status = prove(proof, program, inputs, batched, apart);
    cv_trace_free(&proof->trace);
    if (status == CONVOLT_OK)
        *kept = question >> 1 << 1 | *apart;
    return status;
}

cv_status cv_program_keeps_rows(const cv_program *program, const convolt_tensor *inputs,
                                bool *apart) {
    prover proof = {.trace.visit = visit, .rows = inputs->dims[0], .growth = inputs->dims[0]};
    return recall_or_prove(&proof, program, inputs, NULL, apart);
}

convolt_status convolt_session_keeps_rows(const convolt_session *session,
                                          const convolt_tensor *inputs, size_t input_count,
                                          const bool *batched, bool *apart) {
    if (!apart)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "the place for the answer is NULL");
    *apart = false;
    CV_TRY(cv_session_check_shapes(session, inputs, input_count));
    prover proof = {.trace.visit = visit};
    if (!count_rows(&proof, convolt_session_model(session), inputs, batched))
        return CONVOLT_OK;
    if (!cv_session_is_widened_for(session, inputs))
        return recall_or_prove(&proof, session->program, inputs, batched, apart);
    return batched ? CONVOLT_OK : cv_program_keeps_rows(session->widened, inputs, apart);
}
