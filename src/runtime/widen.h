/* A model exported at batch 1 has that 1 in its constants. */
#pragma once

#include "graph/graph.h"

/* Rewrites those constants to follow the first axis of the graph's first input. With one row the
 * graph does what it did. With more it is a guess, which cv_program_keeps_rows must confirm. */
cv_status cv_widen(cv_graph *graph);
