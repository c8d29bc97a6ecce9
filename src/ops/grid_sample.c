#include "ops/grid_sample.h"

#include <math.h>

#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/pad.h"
#include "ops/plain.h"
#include "ops/resize.h"
#include "ops/window.h"

static cv_status infer(cv_node *node) {
    const cv_value *x = node->inputs[0], *grid = node->inputs[1];
    int rank = x->shape.rank;
    CV_TRY(cv_require_float(x, "the input"));
    CV_TRY(cv_require_float(grid, "the grid"));
    CV_TRY(cv_require_rank(x, 3, 2 + CV_MAX_SPATIAL, "the input"));
    CV_REQUIRE(grid->shape.rank == rank && grid->shape.dims[0] == x->shape.dims[0] &&
                   grid->shape.dims[rank - 1] == rank - 2 && cv_shape_span(&x->shape, 2, rank) > 0,
               "a grid of shape %s cannot sample an input of shape %s",
               cv_shape_print(&grid->shape).chars, cv_shape_print(&x->shape).chars);
    cv_shape shape = x->shape;
    for (int axis = 2; axis < rank; axis++)
        shape.dims[axis] = grid->shape.dims[axis - 1];
    return cv_set_output(node, 0, x->type, &shape);
}

enum { MOST_TAPS = CV_MAX_SAMPLE_TAPS };

static double reflect(double p, double low, double high) {
    double span = high - low, folded = span > 0 ? fmod(fabs(p - low), 2 * span) : 0;
    return low + (folded > span ? 2 * span - folded : folded);
}

int64_t cv_grid_sample_taps(const cv_grid_sample_attrs *attrs, double g, int64_t size,
                            cv_resize_tap *taps) {
    if (!isfinite(g))
        return 0;
    double cells = (double)size, margin = attrs->align_corners ? 0 : 0.5;
    double p = cv_grid_sample_position(attrs, g, size);
    cv_pad_mode mode = attrs->border == CV_BORDER_ZEROS ? CV_PAD_CONSTANT : CV_PAD_EDGE;
    if (attrs->border == CV_BORDER_REFLECT) {
        mode = attrs->align_corners ? CV_PAD_REFLECT : CV_PAD_SYMMETRIC;
        p = reflect(p, -margin, cells - 1 + margin);
    }
    p = fmin(fmax(p, -MOST_TAPS), cells + MOST_TAPS);
    if (attrs->sampling == CV_SAMPLE_NEAREST)
        p = nearbyint(p);

    int64_t reach = attrs->sampling == CV_SAMPLE_CUBIC ? 2 : 1, count = 0;
    for (int64_t i = (int64_t)floor(p) - reach + 1; i <= (int64_t)floor(p) + reach; i++) {
        double distance = fabs((double)i - p);
        double weight = reach == 2 ? cv_cubic_weight(distance, -0.75) : 1 - distance;
        int64_t cell = cv_pad_source(mode, i, size);
        if (cell >= 0 && weight != 0)
            taps[count++] = (cv_resize_tap){cell, weight};
    }
    return count;
}

/* `choices` has each axis's number of taps as its shape. */
static double blend(const cv_tensor *x, int64_t plane, cv_resize_tap taps[][MOST_TAPS],
                    cv_cursor *choices) {
    double sum = 0;
    for (int64_t left = cv_shape_count(&choices->shape); left > 0; left--) {
        int64_t index = plane;
        double weight = 1;
        for (int axis = 0; axis < choices->shape.rank; axis++) {
            const cv_resize_tap *tap = &taps[axis][choices->position[axis]];
            index = index * x->shape.dims[2 + axis] + tap->index;
            weight *= tap->weight;
        }
        sum += weight * cv_tensor_real(x, index);
        cv_cursor_advance(choices);
    }
    return sum;
}

static cv_status evaluate(const cv_node *node, const cv_tensor *const *inputs,
                          cv_tensor *const *outputs) {
    const cv_tensor *x = inputs[0], *grid = inputs[1];
    int spatial = x->shape.rank - 2;
    int64_t channels = x->shape.dims[1], points = cv_shape_span(&grid->shape, 1, 1 + spatial);
    for (int64_t point = 0; point < x->shape.dims[0] * points; point++) {
        cv_resize_tap taps[CV_MAX_SPATIAL][MOST_TAPS] = {0};
        cv_cursor choices = {.shape.rank = spatial};
        for (int axis = 0; axis < spatial; axis++) {
            double g = cv_tensor_real(grid, (point + 1) * spatial - 1 - axis);
            choices.shape.dims[axis] =
                cv_grid_sample_taps(node->attrs, g, x->shape.dims[2 + axis], taps[axis]);
        }
        for (int64_t c = 0; c < channels; c++) {
            int64_t plane = point / points * channels + c;
            cv_tensor_set_real(outputs[0], plane * points + point % points,
                               blend(x, plane, taps, &choices));
        }
    }
    return CONVOLT_OK;
}

static int carries_axis(const cv_node *node, cv_axis_path path) {
    (void)node;
    return path.axis == 0 ? 0 : CV_MIXED_AXIS;
}

const cv_op cv_grid_sample_op = {
    .name = "grid_sample",
    .attrs_size = sizeof(cv_grid_sample_attrs),
    .required_inputs = 2,
    .infer = infer,
    .carries_axis = carries_axis,
    .evaluate = evaluate,
};

static cv_status lower(cv_builder *builder, const cv_node *node, cv_value **results) {
    cv_value *x = node->inputs[0];
    cv_value *real = cv_type_is_float(x->type) ? x : cv_build_widened(builder, x);
    cv_value *samples = CV_BUILD(builder, &cv_grid_sample_op, node->attrs, real, node->inputs[1]);
    results[0] = cv_build_cast(builder, samples, x->type);
    return builder->status;
}

const cv_op cv_any_grid_sample_op = {
    .name = "grid_sample",
    .attrs_size = sizeof(cv_grid_sample_attrs),
    .required_inputs = 2,
    .lower = lower,
};
