/* The passes that turn Q and DQ around float operators into the primitives of ops/quantized.h. */
#pragma once

#include "ops/quantized.h"
#include "passes/target.h"

/* On a graph as read, before its constants are folded. */
cv_status cv_recognise_quantized(cv_graph *graph, const cv_target *target);
/* On a specialised graph, before any other fusion. Moves each Q up to the integers that its floats
 * came from. */
cv_status cv_keep_quantized(cv_graph *graph, const cv_target *target);
/* After that. Makes what follows a quantised node part of its steps. */
cv_status cv_fuse_quantized(cv_graph *graph, const cv_target *target);
/* The start of that, for a target whose kernels all take such steps. */
cv_status cv_lift_quantized(cv_graph *graph, const cv_target *target);
/* Just before types are assigned, if the target asks. Makes those steps epilogues. */
cv_status cv_spell_quantized(cv_graph *graph, const cv_target *target);
/* After that. Joins 1x1 convolutions of one input into one, whose channels are then split. */
cv_status cv_merge_quantized(cv_graph *graph, const cv_target *target);

/* Gives a new result the uses of `node`'s, so that a rule can go on to the next node. */
cv_value *cv_standing_for(const cv_node *node, cv_value *result);
/* Some exporters quantise a value again for each of its users. Returns the result of an earlier
 * reader of this Q's input that `rounds_alike`, or NULL. */
cv_value *cv_find_twin(const cv_node *node,
                       bool (*rounds_alike)(const cv_node *node, const cv_node *other));
/* The bytes that `value` is a plain DQ of, or NULL. */
cv_value *cv_dequantized(const cv_value *value, cv_quantization *quantization);
/* Whether the table would leave `x` as it is. */
bool cv_table_keeps(const cv_table *table, const cv_value *x);
/* Returns `x` if the table changes nothing. */
cv_value *cv_build_look_up(cv_builder *builder, cv_value *x, const cv_table *table);
/* The table that does `first` and then `second`. */
cv_table cv_compose_tables(const cv_table *first, const cv_table *second);
/* Quantises `value` by one table, if it depends on one tensor of bytes alone; or NULL. */
cv_value *cv_tabulate(cv_builder *builder, cv_value *value, cv_quantization quantization);
/* A plain Q. */
cv_value *cv_build_quantized(cv_builder *builder, cv_value *value, cv_quantization quantization);
/* False unless `value` is made by an activation that sums can take. */
bool cv_quantized_activation_of(const cv_value *value, cv_step *activation);
