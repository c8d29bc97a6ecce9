/* An expression laid over a grid. */
#pragma once

#include "backends/cpu/grid.h"

typedef struct {
    /* The first steps of an epilogue, which a kernel may apply in registers. */
    const cv_view *bias, *residual;
    cv_activation activation;
    float low, high;

    cv_routine rest;
    const cv_view *operands;
} cv_formula;

/* Which steps the kernel can apply itself. */
typedef enum { CV_NO_FINISH, CV_FINISH, CV_FINISH_WITH_BIAS } cv_finishing;

/* Whether cv_formula_create will work, as far as can be told before there are layouts. */
bool cv_formula_compiles(const cv_expression *expression);
/* The same, once there are. */
bool cv_formula_fits(const cv_node *node, const cv_expression *expression, const cv_grid *grid);
cv_status cv_formula_create(cv_cpu_plan *plan, const cv_node *node, const cv_expression *expression,
                            const cv_grid *grid, cv_finishing finishing, cv_formula *formula);

/* The operand that the epilogue adds first and never reads again, or NULL. A kernel with a finish
 * reads it before it stores a result, if its floats are adjacent. */
const cv_value *cv_finished_residual(const cv_node *node);

/* In both, successive rows of the result lie `row_step` apart on the grid, from `at`. */
cv_finish cv_formula_finish(const cv_formula *formula, const cv_frame *frame, cv_point at,
                            int64_t row_step);
/* Applies what the finish leaves. A NULL `subject` means the result itself. */
void cv_formula_apply(const cv_formula *formula, const cv_frame *frame, cv_point at,
                      int64_t row_step, const cv_block *subject, const cv_area *result);
