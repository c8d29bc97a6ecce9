/* Elementwise expressions and copies, between any strides. */
#include "ops/elementwise.h"

#include "backends/cpu/layers/elementwise_stage.h"

typedef struct {
    cv_elementwise_stage base;
    cv_formula formula;
    const cv_expression *integers; /* if set, replaces the formula */
    cv_type lanes;
    const cv_view *inputs; /* for each of its steps that is one */
    int64_t odd_offset; /* if set, the stage interleaves its operand with what lies this far on */
} elementwise_stage;

static void compute_integers(const elementwise_stage *self, const cv_frame *frame, cv_point at,
                             const cv_area *result, void *scratch) {
    cv_block inputs[CV_MAX_STEPS];
    for (int i = 0; i < self->integers->count; i++)
        if (self->inputs[i].buffer)
            inputs[i] = cv_view_block(&self->inputs[i], frame, at);
    frame->kernels->evaluate_integers(
        self->integers, self->lanes, inputs,
        &(cv_integer_area){result->data, result->pitch, result->rows, result->columns}, scratch);
}

static void compute_expression(const cv_elementwise_stage *stage, const cv_frame *frame,
                               cv_point at, const cv_area *result, void *scratch) {
    const elementwise_stage *self = (const elementwise_stage *)stage;
    if (self->odd_offset) {
        const cv_view *source = self->integers ? self->inputs : self->formula.operands;
        cv_block even = cv_view_block(source, frame, at), odd = even;
        odd.data = (const char *)even.data + self->odd_offset * (int64_t)cv_type_size(even.storage);
        frame->kernels->interleave(
            &even, &odd,
            &(cv_area){result->data, result->pitch, result->rows, 2 * result->columns});
    } else if (self->integers && self->integers->count == 1 && self->inputs->buffer &&
               cv_type_size(self->integers->steps[0].type) == 1) {
        cv_block source = cv_view_block(self->inputs, frame, at);
        frame->kernels->map_bytes(
            NULL, &source,
            &(cv_integer_area){result->data, result->pitch, result->rows, result->columns});
    } else if (self->integers) {
        compute_integers(self, frame, at, result, scratch);
    } else {
        cv_formula_apply(&self->formula, frame, at, 1, NULL, result);
    }
}

/* A shuffle of two groups of channels is a copy whose matrices have two columns. If it is one,
 * narrows the grid to the even outputs, and returns how far on the odd ones' source lies. */
static int64_t narrow_to_even_outputs(const cv_node *node, cv_grid *grid) {
    cv_view from, to;
    if (node->epilogue.count != 1 || node->input_count != 1 || cv_grid_size(grid).column != 2)
        return 0;
    cv_view_bind(grid, node->inputs[0], &from);
    cv_view_bind(grid, node->outputs[0], &to);
    cv_type type = to.buffer->storage;
    if ((type != CV_FLOAT32 && type != CV_UINT8) || from.buffer->storage != type ||
        from.row_stride != 1 || to.row_stride != 2 || from.column_stride == 0)
        return 0;
    for (int i = grid->first_column; i < grid->shape.rank; i++)
        grid->shape.dims[grid->order[i]] = 1;
    grid->first_column = grid->first_row;
    grid->first_row = cv_node_run_start(node, grid, grid->first_column);
    return from.column_stride;
}

static bool truncates(const cv_step *step) {
    return step->function == CV_FN_CAST && step->type != CV_BOOL;
}

/* Float32 inputs may be among them, if they are only cast to integers. */
static bool computes_in_integers(const cv_expression *expression) {
    const cv_step *steps = expression->steps;
    for (int i = 0; i < expression->count; i++) {
        const cv_step *step = &steps[i];
        if (cv_type_is_float(step->type) &&
            (step->function != CV_FN_INPUT || step->type != CV_FLOAT32))
            return false;
        for (int j = 0; j < cv_function_arity(step->function) && !truncates(step); j++)
            if (cv_type_is_float(steps[step->args[j]].type))
                return false;
    }
    return !cv_type_is_float(steps[expression->count - 1].type);
}

