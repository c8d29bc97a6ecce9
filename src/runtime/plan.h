/* A graph made ready for one set of input shapes: kernels in order, and a place for each value. */
#pragma once

#include "base/text.h"
#include "passes/target.h"
#include "runtime/candidates.h"

typedef struct cv_backend cv_backend;

/* One node, or a chain whose inner values stay on the chip. It has elements to write. */
typedef struct {
    cv_node *nodes[CV_MAX_CHAIN];
    int node_count;
    cv_candidate choice;
    bool is_tuned;      /* a measurement made that choice */
    const void *detail; /* what the back end has worked out from it */
    /* An input that is laid out as the result is, and that the result may overwrite. Optional. */
    const cv_value *spent;
    int *after; /* the earlier tasks that it must wait for, less those that they wait for */
    int after_count;
} cv_plan_task;

#define CV_ARENA_ALIGNMENT 256

typedef struct {
    cv_graph *graph; /* specialised; its inputs and outputs have the run's types and shapes */
    cv_plan_task *tasks;
    int node_count, task_count;
    int buffer_count;
    size_t arena_bytes;
    bool shapes_vary; /* the session may plan this graph for other shapes too */
    bool is_last;     /* it will not plan this graph again, even if preparing this plan fails */
} cv_plan;

/* A choice for the task that begins at some node. All zeros is none. */
typedef struct {
    int node_count;
    cv_candidate candidate;
} cv_pick;

typedef struct {
    const cv_graph *graph; /* must outlive the plan */
    /* A type and shape for each of its inputs. Those with `data` decide shapes: their elements are
     * copied into the plan as constants. */
    const cv_tensor *inputs;
    cv_backend *backend;
    bool shapes_vary;
    bool is_in_order; /* no two tasks run at once, though the device could */
    /* By the position of each node of the plan. NULL: those that tuning has recorded, if any. */
    const cv_pick *picks;
} cv_plan_request;

cv_status cv_plan_create(const cv_plan_request *request, cv_plan **plan);
void cv_plan_free(cv_plan *plan);

/* For a back end that has packed the weights of the task's convolutions and matrix products. Frees
 * the data of those that nothing else can need, so that a model is not in memory twice. */
void cv_plan_release_weights(cv_plan *plan, const cv_plan_task *task);

/* Fills all of `layer` but the kernel and the time. Its operators are written to `operators`. */
void cv_plan_describe(const cv_plan_task *task, cv_text *operators, convolt_layer *layer);
