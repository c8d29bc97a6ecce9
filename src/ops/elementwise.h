/* One function of broadcast inputs. Shape inference spells it as the node's epilogue, with INPUT
 * steps and no SUBJECT; from then on the epilogue alone says what the node computes. */
#pragma once

#include "graph/builder.h"

typedef struct {
    cv_function function;
    cv_type cast_to;
    double alpha, beta;
    cv_step steps[4]; /* where shape inference puts the epilogue */
} cv_elementwise_attrs;

extern const cv_op cv_elementwise_op;

/* What a function of one or two integers gives. Unsigned, so that overflow wraps. */
uint64_t cv_integer_function(cv_function function, int64_t x, int64_t y);

cv_value *cv_build_unary(cv_builder *builder, cv_function function, cv_value *x);
cv_value *cv_build_with_parameters(cv_builder *builder, cv_function function, cv_value *x,
                                   double alpha, double beta);
cv_value *cv_build_binary(cv_builder *builder, cv_function function, cv_value *a, cv_value *b);
cv_value *cv_build_cast(cv_builder *builder, cv_value *x, cv_type type);
cv_value *cv_build_where(cv_builder *builder, cv_value *condition, cv_value *a, cv_value *b);

/* For a specialising builder. */
cv_value *cv_build_with_scalar(cv_builder *builder, cv_function function, cv_value *a, double b);
/* `x` in a float type fit for intermediate results: float32 for float16, float64 for integers. */
cv_value *cv_build_widened(cv_builder *builder, cv_value *x);
/* Whole floats as an integer type, held within its range. */
cv_value *cv_build_saturated(cv_builder *builder, cv_value *x, cv_type type);

/* The plain implementation. `subject` may be NULL, or `result` itself. */
void cv_expression_evaluate(const cv_expression *expression, const cv_tensor *subject,
                            const cv_tensor *const *inputs, cv_tensor *result);
