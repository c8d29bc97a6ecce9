/* If. Input 0 is the condition. The rest are the outer values that the branches use, and both
 * branches take all of them as their inputs. The condition is a deciding input, and lowering
 * builds the branch that it chooses. */
#pragma once

#include "graph/op.h"

typedef struct {
    const cv_graph *then_branch, *else_branch; /* the model owns them */
} cv_branch_attrs;

extern const cv_op cv_branch_op;
