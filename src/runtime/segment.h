/* A graph that runs without the host's help, and its plans for the inputs seen lately. */
#pragma once

#include "runtime/device.h"

#define CV_PLANS_KEPT 16

typedef struct {
    bool timed;
    convolt_layer_visitor visit;
    void (*visit_task)(const cv_plan_task *task, void *context); /* may be NULL, as may `visit` */
    void *context;
    size_t working_bytes;
} cv_profile;

/* An output with no data is allocated. It is the caller's to free, also after a failure. */
typedef struct {
    const convolt_tensor *inputs;
    convolt_tensor *outputs;
    void *stream;
    cv_profile *profile;       /* may be NULL */
    bool plan_only;            /* outputs need only be described, not computed */
    int *loop_steps;           /* taken so far, within a Loop; otherwise NULL */
    const volatile bool *stop; /* may be NULL */
    int64_t rows;              /* as in cv_run; the inputs' shapes are then those of a part */
} cv_call;

typedef struct cv_segment cv_segment;

/* `graph` is tidy, and must outlive the segment. With `fixed_shapes`, its inputs keep theirs. */
cv_status cv_segment_create(cv_device *device, cv_graph *graph, bool fixed_shapes,
                            cv_segment **result);
void cv_segment_free(cv_segment *segment);

/* Whether the elements of this input decide a shape. */
bool cv_segment_reads(const cv_segment *segment, int input);
/* Whether the model fixes every size within it. */
bool cv_segment_is_fixed(const cv_segment *segment);

/* For a fixed segment that will be freed if its first run fails: its plan takes the constants. */
void cv_segment_plan_only_once(cv_segment *segment);

cv_status cv_segment_run(cv_segment *segment, const cv_call *call);
