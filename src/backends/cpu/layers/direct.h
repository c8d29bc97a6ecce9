/* Convolution as a matrix product whose rows are read in place. */
#pragma once

#include "backends/cpu/layers/image.h"
#include "backends/cpu/layers/words.h"

typedef struct {
    cv_image_layer layer;
    cv_axis axes[CV_MAX_SPATIAL];
    int64_t groups, channels; /* channels are a group's */
    cv_formula prologue;      /* the same for every pixel */
    cv_loops groups_by_image; /* where images have weights of their own */
    /* For one phase of a transposed convolution: output cell o is pixel `first_pixel` plus the sum
     * of o * `pixel_steps`. All zeros otherwise. */
    int64_t first_pixel, pixel_steps[CV_MAX_SPATIAL];

    /* Set by cv_direct_complete. */
    cv_word word;
    const cv_amx *amx; /* if set, its tiles multiply a copy of each block's rows */
    cv_panels weights;
    bool has_dot, staged, rounds_while_packing, streams_weights;
    int64_t tile_rows, block_pixels;
    int64_t call_floats; /* results that are computed before the rest of the epilogue catches up */
    int64_t packed_pixels, packed_pitch; /* the rows that are copied for AMX at a time */
    int64_t tables_offset, packed_offset, staging_offset; /* in bytes of scratch, after the sums */
} cv_direct;

/* Sets the axes of a pointwise product whose input's rows are evenly spaced: one long line. */
void cv_direct_make_line(cv_direct *direct);
/* Packs the node's weights, chooses the blocks, and fills in the rest of `layer`. */
cv_status cv_direct_complete(cv_cpu_plan *plan, const cv_node *node, const cv_grid *grid,
                             const cv_weight_layout *layout, cv_direct *direct);

void cv_direct_compute(const cv_image_layer *layer, const cv_frame *frame,
                       const cv_image_work *work);

static inline int64_t cv_tap_count(const cv_direct *direct) {
    return direct->axes[0].kernel * direct->axes[1].kernel * direct->axes[2].kernel;
}

/* Whether sums pass through scratch memory, rather than being finished in registers. */
static inline bool cv_sums_in_scratch(const cv_direct *direct) {
    return direct->amx || cv_holds_integers(direct->word);
}

/* The input's elements in each word, where it is read in place. */
static inline int64_t cv_word_elements(const cv_direct *direct) {
    return cv_holds_integers(direct->word) ? (int64_t)sizeof(float) : 1;
}

static inline int64_t cv_group_words(const cv_direct *direct) {
    return cv_ceil_div(direct->channels, cv_word_channels(direct->word));
}

/* Everything of a convolution but its weights, which `layout` then describes as if it were not
 * transposed, and cv_direct_complete. */
cv_status cv_direct_start(cv_cpu_plan *plan, const cv_node *node, const cv_grid *grid,
                          cv_finishing finishing, cv_direct *direct, cv_weight_layout *layout);
