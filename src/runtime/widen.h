/* A model exported at a fixed batch has that size in its constants. */
#pragma once

#include "runtime/program.h"

/* A copy of `usual` in which those constants follow the first axis of the first input. With `rows`,
 * the size of the export, it does what it did. With any other number it is a guess, which
 * cv_program_keeps_rows must confirm. `rows` is 0 if the batch is open already.
 * The caller frees the result, also after a failure. */
cv_status cv_widen(const cv_program *usual, int64_t rows, bool fixed_shapes, cv_program **result);
