/* Runs a planned node in host memory, on its operator's plain implementation. */
#pragma once

#include "runtime/backend.h"

/* The start of a buffer during `run`. NULL for one that stays on the chip. */
void *cv_buffer_address(const cv_buffer *buffer, const cv_run *run, void *arena);

/* Applies the prologue and epilogue too. Values may have any layout and storage. */
cv_status cv_run_plain(const cv_node *node, const cv_run *run, void *arena);
