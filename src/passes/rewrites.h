/* The rewrites in the table of passes. */
#pragma once

#include "passes/passes.h"

/* Passes over a graph as read. Each takes a tidy graph and leaves one. */

/* Computes what depends only on constants and on fixed shapes, and inlines each If that they
 * decide. `ports` may be NULL. */
cv_status cv_fold_constants(cv_graph *graph, const convolt_port *ports);
/* Moves BatchNorm, and scales and shifts by channel, into the convolution before them. */
cv_status cv_fold_affine(cv_graph *graph, const cv_target *target);
/* Makes one convolution of two that read one input and are added, or of one and a BatchNorm. */
cv_status cv_sum_branches(cv_graph *graph);
/* Joins 1x1 convolutions of one input into one, whose channels are then split. */
cv_status cv_merge_siblings(cv_graph *graph);
/* The same for the linear layers that lead to attention. */
cv_status cv_merge_projections(cv_graph *graph);

/* Passes over a specialised graph. */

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

/* The output channels of a convolution whose weights and bias are well-formed constants that may
 * be replaced without storing the weights twice; otherwise 0. */
int64_t cv_rewritable_channels(const cv_node *node);

/* x * scale + shift */
typedef struct {
    double scale, shift;
} cv_affine;

bool cv_is_constant_batch_norm(const cv_node *node, int64_t channels);
/* For a node that passed that test. */
cv_affine cv_batch_norm_channel(const cv_node *node, int64_t channel);

/* A rule looks at one node and what leads to it. It returns a value to stand for the node's only
 * output, or NULL. It may instead change the node in place. */
typedef cv_value *(*cv_rule)(cv_builder *builder, cv_node *node);

/* Offers each node, in order, to each rule until one returns a value. Leaves the graph tidy. */
cv_status cv_apply_rules(cv_graph *graph, const cv_target *target, bool specialised,
                         const cv_rule *rules, int rule_count);
/* For the builder that a rule is given. */
const cv_target *cv_target_of(const cv_builder *builder);

cv_value *cv_drop_no_op(cv_builder *builder, cv_node *node);
cv_value *cv_fold_padding(cv_builder *builder, cv_node *node);
cv_value *cv_recognise_global_pool(cv_builder *builder, cv_node *node);
cv_value *cv_recognise_layer_norm(cv_builder *builder, cv_node *node);
cv_value *cv_recognise_groups(cv_builder *builder, cv_node *node);
cv_value *cv_rejoin_slices(cv_builder *builder, cv_node *node);
cv_value *cv_activate_parts(cv_builder *builder, cv_node *node);
cv_value *cv_gather_rows(cv_builder *builder, cv_node *node);
cv_value *cv_join_shortcut(cv_builder *builder, cv_node *node);
cv_value *cv_recognise_attention(cv_builder *builder, cv_node *node);
/* The only rule that needs no shapes. */
cv_value *cv_recognise_activation(cv_builder *builder, cv_node *node);

/* The function that makes `value`, before fusion; CV_FN_INPUT unless it is an elementwise one. */
cv_function cv_function_of(const cv_value *value);
/* False unless the node is a plain transpose. Input axis i is then output axis `inverse[i]`. */
bool cv_find_inverse_permutation(const cv_node *node, int *inverse);
/* Whether `value` is one constant float that broadcasts to `other` without changing its shape. */
bool cv_is_scalar_for(const cv_value *value, const cv_value *other, double *scalar);
/* Whether it is a float constant of at most `longest` elements, all of which are `number`. */
bool cv_is_filled_with(const cv_value *operand, double number, int64_t longest);
