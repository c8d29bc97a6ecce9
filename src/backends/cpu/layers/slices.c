#include "backends/cpu/layers/slices.h"

#include <math.h>

#include "ops/reduce.h"

cv_fold cv_reduction_fold(const cv_node *node) {
    switch (((const cv_reduce_attrs *)node->attrs)->kind) {
    case CV_REDUCE_MAX:
    case CV_REDUCE_ARGMAX: return CV_FOLD_MAX;
    case CV_REDUCE_MIN:
    case CV_REDUCE_ARGMIN: return CV_FOLD_MIN;
    default: return CV_FOLD_SUM;
    }
}

void cv_finish_reduction(const cv_statistics *layer, const cv_frame *frame, cv_point at,
                         int64_t count, float *folds) {
    cv_area area =
        layer->reduces_rows ? (cv_area){folds, count, 1, count} : (cv_area){folds, 1, count, 1};
    cv_formula_apply(&layer->epilogue, frame, at, 1, NULL, &area);
    float *to = cv_view_address(&layer->output, frame, at);
    for (int64_t i = 0, stride = cv_result_stride(layer); i < count; i++)
        to[i * stride] = folds[i];
}

/* Whether the slice may be all but constant, or its sum has overflowed. */
static bool is_doubtful(float mean, float first) {
    return mean != first && isfinite(first) &&
           (fabsf(mean - first) <= 0x1p-13F * fabsf(first) || isinf(mean));
}

/* A norm divides the rounding error of a mean by a deviation that may be 0. So where a slice might
 * be constant, its mean is taken again from the distances to its first element. */
static void take_means(const cv_kernels *kernels, const cv_slices *slices, float *means) {
    float firsts[CV_MAX_SLICES], distances[CV_MAX_SLICES], length = (float)slices->length;
    kernels->fold(CV_FOLD_SUM, slices, NULL, means);
    bool in_doubt = false;
    for (int64_t i = 0; i < slices->count; i++) {
        means[i] /= length;
        firsts[i] = slices->data[i * slices->stride];
        in_doubt |= is_doubtful(means[i], firsts[i]);
    }
    if (!in_doubt)
        return;
    kernels->fold(CV_FOLD_DISTANCES, slices, firsts, distances);
    for (int64_t i = 0; i < slices->count; i++)
        if (is_doubtful(means[i], firsts[i]))
            means[i] = firsts[i] + distances[i] / length;
}

bool cv_is_mean(const cv_node *node) {
    return ((const cv_reduce_attrs *)node->attrs)->kind == CV_REDUCE_MEAN;
}

void cv_reduce_slices(const cv_kernels *kernels, const cv_node *node, const cv_slices *slices,
                      float *results) {
    if (cv_is_mean(node))
        take_means(kernels, slices, results);
    else
        kernels->fold(cv_reduction_fold(node), slices, NULL, results);
}

void cv_take_moments(const cv_kernels *kernels, const cv_slices *slices, float *means,
                     float *squares) {
    take_means(kernels, slices, means);
    kernels->fold(CV_FOLD_SQUARES, slices, means, squares);
}

void cv_finish_normalized(const cv_statistics *layer, const cv_frame *frame, cv_point at,
                          const cv_slices *slices) {
    cv_area area = {slices->data, layer->output.row_stride,
                    layer->reduces_rows ? slices->length : slices->count,
                    layer->reduces_rows ? slices->count : slices->length};
    cv_formula_apply(&layer->epilogue, frame, at, 1, NULL, &area);
}
