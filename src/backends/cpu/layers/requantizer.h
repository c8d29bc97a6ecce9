/* Takes an image layer's sums through the rest of its node, and writes them. */
#pragma once

#include <math.h>

#include "backends/cpu/layers/image.h"

/* The most columns whose sums start at once. */
#define CV_MAX_SUMMED_COLUMNS 512

/* The arrays have a place for each column, where each group's are counted in whole vectors. */
typedef struct cv_requantizer {
    const cv_quantized_attrs *attrs;
    cv_quantized_factors factors;
    const int32_t *starts, *weight_sums; /* the first are for x's own zero point */
    const float *multipliers, *shifts, *gains;
    bool is_bounded;
    cv_view operand;
    const cv_value *zero; /* x's, if a run decides it */
} cv_requantizer;

/* Whether these keep every sum or product of two bytes below 2^31. */
static inline bool cv_bounds_bytes(cv_quantized_factors factors) {
    return fabsf(factors.first) < 0x1p14F && fabsf(factors.second) < 0x1p14F;
}

/* `weights` is NULL for a mean. */
cv_status cv_create_requantizer(cv_cpu_plan *plan, const cv_node *node, const cv_grid *grid,
                                const cv_panels *weights, cv_word word, cv_image_layer *layer);

uint8_t cv_input_zero(const cv_requantizer *self, const cv_frame *frame);
/* What `count` sums start from. `room` may be used for them. */
const int32_t *cv_starting_sums(const cv_requantizer *self, const cv_frame *frame,
                                int64_t padded_column, int64_t count, int32_t *room);

/* Sums for the output from `at`, whose rows lie `row_step` apart there. */
typedef struct {
    cv_area sums;
    cv_point at;
    int64_t row_step, padded_column;
} cv_summed;

/* All but the table. A layer with no requantizer has sums of floats. */
void cv_finish_sums(const cv_image_layer *layer, const cv_frame *frame, const cv_image_work *work,
                    const cv_summed *block);
/* The table, if there is one, on what that wrote. It is quickest on whole rows. */
void cv_finish_table(const cv_image_layer *layer, const cv_frame *frame, const cv_image_work *work,
                     const cv_summed *block);
