/* Compiles an expression for the `evaluate` kernel. */
#pragma once

#include "backends/cpu/cpu.h"

typedef struct {
    int count, operand_count, constant_count;
    cv_instruction instructions[2 * CV_MAX_STEPS]; /* a step takes two at most */
    int operands[CV_MAX_OPERANDS];                 /* among the node's inputs */
    float constants[CV_MAX_CONSTANTS];
} cv_compiled;

/* Step `subject` is taken as already computed; -1 if there is none. `readable_inputs` has a bit for
 * each input of the node that can be read where it lies. False if the expression computes in
 * integers or doubles, or is too large. If the subject is the result there are no instructions. */
bool cv_compile(const cv_expression *expression, int subject, unsigned readable_inputs,
                cv_compiled *compiled);
