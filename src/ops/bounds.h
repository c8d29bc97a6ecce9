/* What the graph alone says about the elements of an integer value. */
#pragma once

#include "graph/graph.h"

/* Infinite where nothing is known. */
typedef struct {
    double least, most;
} cv_bounds;

/* For a specialised graph. It follows positions from TopK, ArgMax and constants through the
 * arithmetic that detectors do on them. */
cv_bounds cv_integer_bounds(const cv_value *value);
