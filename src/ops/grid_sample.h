/* Samples x [N, C, spatial...] at the points of grid [N, out..., D], giving [N, C, out...]. D is
 * the number of spatial axes, 1 to 3, and a point lists its coordinates last axis first. Both
 * inputs are floats, perhaps of different types.
 *
 * On an axis of I cells, coordinate g stands at p = (g + 1) / 2 * (I - 1) with aligned corners,
 * and at ((g + 1) * I - 1) / 2 without. Nearest sampling rounds halves to even; cubic sampling
 * uses cv_cubic_weight with a = -0.75. The border rule applies to each cell that is read. A point
 * with a coordinate that is not finite gives 0. */
#pragma once

#include "ops/interpolate.h"
#include "ops/resize.h"

typedef enum {
    CV_BORDER_ZEROS,
    CV_BORDER_EDGE,
    /* About cells 0 and I - 1 with aligned corners (CV_PAD_REFLECT), and about the outer edges
     * without (CV_PAD_SYMMETRIC). Nearest sampling reflects p before it rounds. */
    CV_BORDER_REFLECT,
} cv_border;

typedef struct {
    cv_sampling sampling;
    cv_border border;
    bool align_corners;
} cv_grid_sample_attrs;

extern const cv_op cv_grid_sample_op;

/* The composite takes x in any type, and casts the samples back to it. */
extern const cv_op cv_any_grid_sample_op;

#define CV_MAX_SAMPLE_TAPS 4

/* Lists the cells of one axis that coordinate `g` reads, and returns their number. */
int64_t cv_grid_sample_taps(const cv_grid_sample_attrs *attrs, double g, int64_t size,
                            cv_resize_tap *taps);

/* Where coordinate `g` stands, in cells, before the border has its say. */
static inline double cv_grid_sample_position(const cv_grid_sample_attrs *attrs, double g,
                                             int64_t size) {
    double cells = (double)size;
    return attrs->align_corners ? (g + 1) / 2 * (cells - 1) : ((g + 1) * cells - 1) / 2;
}
