/* Kernels that can run the same nodes in many ways, for the planner to choose among. */
#pragma once

#include "backends/gpu/source/access.h"

/* The numbers of a candidate, as in CV_NUMBERS(2, 1, 128). */
#define CV_NUMBERS(...) ((const int[CV_TILING_NUMBERS]){__VA_ARGS__})

#define CV_MOST_LAYER_BYTES 2048
#define CV_MOST_TILING_BYTES 256
/* Initialises a method's two sizes, and does not compile if either is too large. */
#define CV_METHOD_TYPES(layer, tiling)                                                             \
    sizeof(char[sizeof(layer) <= CV_MOST_LAYER_BYTES ? (int)sizeof(layer) : -1]),                  \
        sizeof(char[sizeof(tiling) <= CV_MOST_TILING_BYTES ? (int)sizeof(tiling) : -1])

typedef struct cv_gpu_search cv_gpu_search;

/* What a tiling holds for, beyond the nodes' own kind. See reuse.h. */
typedef struct {
    int64_t variant, size;
} cv_gpu_validity;

/* The nodes that end a task. See passes/followers.c. */
typedef struct {
    cv_node *const *nodes;
    int count;
} cv_followers;

/* A method has two structs of its own. Its `layer` describes the nodes, and its `tiling` is all
 * that follows from a candidate's numbers. */
typedef struct {
    const char *name; /* in plans, tuning records and CONVOLT_GPU_TUNING */
    size_t layer_bytes, tiling_bytes;
    /* False unless it can run exactly these nodes. `layer` starts as zeros. */
    bool (*match)(const cv_gpu_traits *traits, cv_node *const *nodes, int count, void *layer);
    /* Calls cv_try_tiling for each candidate. Optional: there is then one, of zeros. */
    void (*list)(const cv_gpu_traits *traits, const void *layer, cv_gpu_search *search);
    /* Fills in `tiling`, which starts as zeros. Returns the cycles that the task would take, or
     * infinity if the numbers do not suit the layer or the card. */
    double (*fit)(const cv_gpu_traits *traits, const void *layer, const int *numbers, void *tiling);
    /* Optional: see cv_candidate. */
    bool (*is_favoured)(const cv_gpu_traits *traits, const void *layer);
    /* Optional: without it, each size gets a tiling of its own. */
    cv_gpu_validity (*validity)(const cv_gpu_traits *traits, const void *layer);
    cv_status (*emit)(cv_generator *generator, const void *layer, const void *tiling);
    /* Optional. Adds followers to a layer that has matched, or returns false. */
    bool (*take_followers)(void *layer, cv_followers followers);
} cv_gpu_method;

void cv_try_tiling(cv_gpu_search *search, const int *numbers);
/* See cv_candidates. */
bool cv_is_thorough(const cv_gpu_search *search);

/* A `layer` and `match` for methods that need only know the node that their operator gave them. */
typedef struct {
    const cv_node *node;
} cv_node_layer;

bool cv_match_node(const cv_gpu_traits *traits, cv_node *const *nodes, int count, void *layer);

static inline const cv_node *cv_node_of(const void *layer) {
    return ((const cv_node_layer *)layer)->node;
}

/* What the nodes read from and write to memory, but for their weights, if they are one task. */
double cv_task_bytes(const cv_node *const *nodes, int count);
/* The estimate for a task with no cost model of its own. */
double cv_plain_cycles(const cv_gpu_traits *traits, const cv_node *const *nodes, int count);

extern const cv_gpu_method cv_gemm_method, cv_deep_method, cv_cascade_method, cv_band_method,
    cv_tiled_method;
extern const cv_gpu_method cv_excitation_method, cv_window_method, cv_recurrent_method,
    cv_expectation_method, cv_head_method;
