/* Weights in the order that kernels read them. Constants are packed once for a session; weights
 * that a run computes are packed by a stage of their own. */
#pragma once

#include "backends/cpu/grid.h"
#include "backends/cpu/split.h"

/* A matrix for each group. It has no padding bytes, since it is hashed. */
typedef struct {
    int64_t offset;
    cv_loops groups, taps;
    int64_t columns, column_stride;
    int64_t channels, channel_stride;
    int64_t panel_vectors; /* at most */
    int64_t word;          /* a cv_word */
    int64_t depth_granule; /* if set, lines of zeros make the depth a multiple of it */
    /* For words of integers: taken from the weights; one, or one for each column. May be NULL. */
    const cv_tensor *zeros;
} cv_weight_layout;

/* Each group's columns are cut into `count` panels of whole vectors. A panel has a line for each
 * tap and word, in that order. Panels are numbered through the groups. */
typedef struct {
    const float *constant; /* or else they lie in the frame's shared memory */
    int64_t shared_offset;
    uint64_t key;
    int64_t count, columns, vectors, lanes; /* of a group */
    int64_t depth;                          /* lines */
} cv_panels;

typedef struct {
    int64_t group;
    cv_range columns;      /* within the group */
    int64_t offset, width; /* in floats; the width is of a line */
} cv_panel;

/* A constant that has no other use may give up its memory to the panels. */
cv_status cv_pack_weights(cv_cpu_plan *plan, const cv_value *value, const cv_weight_layout *layout,
                          cv_panels *panels);
/* A vector, as adjacent floats. An absent one gives panels whose data is NULL. */
cv_status cv_pack_vector(cv_cpu_plan *plan, const cv_value *value, cv_panels *panels);

/* Finds the data that the session keeps under `key`, and holds it for this plan. If `*data` is
 * then NULL, it is the caller's to allocate and fill. */
cv_status cv_hold_weights(cv_cpu_plan *plan, uint64_t key, void ***data);

static inline const float *cv_panels_data(const cv_panels *panels, const cv_frame *frame) {
    if (panels->constant || panels->count == 0)
        return panels->constant;
    return (const float *)(frame->shared + panels->shared_offset);
}

static inline int64_t cv_group_floats(const cv_panels *panels) {
    return panels->vectors * panels->lanes * panels->depth;
}

/* For words of integers: the sum of each column's weights, in whole vectors for each group. */
static inline const int32_t *cv_column_sums(const cv_panels *panels, int64_t groups) {
    return (const int32_t *)panels->constant + groups * cv_group_floats(panels);
}

static inline cv_panel cv_panel_at(const cv_panels *panels, int64_t index) {
    int64_t group = index / panels->count, lanes = panels->lanes;
    cv_range vectors =
        cv_range_share((cv_range){0, panels->vectors}, panels->count, index % panels->count);
    return (cv_panel){group,
                      {vectors.first * lanes, cv_min(vectors.end * lanes, panels->columns)},
                      (group * panels->vectors + vectors.first) * lanes * panels->depth,
                      cv_range_size(vectors) * lanes};
}

/* The panel's first column, counted through the groups. */
static inline int64_t cv_first_column(const cv_panels *panels, cv_panel panel) {
    return panel.group * panels->columns + panel.columns.first;
}

/* The same, where each group's are counted in whole vectors. */
static inline int64_t cv_padded_column(const cv_panels *panels, cv_panel panel) {
    return panel.group * panels->vectors * panels->lanes + panel.columns.first;
}
