/* The kernels of the instruction set being compiled, whose name ends each of theirs. */
#pragma once

#include "backends/cpu/kernels/functions.h"
#include "backends/cpu/kernels/kernels.h"

#define JOIN_NAMES(name, set) cv_##name##_##set
#define NAME_FOR_SET(name, set) JOIN_NAMES(name, set)
#define KERNEL(name) NAME_FOR_SET(name, CV_INSTRUCTION_SET)

/* Six sums for each of these tiles take three quarters of the registers. */
#define WINOGRAD_TILES (REGISTERS / 8)

void KERNEL(multiply)(const cv_product *product);
void KERNEL(multiply_pairs)(const cv_product *product);
void KERNEL(slide)(const cv_slide *slide);
void KERNEL(transform_input)(const cv_winograd_input *tile);
void KERNEL(transform_weights)(const cv_winograd_weights *weights);
void KERNEL(transform_input_pairs)(const cv_winograd_input *tile);
void KERNEL(transform_weight_pairs)(const cv_winograd_weights *weights);
void KERNEL(multiply_tiles)(const cv_winograd_product *product);
uint64_t KERNEL(transform_output)(const cv_winograd_output *tiles);
void KERNEL(evaluate)(const cv_routine *program, const cv_block *places, const cv_area *result);
void KERNEL(copy)(const cv_block *source, const cv_area *result);
void KERNEL(interleave)(const cv_block *even, const cv_block *odd, const cv_area *result);
void KERNEL(narrow)(const cv_block *source, int64_t columns, const cv_area *result);
void KERNEL(resample)(const cv_resampling *row);
void KERNEL(blend)(const cv_blend *blend);
void KERNEL(fold)(cv_fold fold, const cv_slices *slices, const float *centres, float *results);
void KERNEL(rescale)(const cv_rescaling *by, const cv_slices *from, const cv_slices *to);
void KERNEL(pool)(const cv_pooling *pooling);
void KERNEL(locate)(const cv_slices *slices, const float *extremes, bool last, int32_t *positions);

INLINE void activate(const cv_finish *finish, vec *sums, int count) {
    if (finish->activation == CV_CLAMP) {
        vec low = splat(finish->low), high = splat(finish->high);
        UNROLL
        for (int i = 0; i < count; i++)
            sums[i] = clamp(sums[i], low, high);
    } else if (finish->activation == CV_HARD_SWISH) {
        UNROLL
        for (int i = 0; i < count; i++)
            sums[i] = hard_swish(sums[i]);
    }
}

INLINE vec load_bias(const cv_finish *finish, int64_t column, part lanes) {
    return finish->bias ? load_part(finish->bias + column, lanes) : splat(0);
}
