/* The rewrites in the table of passes. */
#pragma once

#include "ops/window.h"
#include "passes/layers.h"
#include "passes/passes.h"

/* A slice that starts on a multiple of this many channels is read where it lies. */
#define CV_SLICE_ALIGNMENT 8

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
/* Moves all of a LayerNorm but its division into the weights of the linear layer after it. */
cv_status cv_fold_layer_norms(cv_graph *graph);

/* Passes over a specialised graph. */

/* Makes each of an image's max pools of the next smaller one. */
cv_status cv_nest_pools(cv_graph *graph);
/* Narrows the nodes of which only some rows are used. */
cv_status cv_hoist_slices(cv_graph *graph);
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
/* These set `through` on the values that can have it, and leave the graph untidy. */
cv_status cv_reach_through(cv_graph *graph);
cv_status cv_read_through_norms(cv_graph *graph, const cv_target *target);
/* Puts `reader` in place of a user that leaves the graph, so that no chain is planned to write the
 * value later than `reader` needs it. */
void cv_pass_use_on(const cv_value *value, const cv_node *old, cv_node *reader);
/* Moves each follower up to the kernel that could run it. */
void cv_hoist_followers(cv_graph *graph);
/* Sets `remainders_at` on the buffers of long residual streams. */
cv_status cv_keep_remainders(cv_graph *graph, const cv_target *target, int buffer_count);

/* Where a sibling's result should stand among `count` merged ones: last if it starts a concat,
 * first if it goes into one otherwise, and else -1. See cv_widen_concat. */
int cv_place_facing_concat(const cv_value *result, int count);
/* Whether the operand is a resize's result that `reader` could take from its source instead. */
bool cv_can_read_through(const cv_node *reader, const cv_value *operand);
/* If the node permutes a matrix's rows by constant indices, creates the place of each; or sets
 * NULL. */
cv_status cv_invert_row_order(const cv_node *gather, cv_tensor **inverse);
/* Appends the epilogue of `guest` to that of `host`, and removes `guest`. */
bool cv_has_room_for_epilogue(const cv_node *host, const cv_node *guest);
cv_status cv_take_over_epilogue(cv_graph *graph, cv_node *host, cv_node *guest);
/* Has `reader` apply the epilogue of `source` to what it reads in place of that node's result. */
bool cv_can_repeat_epilogue(const cv_target *target, const cv_node *reader, const cv_node *source);
cv_status cv_repeat_epilogue(cv_graph *graph, cv_node *reader, const cv_node *source);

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
cv_value *cv_repeat_steps(cv_builder *builder, cv_node *node);
cv_value *cv_widen_concat(cv_builder *builder, cv_node *node);
cv_value *cv_convolve_tokens(cv_builder *builder, cv_node *node);
cv_value *cv_keep_batch_first(cv_builder *builder, cv_node *node);
cv_value *cv_join_moves(cv_builder *builder, cv_node *node);
cv_value *cv_transpose_enlarged(cv_builder *builder, cv_node *node);
cv_value *cv_gather_rows(cv_builder *builder, cv_node *node);
cv_value *cv_join_shortcut(cv_builder *builder, cv_node *node);
cv_value *cv_sink_gather(cv_builder *builder, cv_node *node);
cv_value *cv_fold_uniform(cv_builder *builder, cv_node *node);
cv_value *cv_multiply_patches(cv_builder *builder, cv_node *node);
cv_value *cv_convolve_blocks(cv_builder *builder, cv_node *node);
cv_value *cv_widen_stem(cv_builder *builder, cv_node *node);
cv_value *cv_resize_last(cv_builder *builder, cv_node *node);
cv_value *cv_compose_layers(cv_builder *builder, cv_node *node);
cv_value *cv_recognise_attention(cv_builder *builder, cv_node *node);
/* The only rule that needs no shapes. */
cv_value *cv_recognise_activation(cv_builder *builder, cv_node *node);

/* The function that makes `value`, before fusion; CV_FN_INPUT unless it is an elementwise one. */
cv_function cv_function_of(const cv_value *value);
/* Whether each of the node's windows is the one cell at its output's place. */
bool cv_takes_single_cells(const cv_node *node, const cv_window *window);
/* False unless the node is a plain transpose. Input axis i is then output axis `inverse[i]`. */
bool cv_find_inverse_permutation(const cv_node *node, int *inverse);
/* Whether `value` is one constant float that broadcasts to `other` without changing its shape. */
bool cv_is_scalar_for(const cv_value *value, const cv_value *other, double *scalar);
bool cv_is_all(const cv_value *constant, double number);
/* Whether it is a float constant of at most `longest` elements, all of which are `number`. */
bool cv_is_filled_with(const cv_value *operand, double number, int64_t longest);
