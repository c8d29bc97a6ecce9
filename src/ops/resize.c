#include "ops/resize.h"

#include <math.h>

#include "base/numbers.h"
#include "ops/checks.h"
#include "ops/plain.h"

static bool is_nearest(const cv_resize_attrs *attrs) {
    return attrs->kind == CV_RESIZE_FLOOR || attrs->kind == CV_RESIZE_CEIL;
}

static double radius(const cv_resize_attrs *attrs, int axis) {
    return (attrs->kind == CV_RESIZE_CUBIC ? 2 : 1) * attrs->axes[axis].stretch;
}

double cv_resize_coordinate(const cv_resize_axis *axis, int64_t cell) {
    return ((double)cell * axis->multiplier + axis->offset) / axis->divisor;
}

int64_t cv_resize_tap_limit(const cv_resize_attrs *attrs, int axis) {
    return is_nearest(attrs) ? 1 : 2 * (int64_t)ceil(radius(attrs, axis));
}

static int64_t clamp_cell(int64_t cell, int64_t size) {
    return cv_min(cv_max(cell, 0), size - 1);
}

int64_t cv_resize_taps(const cv_resize_attrs *attrs, int axis, int64_t input_size, int64_t cell,
                       cv_resize_tap *taps) {
    double p = cv_resize_coordinate(&attrs->axes[axis], cell), sum = 0;
    int64_t nearest = (int64_t)(attrs->kind == CV_RESIZE_CEIL ? ceil(p) : floor(p));
    int64_t reach = cv_resize_tap_limit(attrs, axis) / 2, count = 0;
    for (int64_t i = nearest - reach + 1; i <= nearest + reach; i++) {
        double distance = fabs((double)i - p) / attrs->axes[axis].stretch;
        double weight = attrs->kind == CV_RESIZE_CUBIC ? cv_cubic_weight(distance, attrs->cubic_a)
                                                       : fmax(1 - distance, 0);
        int64_t inside = clamp_cell(i, input_size);
        if (weight != 0 && (inside == i || !attrs->exclude_outside)) {
            taps[count++] = (cv_resize_tap){inside, weight};
            sum += weight;
        }
    }
    for (int64_t i = 0; i < count; i++)
        taps[i].weight /= sum;
    if (count == 0)
        taps[count++] = (cv_resize_tap){clamp_cell(nearest, input_size), 1};
    return count;
}

int64_t cv_resize_repeats(const cv_node *node, int axis) {
    const cv_resize_attrs *resize = node->attrs;
    int64_t size = node->inputs[0]->shape.dims[2 + axis];
    int64_t repeats = resize->axes[axis].size / cv_max(size, 1);
    if (!is_nearest(resize) || repeats * size != resize->axes[axis].size)
        return 0;
    for (int64_t cell = 0; cell < repeats * size; cell++) {
        cv_resize_tap tap;
        if (cv_resize_taps(resize, axis, size, cell, &tap) != 1 || tap.index != cell / repeats)
            return 0;
    }
    return repeats;
}

static cv_status infer(cv_node *node) {
    const cv_resize_attrs *attrs = node->attrs;
    const cv_value *x = node->inputs[0];
    CV_TRY(cv_require_rank(x, 4, 4, "the input"));
    if (!is_nearest(attrs))
        CV_TRY(cv_require_float(x, "the input"));
    cv_shape shape = x->shape;
    for (int i = 0; i < 2; i++) {
        const cv_resize_axis *axis = &attrs->axes[i];
        double bound = 4.0 * (double)shape.dims[2 + i] + 4;
        CV_REQUIRE(axis->size >= 0 && (axis->size == 0 || shape.dims[2 + i] > 0),
                   "cannot resize %" PRId64 " cells to %" PRId64, shape.dims[2 + i], axis->size);
        CV_REQUIRE(axis->size == 0 ||
                       (fabs(cv_resize_coordinate(axis, 0)) <= bound &&
                        fabs(cv_resize_coordinate(axis, axis->size - 1)) <= bound &&
                        (is_nearest(attrs) || (axis->stretch >= 1 && axis->stretch <= bound))),
                   "the sampling points lie far outside the input");
        shape.dims[2 + i] = axis->size;
    }
    return cv_set_output(node, 0, x->type, &shape);
}

typedef struct {
    cv_resize_tap *taps;
    int64_t count;
} tap_list;

static double blend(const cv_tensor *x, int64_t plane, tap_list rows, tap_list columns) {
    double sum = 0;
    for (int64_t i = 0; i < rows.count; i++) {
        int64_t row = plane + rows.taps[i].index * x->shape.dims[3];
        for (int64_t j = 0; j < columns.count; j++)
            sum += rows.taps[i].weight * columns.taps[j].weight *
                   cv_tensor_real(x, row + columns.taps[j].index);
    }
    return sum;
}

static cv_status evaluate(const cv_node *node, const cv_tensor *const *inputs,
                          cv_tensor *const *outputs) {
    const cv_resize_attrs *attrs = node->attrs;
    const cv_tensor *x = inputs[0];
    cv_tensor *y = outputs[0];
    const int64_t *in = x->shape.dims, *out = y->shape.dims;
    int64_t row_limit = cv_resize_tap_limit(attrs, 0);
    cv_resize_tap *taps =
        cv_alloc((size_t)(row_limit + cv_resize_tap_limit(attrs, 1)), sizeof *taps);
    CV_TRY_ALLOC(taps);
    tap_list rows = {.taps = taps}, columns = {.taps = taps + row_limit};
    for (int64_t row = 0; row < out[0] * out[1] * out[2]; row++) {
        int64_t plane = row / out[2] * in[2] * in[3];
        rows.count = cv_resize_taps(attrs, 0, in[2], row % out[2], rows.taps);
        for (int64_t column = 0; column < out[3]; column++) {
            columns.count = cv_resize_taps(attrs, 1, in[3], column, columns.taps);
            if (is_nearest(attrs))
                cv_copy_elements(y, row * out[3] + column, x,
                                 plane + rows.taps->index * in[3] + columns.taps->index, 1);
            else
                cv_tensor_set_real(y, row * out[3] + column, blend(x, plane, rows, columns));
        }
    }
    cv_free(taps);
    return CONVOLT_OK;
}

static double arithmetic(const cv_node *node) {
    const cv_resize_attrs *attrs = node->attrs;
    double outputs = (double)cv_shape_count(&node->outputs[0]->shape);
    if (is_nearest(attrs))
        return outputs;
    return 2 * outputs * (double)cv_resize_tap_limit(attrs, 0) *
           (double)cv_resize_tap_limit(attrs, 1);
}

static int carries_axis(const cv_node *node, cv_axis_path path) {
    (void)node;
    return path.axis < 2 ? path.axis : CV_MIXED_AXIS;
}

const cv_op cv_resize_op = {
    .name = "resize",
    .attrs_size = sizeof(cv_resize_attrs),
    .required_inputs = 1,
    .infer = infer,
    .carries_axis = carries_axis,
    .evaluate = evaluate,
    .arithmetic = arithmetic,
};
