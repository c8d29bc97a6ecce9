/* A graph cut into stages: segments for the device, and between them the nodes that the host runs
 * because data decides what follows. Most graphs are one segment. */
#pragma once

#include "runtime/segment.h"

#define CV_PROOFS_KEPT 64

typedef struct cv_program cv_program;

/* Values pass between stages in numbered slots. An absent input has slot -1. */
typedef struct {
    int *inputs, *outputs;
    int input_count, output_count;

    cv_graph *graph; /* of `segment` */
    cv_segment *segment;
    const cv_node *node;        /* if there is no segment */
    cv_program *subprograms[2]; /* an If's, by its condition; or a Loop's body */
} cv_stage;

typedef struct {
    const cv_value *value;
    int last_reader;  /* a stage; past the last one for an output */
    bool host_needed; /* by a later stage */
} cv_slot;

struct cv_program {
    cv_device *device;
    cv_graph *graph;
    cv_segment *whole; /* if the graph needs no cut; then there are no stages */

    cv_stage *stages;
    cv_slot *slots; /* the graph's inputs come first */
    int *output_slots;
    int stage_count, slot_count;

    _Atomic uint64_t proofs[CV_PROOFS_KEPT]; /* see rows.c */

    cv_program *variant; /* the next of the same model; see variant.h */
    const bool *fed;     /* for each of the model's initializers, if this is a variant */
};

/* Takes `graph`, which is simplified. The caller frees the program, also after a failure. */
cv_status cv_program_create(cv_device *device, cv_graph *graph, bool fixed_shapes,
                            cv_program **result);
/* The same for a graph that is not simplified yet, and whose shapes may vary. */
cv_status cv_program_create_from(cv_device *device, cv_graph *graph, cv_program **result);
/* Frees its variants too. */
void cv_program_free(cv_program *program);

cv_status cv_program_run(const cv_program *program, const cv_call *call);

/* How many inputs of a stage's node, from the first, the host reads. */
int cv_inputs_read_by_host(const cv_node *node);
/* Runs the Loop of `stage`. The call's inputs are the node's, and its outputs have no data yet. */
cv_status cv_loop_run(const cv_stage *stage, const cv_call *call);
