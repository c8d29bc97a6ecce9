/* Decides where a value is stored, for cv_assign_layouts: in a buffer of its own, or where it would
 * otherwise be copied to. */
#pragma once

#include "ops/concat.h"
#include "passes/rewrites.h"

typedef struct {
    int output_port;               /* the first, if the value is an output */
    cv_value *copies[CV_ROWS + 1]; /* by arrangement */
    const cv_node *concat;         /* that it is a part of */
    int64_t start;                 /* along that concat's axis */
} cv_value_facts;

typedef struct {
    cv_graph *graph;
    const cv_target *target;
    cv_value_facts *facts; /* for the values that the pass starts with */
    int buffer_count;
} cv_placer;

static inline bool cv_is_empty(const cv_value *value) {
    return cv_shape_count(&value->shape) == 0;
}

static inline int cv_concat_axis(const cv_node *concat) {
    return ((const cv_concat_attrs *)concat->attrs)->axis;
}

static inline cv_layout cv_layout_advanced(cv_layout layout, int axis, int64_t steps) {
    layout.offset += steps * layout.strides[axis];
    return layout;
}

void cv_gather_facts(cv_placer *pass);

cv_status cv_add_buffer(cv_placer *pass, cv_buffer buffer, const cv_shape *shape,
                        cv_arrangement arrangement, cv_layout *layout);
cv_status cv_add_arena_buffer(cv_placer *pass, const cv_value *value, cv_arrangement arrangement,
                              cv_layout *layout);
cv_status cv_add_port_buffer(cv_placer *pass, const cv_value *value, cv_home home, int port,
                             cv_layout *layout);

/* In elements. */
int64_t cv_alignment_for(const cv_placer *pass, cv_type storage);
/* Turns the layout of a reshape's or a transpose's output into one for its input. */
bool cv_undo_view(const cv_node *node, cv_layout *layout);
bool cv_can_read(const cv_placer *pass, const cv_value *value, cv_arrangement arrangement,
                 bool any_storage);

/* Both set the value's layout: for the kernel `node`, and for copies, which write any. */
cv_status cv_place_result(cv_placer *pass, const cv_node *node, cv_value *value,
                          const cv_layout_rule *rule);
cv_status cv_place_copy(cv_placer *pass, cv_value *value, cv_arrangement usual);

/* arrangements.c */
cv_arrangement cv_input_arrangement(const cv_layout_rule *rule, const cv_node *node, int index);
cv_arrangement cv_needed_by_users(const cv_placer *pass, const cv_value *value);
/* For a value that could have any arrangement. */
cv_arrangement cv_natural_arrangement(const cv_placer *pass, const cv_value *value,
                                      cv_arrangement otherwise);
/* Its last axis of channels, if they lie innermost; or else 0. */
int cv_channel_axis_of_largest_input(const cv_node *node);
cv_arrangement cv_like_largest_input(const cv_node *node);

/* place_shuffles.c. Whether the node is the reshape back to an image, after a concat and a
 * transpose; and the place for its result. */
bool cv_ends_shuffle(const cv_node *node);
cv_status cv_place_shuffled(cv_placer *pass, cv_value *value);

/* place_heads.c. Leaves no buffer unless the value's rows are joined to others'. */
cv_status cv_find_joined_rows(cv_placer *pass, const cv_value *value, cv_layout *layout);

/* Whether writing the value's rows from `offset` on would take more stores than the target likes.
 */
bool cv_has_many_loose_stores(const cv_placer *pass, const cv_value *value, int64_t offset,
                              int64_t alignment);
/* Before facts are gathered. Makes cv_join_op of the concats that are better off so. */
void cv_join_costly_concats(const cv_placer *pass);
