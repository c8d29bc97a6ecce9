/* What passes ask of reshapes and transposes, in a specialised graph. */
#pragma once

#include "graph/builder.h"

#define CV_MOST_MOVES 4

/* Whether it is a reshape or a plain transpose. `node` may be NULL. */
bool cv_is_move(const cv_node *node);
/* Whether it is a transpose that moves only axes of size 1, and so reorders nothing. */
bool cv_is_idle_transpose(const cv_node *node);
/* Turns the layout of a view's or a reshape's input into its result's. False if strides cannot. */
bool cv_follow_view(const cv_node *node, cv_layout *layout);
/* The input's axis that is this one of a reshape's or a transpose's output; or -1. */
int cv_axis_before_move(const cv_node *node, int axis);
/* The same move on `input`, which has `size` along what becomes `axis`. */
cv_value *cv_build_move_resized(cv_builder *builder, const cv_node *node, cv_value *input, int axis,
                                int64_t size);

/* Reshapes and transposes that keep an axis of channels whole. */
typedef struct {
    const cv_node *nodes[CV_MOST_MOVES]; /* the last first */
    int axes[CV_MOST_MOVES];             /* of the channels, after each */
    int count;
    cv_value *source; /* a kernel's result */
    int source_axis;
} cv_moves;

/* Those that lead to `value`, if nothing else uses what they move. `moves` starts as zeros. */
bool cv_find_moves(cv_value *value, int axis, cv_moves *moves);
/* The same moves on a value like their source, with any number of channels. */
cv_value *cv_build_moves(cv_builder *builder, const cv_moves *moves, cv_value *value);

/* Whether it multiplies rows by one constant matrix. `node` may be NULL. */
bool cv_has_constant_matrix(const cv_node *node);

/* Such a product, any bias, and the moves after them. */
typedef struct {
    const cv_node *product;
    cv_value *bias; /* may be NULL */
    cv_moves moves;
} cv_moved_layer;

/* The one whose columns become `axis` of `value`. `layer` starts as zeros. */
bool cv_find_moved_layer(cv_value *value, int axis, cv_moved_layer *layer);
