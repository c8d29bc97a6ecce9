/* Reductions and normalisation. The reduced axes are either a grid's rows or its columns, and the
 * other of the two numbers the slices. */
#pragma once

#include "backends/cpu/layers/kind.h"

#define CV_MAX_SLICES 256 /* in one call of a kernel */

typedef struct {
    const cv_node *node;
    bool reduces_rows;
    int64_t matrices, slices, length;
    int64_t group_slices; /* neighbours that are standardised as one; only as long slices */
    cv_view input, output;
    cv_formula epilogue;
} cv_statistics;

/* `count` slices of the input or output, from `at`, for `length` elements. */
static inline cv_slices cv_slices_at(const cv_statistics *layer, const cv_view *view,
                                     const cv_frame *frame, cv_point at, int64_t count,
                                     int64_t length) {
    float *data = cv_view_address(view, frame, at);
    return layer->reduces_rows ? (cv_slices){data, count, 1, length, view->row_stride}
                               : (cv_slices){data, count, view->row_stride, length, 1};
}

static inline int64_t cv_result_stride(const cv_statistics *layer) {
    return layer->reduces_rows ? layer->output.column_stride : layer->output.row_stride;
}

/* What a reduction takes of each slice. */
cv_fold cv_reduction_fold(const cv_node *node);
bool cv_is_mean(const cv_node *node);
void cv_reduce_slices(const cv_kernels *kernels, const cv_node *node, const cv_slices *slices,
                      float *results);
/* Turns the folds of `count` slices from `at` into the reduction's output. */
void cv_finish_reduction(const cv_statistics *layer, const cv_frame *frame, cv_point at,
                         int64_t count, float *folds);
/* Applies the epilogue to slices of a normalisation's output. */
void cv_finish_normalized(const cv_statistics *layer, const cv_frame *frame, cv_point at,
                          const cv_slices *slices);
/* Each slice's mean, and its sum of squared distances from that. */
void cv_take_moments(const cv_kernels *kernels, const cv_slices *slices, float *means,
                     float *squares);

/* For sums, extremes and standardisation whose slices are too long for the cache. */
bool cv_has_long_slices(const cv_statistics *layer);
cv_status cv_prepare_long_slices(cv_cpu_plan *plan, const cv_statistics *layer);
