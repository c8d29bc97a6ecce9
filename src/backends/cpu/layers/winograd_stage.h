/* What preparing a Winograd convolution hands to its runs. */
#pragma once

#include "backends/cpu/layers/winograd.h"

enum {
    FINISHED_FLOATS = 6144, /* integer sums that wait to be requantised, in the L1 cache */
    SKEW = 16,              /* floats between streams, which would otherwise share cache sets */
};

/* Where a block's transformed inputs and sums lie. The inputs come first; all counts floats. */
typedef struct {
    int64_t set_tiles, set_stride, tile_stride; /* tiles come in sets */
    int64_t chunk_channels, chunk_stride, point_stride;
    int64_t sums, finished, end;
} block_layout;

typedef struct {
    cv_cpu_stage stage;
    cv_direct direct;
    const float *kept; /* transformed weights, or NULL */
    cv_winograd_method method;
    int64_t set_tiles, block_tiles; /* the product is quickest on whole sets */
    block_layout layout;
    cv_split split;
} winograd_stage;

static inline int64_t widest_panel(const winograd_stage *self) {
    return cv_panel_at(&self->direct.weights, 0).width;
}

static inline int64_t point_count(const winograd_stage *self) {
    return self->method.side * self->method.side;
}

/* With kept weights, each point's sums are a matrix. */
static inline int64_t sum_matrix_floats(const winograd_stage *self) {
    return self->block_tiles * widest_panel(self) + SKEW;
}

static inline int64_t kept_offset(const winograd_stage *self, cv_panel panel) {
    return panel.offset / self->direct.weights.depth * point_count(self) * self->method.planes *
           self->method.words;
}

void cv_winograd_compute(const cv_cpu_stage *stage, const cv_frame *frame, int64_t index,
                         void *scratch);
