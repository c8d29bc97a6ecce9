/* Runs a large batch from the host a part at a time, so that its copies overlap its own kernels. */
#pragma once

#include "runtime/program.h"

/* How many rows a part of these inputs would have; 0 if they are not worth parting. */
int64_t cv_part_rows(const cv_program *program, const convolt_tensor *inputs);
/* `program` takes any number of rows. `*ran` stays false unless the call suits, and the graph
 * proves that its rows stay apart. */
cv_status cv_run_in_parts(const cv_program *program, const cv_call *call, bool *ran);
