/* Stages whose node computes each element by itself, between any strides. */
#pragma once

#include "backends/cpu/layers/kind.h"

#define CV_BLOCK_ROWS 16
#define CV_BLOCK_COLUMNS 1024

typedef struct cv_elementwise_stage cv_elementwise_stage;

/* `result` starts at `at`, and has the output's own type. */
typedef void (*cv_elementwise_function)(const cv_elementwise_stage *stage, const cv_frame *frame,
                                        cv_point at, const cv_area *result, void *scratch);

/* Each kind is a struct that starts with this one. */
struct cv_elementwise_stage {
    cv_cpu_stage stage;
    cv_elementwise_function compute;
    cv_point size;
    int64_t interleaved; /* neighbouring matrices whose rows lie between one another's */
    int64_t turn_rows;   /* that each of those computes before the next one */
    cv_view output;
    const cv_view *copied; /* set if the stage only copies rows of adjacent elements from there */
    cv_split split;
};

/* One on which every input and the output lie, and the output's columns are adjacent. */
cv_grid cv_elementwise_grid(const cv_node *node);
/* Sets all but `compute` and the scratch memory. Each element takes about this many steps. */
void cv_share_elementwise(const cv_cpu *cpu, const cv_node *node, const cv_grid *grid, int steps,
                          cv_elementwise_stage *self);
