/* The two runs of rewrites, whose table is in passes.c. Each takes a tidy graph and leaves one. */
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

/* Whether it is a view or a reshape. `node` may be NULL. */
bool cv_is_view(const cv_node *node);
/* False for the nodes that cv_assign_layouts turns into addressing. */
bool cv_node_is_kernel(const cv_node *node);
/* Whether it is a plain 1x1 convolution, by constant weights of its input's type. */
bool cv_is_pointwise_layer(const cv_node *node);
/* Whether a resize is linear, from halves to halves, with two cells along each axis. */
bool cv_blends_halves(const cv_node *node);
/* Whether the value is `through` a LayerNorm. `value` may be NULL. */
bool cv_is_read_through_norm(const cv_value *value);
/* The LayerNorm that one of the node's inputs is read through, or NULL. */
const cv_node *cv_norm_read_through(const cv_node *node);
/* The matrix product whose rows they are, perhaps reshaped; or NULL. */
const cv_node *cv_product_of_rows(const cv_value *rows);
/* In a graph that is laid out: the kernel whose result the value is, or is a view of; or NULL. */
const cv_node *cv_maker_of(const cv_value *value);
/* The node that this one could follow, or NULL. See followers.c. */
const cv_node *cv_leader_of(const cv_node *node);
/* Whether `value` is `whole` or a view of it, and nothing else reads either. */
bool cv_is_only_view_of(const cv_value *value, const cv_value *whole);
/* Whether it is a reshape that keeps the last axis. `node` may be NULL. */
bool cv_reshapes_rows(const cv_node *node);
