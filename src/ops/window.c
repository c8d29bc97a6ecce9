#include "ops/window.h"

#include "base/numbers.h"
#include "ops/checks.h"

cv_window cv_window_default(void) {
    return (cv_window){.kernel = {1, 1, 1}, .stride = {1, 1, 1}, .dilation = {1, 1, 1}};
}

cv_geometry cv_window_geometry(const cv_window *window, const cv_node *node) {
    const cv_shape *in = &node->inputs[0]->shape, *out = &node->outputs[0]->shape;
    cv_geometry geometry = {
        .batch = in->dims[0],
        .in_channels = in->dims[1],
        .out_channels = out->dims[1],
        .in = {1, 1, 1},
        .out = {1, 1, 1},
        .window = cv_window_default(),
    };
    int spatial = in->rank - 2;
    for (int from = 0, to = CV_MAX_SPATIAL - spatial; from < spatial; from++, to++) {
        geometry.in[to] = in->dims[2 + from];
        geometry.out[to] = out->dims[2 + from];
        geometry.window.kernel[to] = window->kernel[from];
        geometry.window.stride[to] = window->stride[from];
        geometry.window.dilation[to] = window->dilation[from];
        geometry.window.pad_begin[to] = window->pad_begin[from];
        geometry.window.pad_end[to] = window->pad_end[from];
    }
    return geometry;
}

static cv_status check_range(const char *name, int64_t value, int64_t least) {
    if (value < least || value > CV_MAX_WINDOW)
        return cv_fail(CONVOLT_INVALID_MODEL,
                       "%s %" PRId64 " is outside the range %" PRId64 " to %" PRId64, name, value,
                       least, CV_MAX_WINDOW);
    return CONVOLT_OK;
}

cv_status cv_window_check(const cv_window *window, const cv_shape *input) {
    if (input->rank > 2 + CV_MAX_SPATIAL)
        return cv_fail(CONVOLT_UNSUPPORTED, "windows of more than %d dimensions are not supported",
                       CV_MAX_SPATIAL);
    CV_REQUIRE(input->rank > 2, "the input needs batch, channel and spatial axes, but has shape %s",
               cv_shape_print(input).chars);
    for (int axis = 0; axis < input->rank - 2; axis++) {
        CV_TRY(check_range("kernel size", window->kernel[axis], 1));
        CV_TRY(check_range("stride", window->stride[axis], 1));
        CV_TRY(check_range("dilation", window->dilation[axis], 1));
        CV_TRY(check_range("padding", window->pad_begin[axis], -CV_MAX_WINDOW));
        CV_TRY(check_range("padding", window->pad_end[axis], -CV_MAX_WINDOW));
    }
    CV_REQUIRE(window->rank == 0 || window->rank == input->rank - 2,
               "a %d-D window does not suit an input of shape %s", window->rank,
               cv_shape_print(input).chars);
    return CONVOLT_OK;
}

int64_t cv_window_extent(const cv_window *window, int axis) {
    return (window->kernel[axis] - 1) * window->dilation[axis] + 1;
}

void cv_window_share_padding(cv_window *window, int axis, int64_t total) {
    int64_t shared = cv_max(total, 0);
    window->pad_begin[axis] = window->auto_pad == CV_PAD_SAME_UPPER ? shared / 2 : (shared + 1) / 2;
    window->pad_end[axis] = total - window->pad_begin[axis];
}

cv_status cv_window_require_cells(const cv_shape *input) {
    for (int axis = 2; axis < input->rank; axis++)
        CV_REQUIRE(input->dims[axis] > 0, "a window does not fit axis %d, which is empty", axis);
    return CONVOLT_OK;
}

cv_status cv_window_slide(cv_window *window, bool ceil_mode, cv_shape *shape) {
    for (int axis = 0; axis < shape->rank - 2; axis++) {
        int64_t size = shape->dims[2 + axis], stride = window->stride[axis];
        int64_t extent = cv_window_extent(window, axis);
        if (window->auto_pad != CV_PAD_EXPLICIT) {
            int64_t needed = (cv_ceil_div(size, stride) - 1) * stride + extent - size;
            cv_window_share_padding(window, axis, cv_max(needed, 0));
            if (size == 0)
                continue;
        }
        int64_t padded = size + window->pad_begin[axis] + window->pad_end[axis];
        int64_t room = padded - extent + (ceil_mode ? stride - 1 : 0);
        CV_REQUIRE(room >= 0,
                   "a window of %" PRId64 " does not fit axis %d, of size %" PRId64 " (%" PRId64
                   " with padding)",
                   extent, 2 + axis, size, padded);
        int64_t count = room / stride + 1;
        bool last_starts_in_padding = (count - 1) * stride >= size + window->pad_begin[axis];
        shape->dims[2 + axis] = count - (ceil_mode && last_starts_in_padding);
    }
    window->auto_pad = CV_PAD_EXPLICIT;
    return cv_window_check(window, shape);
}
