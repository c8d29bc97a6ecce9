#include "ops/pool.h"

#include "base/numbers.h"
#include "ops/checks.h"
#include "ops/plain.h"

/* ONNX's shape inference rounds toward zero, so an axis that is short of the window by less than a
 * stride still has one. */
static void pad_short_axes(cv_window *window, const cv_shape *shape) {
    for (int axis = 0; axis < shape->rank - 2; axis++) {
        int64_t lack = cv_window_extent(window, axis) - window->pad_begin[axis] -
                       shape->dims[2 + axis] - window->pad_end[axis];
        if (lack > 0 && lack < window->stride[axis])
            window->pad_end[axis] += lack;
    }
}

static cv_status infer(cv_node *node) {
    cv_pool_attrs *attrs = node->attrs;
    const cv_value *x = node->inputs[0];
    cv_shape shape = x->shape;
    CV_TRY((attrs->kind == CV_POOL_MAX ? cv_require_number : cv_require_float)(x, "the input"));
    CV_TRY(cv_window_check(&attrs->window, &shape));
    CV_TRY(cv_window_require_cells(&shape));
    if (attrs->window.auto_pad != CV_PAD_EXPLICIT)
        attrs->ceil_mode = false;
    else if (!attrs->ceil_mode)
        pad_short_axes(&attrs->window, &shape);
    CV_TRY(cv_window_slide(&attrs->window, attrs->ceil_mode, &shape));
    if (node->output_count > 1)
        CV_TRY(cv_set_output(node, 1, CV_INT64, &shape));
    return cv_set_output(node, 0, x->type, &shape);
}

/* The cells of the input that one window covers. */
typedef struct {
    cv_cursor cells;
    int64_t count;
    double padded_count;
} footprint;

/* How many of an axis's taps, the first of which stands at `origin`, stand before `limit`. */
static int64_t taps_before(const cv_window *window, int axis, int64_t origin, int64_t limit) {
    int64_t taps = cv_ceil_div(cv_max(limit - origin, 0), window->dilation[axis]);
    return cv_min(taps, window->kernel[axis]);
}

static footprint locate(const cv_geometry *geometry, int64_t pixel) {
    const cv_window *window = &geometry->window;
    footprint found = {.cells.shape.rank = CV_MAX_SPATIAL, .count = 1, .padded_count = 1};
    int64_t stride = 1;
    for (int axis = CV_WIDTH; axis >= 0; axis--) {
        int64_t size = geometry->in[axis];
        int64_t origin =
            pixel % geometry->out[axis] * window->stride[axis] - window->pad_begin[axis];
        int64_t skipped = taps_before(window, axis, origin, 0);
        int64_t inside = taps_before(window, axis, origin, size) - skipped;
        found.cells.shape.dims[axis] = inside;
        found.cells.strides[axis] = window->dilation[axis] * stride;
        if (inside > 0)
            found.cells.offset += (origin + skipped * window->dilation[axis]) * stride;
        found.count *= inside;
        found.padded_count *=
            (double)taps_before(window, axis, origin, size + window->pad_end[axis]);
        pixel /= geometry->out[axis];
        stride *= size;
    }
    return found;
}

static double average(const cv_tensor *x, int64_t plane, footprint *window, bool count_padding) {
    double sum = 0, divisor = count_padding ? window->padded_count : (double)window->count;
    for (int64_t i = 0; i < window->count; i++, cv_cursor_advance(&window->cells))
        sum += cv_tensor_real(x, plane + window->cells.offset);
    return divisor > 0 ? sum / divisor : 0;
}

/* The first maximum's offset in its plane, or -1 if the window lies wholly in the padding. */
static int64_t find_maximum(const cv_tensor *x, int64_t plane, footprint *window) {
    int64_t best = -1;
    for (int64_t i = 0; i < window->count; i++, cv_cursor_advance(&window->cells))
        if (best < 0 || cv_element_beats(x, plane + window->cells.offset, plane + best, true))
            best = window->cells.offset;
    return best;
}

static int64_t column_major(const int64_t sizes[CV_MAX_SPATIAL], int64_t offset) {
    int64_t result = 0;
    for (int axis = CV_WIDTH; axis >= 0; offset /= sizes[axis--])
        result = result * sizes[axis] + offset % sizes[axis];
    return result;
}

static cv_status evaluate(const cv_node *node, const cv_tensor *const *inputs,
                          cv_tensor *const *outputs) {
    const cv_pool_attrs *attrs = node->attrs;
    const cv_tensor *x = inputs[0];
    cv_tensor *y = outputs[0];
    cv_geometry geometry = cv_window_geometry(&attrs->window, node);
    int64_t in_plane = cv_shape_span(&x->shape, 2, x->shape.rank);
    int64_t out_plane = cv_shape_span(&y->shape, 2, y->shape.rank);
    for (int64_t i = 0, count = cv_shape_count(&y->shape); i < count; i++) {
        int64_t plane = i / out_plane * in_plane;
        footprint window = locate(&geometry, i % out_plane);
        if (attrs->kind == CV_POOL_AVERAGE) {
            cv_tensor_set_real(y, i, average(x, plane, &window, attrs->count_padding));
            continue;
        }
        int64_t best = find_maximum(x, plane, &window);
        if (best < 0)
            cv_set_extreme(y, i, false);
        else
            cv_copy_elements(y, i, x, plane + best, 1);
        if (best >= 0 && attrs->column_major_indices)
            best = column_major(geometry.in, best);
        if (node->output_count > 1)
            cv_tensor_set_integer(outputs[1], i, best < 0 ? -1 : plane + best);
    }
    return CONVOLT_OK;
}

static double arithmetic(const cv_node *node) {
    const cv_pool_attrs *attrs = node->attrs;
    double operations = (double)cv_shape_count(&node->outputs[0]->shape);
    for (int axis = 0; axis < node->outputs[0]->shape.rank - 2; axis++)
        operations *= (double)attrs->window.kernel[axis];
    return operations;
}

const cv_op cv_pool_op = {
    .name = "pool",
    .attrs_size = sizeof(cv_pool_attrs),
    .required_inputs = 1,
    .infer = infer,
    .carries_axis = cv_carries_images,
    .evaluate = evaluate,
    .arithmetic = arithmetic,
};
