/* Lists of tensors, on the host.
 *
 * A list is an int64 vector that holds each tensor's type, shape and elements, one tensor after
 * another. If and Loop thus carry a list as they do any value, two lists join as vectors do, and an
 * empty vector is an empty list. Positions are integers, and a negative one counts from the end. */
#pragma once

#include "graph/op.h"

/* These have no attributes. */
extern const cv_op cv_list_of_op;     /* its inputs */
extern const cv_op cv_list_insert_op; /* inputs: a list, a tensor, and a position or else the end */
extern const cv_op cv_list_erase_op;  /* inputs: a list, and a position or else the last */
extern const cv_op cv_list_at_op;     /* inputs: a list and a position */
extern const cv_op cv_list_length_op;

typedef struct {
    int axis;
    bool stacks; /* along a new axis */
} cv_list_concat_attrs;

extern const cv_op cv_list_concat_op;

/* Inputs: x, and optionally the size of every part or a vector with the size of each. Without it
 * the parts have size 1, and lose the axis unless `keeps_axis`. */
typedef struct {
    int64_t axis;
    bool keeps_axis;
} cv_list_split_attrs;

extern const cv_op cv_list_split_op;
/* Composites that answer for such a split with no list: the part at the position of input 2, as a
 * view, and the number of parts. */
extern const cv_op cv_split_part_op, cv_split_count_op;
