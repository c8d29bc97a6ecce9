/* The CPU back end. Preparing turns each task of a plan into stages, and a run computes one stage
 * after another, sharing the pieces of each among the threads. */
#pragma once

#include "backends/cpu/amx/amx.h"
#include "backends/cpu/kernels/kernels.h"
#include "base/numbers.h"
#include "base/thread_pool.h"
#include "runtime/backend.h"
#include "runtime/weight_cache.h"

#define CV_SPARE_WORKSPACES 64

/* Kernels, and which of their optional instructions may run. */
typedef struct {
    const char *name;
    const cv_kernels *kernels;
    bool has_dot; /* products of CV_BYTE_WORD */
    bool has_bf16, bf16_is_quick;
    const cv_amx *amx; /* may be NULL */
} cv_instruction_set;

typedef struct {
    cv_backend backend;
    cv_instruction_set set;
    const cv_kernels *kernels; /* the set's */
    int64_t l2_bytes;          /* of one core */
    cv_thread_pool *pool;
    cv_weight_cache weights;
    _Atomic(struct cv_workspace *) spare_workspaces[CV_SPARE_WORKSPACES];
} cv_cpu;

/* One run's memory. */
typedef struct {
    const cv_kernels *kernels;
    const cv_run *run;
    char *arena;
    char *shared;         /* passes between the stages of one task */
    cv_upcoming upcoming; /* weights that this thread will want in a later stage */
    /* A stage sets this if an index is out of range. The plain implementation then says which. */
    atomic_bool *bad_index;
    int64_t round; /* of a stage that repeats */
} cv_frame;

/* Each kind of stage is a struct that starts with this one. Pieces are independent, and how they
 * are cut never changes a result. */
typedef struct cv_cpu_stage {
    int64_t pieces;
    int64_t repeats; /* further rounds of all the pieces, each after the one before */
    int64_t scratch_bytes;
    void (*compute)(const struct cv_cpu_stage *stage, const cv_frame *frame, int64_t piece,
                    void *scratch);
    struct cv_cpu_stage *next;
    /* For each thread: the first weights that it reads here, and in the next stage that lists any.
     * A piece cannot hide the wait for its own first weights, but an earlier one can. Optional. */
    const cv_upcoming *first_weights, *later_weights;
} cv_cpu_stage;

/* A task with no stages runs on the plain implementation. */
typedef struct {
    cv_cpu_stage *stages;
    const char *kernel;
    int64_t shared_bytes;
} cv_cpu_task;

typedef struct cv_held_weights {
    cv_packed *packed;
    struct cv_held_weights *next;
} cv_held_weights;

/* A plan's tasks, as they are prepared and then run. */
typedef struct {
    cv_cpu *cpu;
    cv_plan *plan;
    cv_region region;
    cv_cpu_task *tasks;
    cv_cpu_task *current;       /* while preparing */
    const cv_candidate *choice; /* likewise; may be NULL */
    cv_cpu_stage *last_with_weights;
    cv_held_weights *held;
    int64_t scratch_bytes, shared_bytes;
} cv_cpu_plan;

cv_status cv_cpu_prepare(cv_backend *backend, cv_plan *plan, cv_executable **executable);
void cv_cpu_release(cv_backend *backend, cv_executable *executable);
cv_status cv_cpu_run(cv_backend *backend, cv_executable *executable, const cv_run *run);
cv_status cv_cpu_preprocess(cv_backend *backend, const cv_image_job *job, void *stream);
void cv_cpu_free_workspaces(cv_cpu *cpu);

/* Adds a copy of the `size` bytes that start with `stage` to the current task. */
cv_status cv_add_stage(cv_cpu_plan *plan, const cv_cpu_stage *stage, size_t size,
                       const char *kernel);

/* The best that this CPU runs, unless CONVOLT_CPU_ISA names another. */
cv_status cv_choose_instruction_set(cv_instruction_set *chosen);

/* The part of the L2 cache that a use of it may take. */
static inline int64_t cv_cache_share(const cv_cpu *cpu, int percent) {
    return cpu->l2_bytes * percent / 100;
}

/* Whether kernels compute in this type; float16 values are stored as float32 between layers. */
static inline bool cv_is_single(cv_type type) {
    return type == CV_FLOAT32 || type == CV_FLOAT16;
}

static inline int64_t cv_whole_cache_lines(int64_t bytes) {
    return cv_round_up(bytes, CV_DATA_ALIGNMENT);
}