static cv_type widened(cv_type lanes, cv_type held) {
    if (lanes == CV_INT64 || held == CV_INT64 || held == CV_UINT32)
        return CV_INT64;
    return held == CV_UINT8 || held == CV_BOOL ? lanes : CV_INT32;
}

/* An input that is only truncated need not fit. */
static cv_type narrowest_lanes(const cv_expression *expression) {
    const cv_step *steps = expression->steps;
    cv_type lanes = widened(CV_UINT8, steps[expression->count - 1].type);
    for (const cv_step *step = steps; step < steps + expression->count; step++) {
        if (step->function != CV_FN_INPUT)
            lanes = widened(lanes, step->type);
        for (int j = 0; j < cv_function_arity(step->function) && !truncates(step); j++)
            lanes = widened(lanes, steps[step->args[j]].type);
    }
    return lanes;
}

/* No lanes hold these types, so they can only be read, as floats. */
static bool is_rare(cv_type type) {
    return type == CV_UINT64 || type == CV_BFLOAT16 || type == CV_FLOAT8 || cv_type_bits(type) == 4;
}

static bool has_kernel(const cv_node *node) {
    const cv_expression *expression = &node->epilogue;
    cv_type result = expression->steps[expression->count - 1].type;
    for (int i = 0; i < expression->count; i++)
        if (is_rare(expression->steps[i].type) && (is_rare(result) || !cv_type_is_float(result)))
            return false;
    return computes_in_integers(&node->epilogue) || cv_formula_compiles(&node->epilogue);
}

static cv_status bind_integers(cv_cpu_plan *plan, const cv_node *node, const cv_grid *grid,
                               elementwise_stage *self) {
    const cv_expression *expression = self->integers = &node->epilogue;
    cv_view *inputs = cv_region_alloc(&plan->region, (size_t)expression->count, sizeof *inputs);
    CV_TRY_ALLOC(self->inputs = inputs);
    self->lanes = narrowest_lanes(expression);
    for (int i = 0; i < expression->count; i++)
        if (expression->steps[i].function == CV_FN_INPUT)
            cv_view_bind(grid, node->inputs[expression->steps[i].input], &inputs[i]);
    return CONVOLT_OK;
}

static cv_status prepare(cv_cpu_plan *plan, const cv_node *node) {
    if (!has_kernel(node))
        return CONVOLT_OK;
    cv_grid grid = cv_elementwise_grid(node);
    elementwise_stage self = {.base.compute = compute_expression,
                              .odd_offset = narrow_to_even_outputs(node, &grid)};
    CV_TRY(
        computes_in_integers(&node->epilogue)
            ? bind_integers(plan, node, &grid, &self)
            : cv_formula_create(plan, node, &node->epilogue, &grid, CV_NO_FINISH, &self.formula));
    cv_share_elementwise(plan->cpu, node, &grid,
                         self.integers ? self.integers->count : self.formula.rest.count,
                         &self.base);
    const cv_view *source = self.integers ? self.inputs : self.formula.operands;
    if (node->epilogue.count == 1 && node->epilogue.steps->function == CV_FN_INPUT &&
        !self.odd_offset && source->column_stride == 1 &&
        source->buffer->storage == self.base.output.buffer->storage)
        self.base.copied = source;
    self.formula.rest.storage = self.base.output.buffer->storage;
    if (self.integers)
        self.base.stage.scratch_bytes = sizeof(char[CV_MAX_STEPS][CV_INTEGER_PIECE_BYTES]);
    return cv_add_stage(plan, &self.base.stage, sizeof self,
                        self.odd_offset ? "interleave"
                        : self.integers ? "integers"
                                        : "elementwise");
}

const cv_layer_kind cv_elementwise_layer = {.op = &cv_elementwise_op,
                                            .layout_rule = cv_any_layout_rule,
                                            .accepts_fusion = has_kernel,
                                            .prepare = prepare,
                                            .checks_types = true};
