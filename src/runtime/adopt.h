/* Lets the reference follow a device through the places where a rounding error changes a result by
 * far more than its own size: quantisation, ranking, thresholds and casts to integers.
 *
 * The device's graph gives what it had at each such place as an extra output. The reference's graph
 * takes these as extra inputs, and goes on from each that is within the tolerance of its own. */
#pragma once

#include "graph/graph.h"

/* The L2 norm of the difference over that of `expected`; infinite if shapes, infinities or NaNs
 * differ. */
double cv_relative_error(const cv_tensor *actual, const cv_tensor *expected);

/* Both take a tidy copy of one graph as read, and add to the end of its outputs or inputs. */
cv_status cv_expose_choices(cv_graph *graph);
cv_status cv_adopt_choices(cv_graph *graph, double tolerance);
