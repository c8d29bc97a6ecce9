/* One function of broadcast inputs. Shape inference spells it as the node's epilogue, with INPUT
 * steps and no SUBJECT; from then on the epilogue alone says what the node computes. */
#pragma once

#include "graph/builder.h"

typedef struct {
    cv_function function;
    cv_type cast_to;
    double alpha, beta;
} cv_elementwise_attrs;

extern const cv_op cv_elementwise_op;

cv_value *cv_build_unary(cv_builder *builder, cv_function function, cv_value *x);
cv_value *cv_build_binary(cv_builder *builder, cv_function function, cv_value *a, cv_value *b);
cv_value *cv_build_cast(cv_builder *builder, cv_value *x, cv_type type);

/* The plain implementation. `subject` may be NULL, or `result` itself. */
void cv_expression_evaluate(const cv_expression *expression, const cv_tensor *subject,
                            const cv_tensor *const *inputs, cv_tensor *result);
