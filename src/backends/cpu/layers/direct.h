/* Convolution as a matrix product whose rows are read where they lie. */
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
    bool has_dot, staged, rounds_in_line, streams_weights;
    int64_t tile_rows, block_pixels;
    int64_t lined_pixels; /* of a block, those that are copied for the tiles at a time */
} cv_direct;

/* Sets the axes of a pointwise product whose input's rows are evenly spaced: one long line. */
void cv_direct_make_line(cv_direct *direct);
/* Packs the node's weights, chooses the blocks, and fills in the rest of `layer`. */
cv_status cv_direct_complete(cv_cpu_plan *plan, const cv_node *node, const cv_grid *grid,
                             const cv_weight_layout *layout, cv_direct *direct);

static inline int64_t cv_group_words(const cv_direct *direct) {
    return cv_ceil_div(direct->channels, cv_word_channels(direct->word));
}

/* Everything of a convolution but its weights, which `layout` then describes as if it were not
 * transposed, and cv_direct_complete. */
cv_status cv_direct_start(cv_cpu_plan *plan, const cv_node *node, const cv_grid *grid,
                          cv_finishing finishing, cv_direct *direct, cv_weight_layout *layout);

bool cv_skipping_padding_pays(const cv_cpu *cpu, const cv_node *node);
cv_status cv_prepare_dilated(cv_cpu_plan *plan, const cv_node *node);

/* Transposed convolution, in phases or, if it has few filters, by spreading products. */
cv_status cv_prepare_phases(cv_cpu_plan *plan, const cv_node *node);
bool cv_can_spread(const cv_node *node);
cv_status cv_prepare_spread(cv_cpu_plan *plan, const cv_node *node);
