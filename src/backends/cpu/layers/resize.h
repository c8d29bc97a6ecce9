/* Resizing, one axis after the other. */
#pragma once

#include "backends/cpu/layers/kind.h"

/* Output cell i has taps `first_taps[i]` up to `first_taps[i + 1]`. */
typedef struct {
    cv_blend_tap *taps;
    int64_t *first_taps;
} cv_tap_table;

/* What both methods start from. */
typedef struct {
    int64_t height, width;
    cv_tap_table vertical, horizontal; /* the vertical offsets are line numbers */
    cv_view input, output;
    cv_formula epilogue;
} cv_resizing;

/* On grids that have a matrix for each channel, and a row for each line. */
cv_status cv_add_plane_resizing(cv_cpu_plan *plan, const cv_node *node,
                                const cv_resizing *resizing);
