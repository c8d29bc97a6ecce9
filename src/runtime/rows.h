/* The proof behind convolt_session_keeps_rows. */
#pragma once

#include "runtime/program.h"

/* For a program that takes any number of rows, along the first axis of every input. */
cv_status cv_program_keeps_rows(const cv_program *program, const convolt_tensor *inputs,
                                bool *apart);
