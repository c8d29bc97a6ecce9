/* A copy of what one block of a direct convolution reads. Making it adds the padding, applies the
 * prologue, brings channels together and makes them words, so the product needs none of those. */
#pragma once

#include "backends/cpu/layers/direct.h"

/* The output cells of a block, on each axis. */
typedef struct {
    cv_range cells[CV_MAX_SPATIAL];
} cv_cell_box;

/* Where the block's rows lie, in words. */
typedef struct {
    const float *origin; /* the first tap of the box's first cell, at the first group */
    int64_t cell_steps[CV_MAX_SPATIAL], tap_steps[CV_MAX_SPATIAL];
} cv_block_source;

/* For boxes no larger than this one. */
int64_t cv_staging_bytes(const cv_direct *direct, const cv_cell_box *box);
cv_block_source cv_stage_block(const cv_direct *direct, const cv_frame *frame,
                               const cv_image_work *work, const cv_cell_box *box, cv_range groups,
                               float *memory);
