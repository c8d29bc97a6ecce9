/* Specialises a program's graph for two sets of input shapes in step, to see what changes with
 * them. Nothing is planned. It follows each If that the shapes decide, and what comes after any
 * other data-dependent node stays unknown. */
#pragma once

#include "graph/builder.h"
#include "runtime/program.h"

#define CV_TRACE_SIDES 2

/* Values for each side, or NULL on both where they are unknown. */
typedef struct {
    cv_value **sides[CV_TRACE_SIDES];
} cv_traced;

typedef struct cv_trace {
    cv_builder builders[CV_TRACE_SIDES];
    cv_traced inputs, outputs; /* of the program */
    /* Optional. Sees each known node, and may replace its outputs. `built` is the first of the
     * primitives that the node became on the last side, or NULL. */
    void (*visit)(struct cv_trace *trace, const cv_node *node, cv_traced inputs, cv_traced outputs,
                  const cv_node *built);
} cv_trace;

/* Makes the inputs, whose types and shapes the caller then sets. `trace` starts as zeros, but for
 * `visit`. Free it after a failure too. */
cv_status cv_trace_start(cv_trace *trace, const cv_program *program);
/* Sets the outputs. They are all unknown if the graph does not suit the shapes. */
cv_status cv_trace_run(cv_trace *trace, const cv_program *program);
void cv_trace_free(cv_trace *trace);
