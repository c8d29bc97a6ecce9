/* Resamples the last two axes of x [N, C, H, W]. See interpolate.h for other ranks and axes.
 *
 * Along an axis, output cell o stands at the input coordinate, taken in double,
 *     p = (o * multiplier + offset) / divisor.
 * The nearest kinds read cell floor(p) or ceil(p), and take any type. The others take floats, and
 * give cell i the weight filter(|i - p| / stretch), divided by the sum of the weights. A cell
 * outside the axis is read at the nearest edge. */
#pragma once

#include "graph/op.h"

typedef enum {
    CV_RESIZE_FLOOR,
    CV_RESIZE_CEIL,
    CV_RESIZE_LINEAR, /* filter(d) = 1 - d, below 1 */
    CV_RESIZE_CUBIC,  /* filter(d) = cv_cubic_weight(d, cubic_a), below 2 */
} cv_resize_kind;

typedef struct {
    int64_t size; /* of the output */
    double multiplier, offset, divisor;
    double stretch; /* 1, or more when shrinking with antialiasing */
} cv_resize_axis;

typedef struct {
    cv_resize_kind kind;
    cv_resize_axis axes[2]; /* height, width */
    double cubic_a;
    bool exclude_outside; /* cells outside the axis have no weight */
} cv_resize_attrs;

extern const cv_op cv_resize_op;

/* Keys' cubic convolution kernel at distance `d`, which is not negative. */
static inline double cv_cubic_weight(double d, double a) {
    if (d <= 1)
        return ((a + 2) * d - (a + 3)) * d * d + 1;
    return d < 2 ? ((d - 5) * d + 8) * d * a - 4 * a : 0;
}

typedef struct {
    int64_t index; /* inside the axis */
    double weight;
} cv_resize_tap;

/* Where an output cell stands in the input: p. */
double cv_resize_coordinate(const cv_resize_axis *axis, int64_t cell);
/* The most taps that a cell of `axis` (0 or 1) has: 1, 2 or 4 without antialiasing. */
int64_t cv_resize_tap_limit(const cv_resize_attrs *attrs, int axis);
/* Lists what output cell `cell` reads, leaving out zero weights, and returns their number. */
int64_t cv_resize_taps(const cv_resize_attrs *attrs, int axis, int64_t input_size, int64_t cell,
                       cv_resize_tap *taps);
/* How often a resize node repeats each cell along the axis; 0 if that is not all that it does. */
int64_t cv_resize_repeats(const cv_node *node, int axis);
