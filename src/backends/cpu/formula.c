#include "backends/cpu/formula.h"

#include <math.h>

#include "backends/cpu/compile.h"

enum { MIN_CONSTANT_ROW = 32 };

bool cv_formula_compiles(const cv_expression *expression) {
    cv_compiled compiled;
    return cv_compile(expression, -1, 0, &compiled);
}

bool cv_formula_fits(const cv_node *node, const cv_expression *expression, const cv_grid *grid) {
    for (int i = 0; i < expression->count; i++) {
        const cv_step *step = &expression->steps[i];
        cv_view view;
        if (step->function == CV_FN_INPUT && !cv_view_bind(grid, node->inputs[step->input], &view))
            return false;
    }
    return cv_formula_compiles(expression);
}

/* The step that holds the only use of step `index`, or NULL. */
static const cv_step *only_user(const cv_expression *expression, int index) {
    const cv_step *user = NULL;
    int uses = 0;
    for (int i = index + 1; i < expression->count; i++) {
        const cv_step *step = &expression->steps[i];
        for (int j = 0; j < cv_function_arity(step->function); j++) {
            uses += step->args[j] == index;
            user = step->args[j] == index ? step : user;
        }
    }
    return uses == 1 ? user : NULL;
}

/* If the only use of `*step` adds adjacent floats to it, moves past that sum and returns them. */
static const cv_view *take_addend(const cv_expression *expression, const cv_view *inputs,
                                  bool same_for_each_row, int *step) {
    const cv_step *sum = only_user(expression, *step);
    if (!sum || sum->function != CV_FN_ADD)
        return NULL;
    const cv_step *other = &expression->steps[sum->args[sum->args[0] == *step]];
    const cv_view *view = other->function == CV_FN_INPUT ? &inputs[other->input] : NULL;
    if (!view || !cv_view_is_adjacent_floats(view) || (same_for_each_row && view->row_stride))
        return NULL;
    *step = (int)(sum - expression->steps);
    return view;
}

static void take_activation(const cv_expression *expression, cv_formula *formula, int *step) {
    const cv_step *user = only_user(expression, *step);
    cv_function function = user ? user->function : CV_FN_INPUT;
    if (function != CV_FN_RELU && function != CV_FN_CLAMP && function != CV_FN_HARD_SWISH)
        return;
    formula->activation = function == CV_FN_HARD_SWISH ? CV_HARD_SWISH : CV_CLAMP;
    formula->low = function == CV_FN_RELU ? 0 : (float)user->alpha;
    formula->high = function == CV_FN_RELU ? INFINITY : (float)user->beta;
    *step = (int)(user - expression->steps);
}

/* Returns the last step that the finish covers. Fusion makes step 0 the only subject. */
static int take_finish(const cv_expression *expression, const cv_view *inputs,
                       cv_finishing finishing, cv_formula *formula) {
    int step = 0;
    if (finishing == CV_FINISH_WITH_BIAS)
        formula->bias = take_addend(expression, inputs, true, &step);
    formula->residual = take_addend(expression, inputs, false, &step);
    take_activation(expression, formula, &step);
    return step;
}

/* Narrow rows are quicker with such an operand spread out beside them. */
static bool is_row_constant(const cv_view *view, const cv_grid *grid) {
    return view->buffer->storage == CV_FLOAT32 && view->column_stride == 0 &&
           (view->row_stride == 0 || cv_grid_size(grid).column >= MIN_CONSTANT_ROW);
}

const cv_value *cv_finished_residual(const cv_node *node) {
    const cv_expression *epilogue = &node->epilogue;
    const cv_step *sum = epilogue->count ? only_user(epilogue, 0) : NULL;
    if (!sum || sum->function != CV_FN_ADD)
        return NULL;
    int other = sum->args[sum->args[0] == 0];
    const cv_step *operand = &epilogue->steps[other];
    if (operand->function != CV_FN_INPUT || !only_user(epilogue, other))
        return NULL;
    for (const cv_step *step = epilogue->steps; step < epilogue->steps + epilogue->count; step++)
        if (step != operand && step->function == CV_FN_INPUT && step->input == operand->input)
            return NULL;
    return node->inputs[operand->input];
}

