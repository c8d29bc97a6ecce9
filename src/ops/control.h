/* Operators that run other graphs, which the model owns. The host runs them, between segments. */
#pragma once

#include "graph/op.h"

/* If. Input 0 is the condition. The rest are the outer values that the branches use, and both
 * branches take all of them as their inputs. */
typedef struct {
    const cv_graph *then_branch, *else_branch;
} cv_branch_attrs;
extern const cv_op cv_branch_op;

/* Loop. Inputs: an optional count, an optional condition, the carried values, and the outer values
 * that the body uses. The body takes the step's number in place of the count, and then the rest.
 * It gives the condition, the carried values, and values that the loop stacks along a new first
 * axis. The loop's outputs are the last two kinds. */
enum { CV_LOOP_COUNT, CV_LOOP_CONDITION, CV_LOOP_CARRIED };
typedef struct {
    const cv_graph *body;
    int carried;
    const convolt_port *stacked; /* as declared, for a loop of no steps */
    /* For each carried vector, whether the body only adds to its end. The body then gets an empty
     * one, and the loop joins the additions, which takes linear time. May be NULL. */
    const bool *appends;
} cv_loop_attrs;
extern const cv_op cv_loop_op;
