/* The rewrites, in the order that they run. Each takes a tidy graph and leaves one. */
#pragma once

#include "passes/target.h"

/* Once for each session, on a graph as read. Whatever computes new weights happens here, so that
 * plans share them: folding constants, BatchNorm, scales and shifts, summing branches, and merging
 * siblings. `ports` (may be NULL) declare the graph's inputs. */
cv_status cv_simplify(cv_graph *graph, const convolt_port *ports, const cv_target *target);

/* Whether the model fixes every size of this input. */
bool cv_port_is_fixed(const convolt_port *port);

/* Once for each plan, on a specialised graph: recognises operators, chooses types, fuses, and lays
 * out. Sets `buffer_count`; the buffers live in the graph's region. */
cv_status cv_fit_to_target(cv_graph *graph, const cv_target *target, int *buffer_count);

/* Finds operators that exporters spell in pieces, and folds padding into its users. */
cv_status cv_recognise(cv_graph *graph, const cv_target *target);
/* Moves transposes and reshapes below the elementwise nodes that use them. */
cv_status cv_sink_views(cv_graph *graph);
/* Sets each node's `types` and each value's `storage`. */
cv_status cv_assign_types(cv_graph *graph, const cv_target *target);
/* For a node that is added later, once its outputs have their storage. */
void cv_assign_node_types(cv_node *node, const cv_target *target);
/* Prepares a channel shuffle for being written in place. */
cv_status cv_interleave_concats(cv_graph *graph);
/* Merges elementwise nodes with each other, and into epilogues and prologues. */
cv_status cv_fuse_elementwise(cv_graph *graph, const cv_target *target);
/* Gives every value a layout. Sets `buffer_count`; the buffers live in the graph's region. */
cv_status cv_assign_layouts(cv_graph *graph, const cv_target *target, int *buffer_count);

/* False for the nodes that cv_assign_layouts turns into addressing. */
bool cv_node_is_kernel(const cv_node *node);
/* False unless the node is a plain transpose. Input axis i is then output axis `inverse[i]`. */
bool cv_find_inverse_permutation(const cv_node *node, int *inverse);
