/* Runs several calls, of one row each and of the same shapes, as one batch. */
#pragma once

#include "runtime/program.h"

#define CV_LANES 3

/* How many batches run at once. On a GPU, one's copies hide behind the others' kernels. */
static inline int cv_count_lanes(const cv_device *device) {
    return device->backend->device_memory ? CV_LANES : 2;
}

typedef struct cv_stack cv_stack;

/* A call as a member of a batch. Its outputs are in host memory. */
typedef struct cv_row {
    const cv_call *call;
    char *pinned; /* its host inputs, end to end; may be NULL */
    bool is_done;
    struct cv_row *next;
} cv_row;

/* Plans every size of batch for inputs like `row`. `*result` stays NULL if the graph does not
 * prove that rows stay apart. `widens`: the model fixes its batch at 1. */
cv_status cv_stack_create(const cv_program *usual, bool widens, const convolt_tensor *row,
                          int max_batch, cv_stack **result);
void cv_stack_free(cv_stack *stack);

/* The largest planned batch of no more than `rows`, or 1. */
int cv_stack_fit(const cv_stack *stack, int rows);
/* Readies the inputs for another thread to take. Unless that fails, unstage the row later. */
cv_status cv_stack_stage(cv_stack *stack, cv_row *row);
void cv_stack_unstage(cv_stack *stack, cv_row *row);
/* `rows` lists `count`, a planned size. Sets `is_done` for those that got their outputs. */
void cv_stack_run(cv_stack *stack, int lane, cv_row *rows, int count);