static cv_status keep_program(cv_region *region, const cv_compiled *compiled, const cv_view *inputs,
                              const cv_grid *grid, cv_formula *formula) {
    cv_view *operands = cv_region_alloc(region, (size_t)compiled->operand_count, sizeof *operands);
    formula->rest = (cv_routine){compiled->count,
                                 compiled->operand_count,
                                 compiled->constant_count,
                                 cv_region_copy(region, compiled->instructions,
                                                (size_t)compiled->count * sizeof(cv_instruction)),
                                 cv_region_copy(region, compiled->constants,
                                                (size_t)compiled->constant_count * sizeof(float)),
                                 .storage = CV_FLOAT32};
    CV_TRY_ALLOC(operands && formula->rest.instructions && formula->rest.constants);
    for (int i = 0; i < compiled->operand_count; i++) {
        operands[i] = inputs[compiled->operands[i]];
        formula->rest.row_constants |= is_row_constant(&operands[i], grid) ? 1U << i : 0;
    }
    formula->operands = operands;
    return CONVOLT_OK;
}

cv_status cv_formula_create(cv_cpu_plan *plan, const cv_node *node, const cv_expression *expression,
                            const cv_grid *grid, cv_finishing finishing, cv_formula *formula) {
    *formula = (cv_formula){0};
    if (expression->count == 0)
        return CONVOLT_OK;
    cv_view *inputs = cv_region_alloc(&plan->region, (size_t)node->input_count, sizeof *inputs);
    CV_TRY_ALLOC(inputs);
    unsigned readable = 0;
    for (int i = 0; i < expression->count; i++) {
        int input = expression->steps[i].input;
        if (expression->steps[i].function != CV_FN_INPUT)
            continue;
        cv_view_bind(grid, node->inputs[input], &inputs[input]);
        bool in_place =
            cv_view_is_adjacent_floats(&inputs[input]) || is_row_constant(&inputs[input], grid);
        readable |= input < 32 && in_place ? 1U << input : 0;
    }
    int subject = finishing ? take_finish(expression, inputs, finishing, formula) : -1;
    cv_compiled compiled;
    if (!cv_compile(expression, subject, readable, &compiled))
        return cv_fail(CONVOLT_UNSUPPORTED, "an elementwise expression is too large");
    return keep_program(&plan->region, &compiled, inputs, grid, formula);
}

cv_finish cv_formula_finish(const cv_formula *formula, const cv_frame *frame, cv_point at,
                            int64_t row_step) {
    cv_finish finish = {
        .activation = formula->activation, .low = formula->low, .high = formula->high};
    if (formula->bias)
        finish.bias = cv_view_address(formula->bias, frame, at);
    if (formula->residual) {
        finish.residual = cv_view_address(formula->residual, frame, at);
        finish.residual_pitch = formula->residual->row_stride * row_step;
    }
    return finish;
}

void cv_formula_apply(const cv_formula *formula, const cv_frame *frame, cv_point at,
                      int64_t row_step, const cv_block *subject, const cv_area *result) {
    if (formula->rest.count == 0)
        return;
    cv_block places[CV_FIRST_CONSTANT];
    places[0] =
        subject ? *subject : (cv_block){result->data, result->pitch, 1, formula->rest.storage};
    for (int i = 0; i < formula->rest.operand_count; i++) {
        places[CV_FIRST_OPERAND + i] = cv_view_block(&formula->operands[i], frame, at);
        places[CV_FIRST_OPERAND + i].row_stride *= row_step;
    }
    frame->kernels->evaluate(&formula->rest, places, result);
}
