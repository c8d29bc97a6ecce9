#pragma once

#include "passes/target.h"

/* On a graph as read, before its constants are folded. A product of two values that were
 * dequantised from float8 becomes the product of those float8 numbers, which is then scaled. It
 * stays a float node, and so takes any epilogue. The type pass then stores its input in bytes. */
cv_status cv_recognise_float8(cv_graph *graph, const cv_target *target);
