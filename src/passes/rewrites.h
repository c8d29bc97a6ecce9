/* The parts of cv_simplify and cv_recognise. Each takes a tidy graph and leaves one. */
#pragma once

#include "graph/builder.h"

/* Whether the model fixes every size of this input. */
bool cv_port_is_fixed(const convolt_port *port);

/* Computes what depends only on constants and on fixed shapes, and inlines each If that they
 * decide. `ports` may be NULL. */
cv_status cv_fold_constants(cv_graph *graph, const convolt_port *ports);
