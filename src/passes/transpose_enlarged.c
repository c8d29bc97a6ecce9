/* A convolution of an image whose cells a nearest resize has repeated is a transposed convolution
 * of the small image. Taps that fall on the same cell are added up: a 3x3 filter after a doubling
 * has 4 taps left for each output, in place of 9. */
#include <string.h>

#include "ops/axes.h"
#include "ops/conv.h"
#include "ops/resize.h"
#include "passes/rewrites.h"

enum {
    MOST_REPEATS = 4,
    LARGEST_KERNEL = 7,
    MOST_TAPS = (LARGEST_KERNEL + MOST_REPEATS - 1) * (LARGEST_KERNEL + MOST_REPEATS - 1),
    /* With fewer, memory limits the layer; and each plan must make the weights. */
    FEWEST_CHANNELS = 64,
    FEWEST_SOURCE_PIXELS = 4096,
};

static bool transpose_window(const cv_node *resize, cv_window *window) {
    for (int axis = 0; axis < 2; axis++) {
        int64_t repeats = cv_resize_repeats(resize, axis), reach = window->kernel[axis] - 1;
        if (repeats < 2 || repeats > MOST_REPEATS || reach < 2 || reach >= LARGEST_KERNEL ||
            window->stride[axis] != 1 || window->dilation[axis] != 1 ||
            window->pad_begin[axis] > reach || window->pad_end[axis] > reach ||
            window->pad_begin[axis] < 0 || window->pad_end[axis] < 0)
            return false;
        window->kernel[axis] += repeats - 1;
        window->stride[axis] = repeats;
        window->pad_begin[axis] = reach - window->pad_begin[axis];
        window->pad_end[axis] = reach - window->pad_end[axis];
    }
    return true;
}

/* Each tap reaches back from every repeat of a cell. */
static void spread_filter(const cv_tensor *weights, int64_t filter, const cv_window *window,
                          double *taps) {
    int64_t height = weights->shape.dims[2], width = weights->shape.dims[3];
    for (int64_t tap = 0; tap < height * width; tap++) {
        double weight = cv_tensor_real(weights, filter * height * width + tap);
        double *corner =
            taps + (height - 1 - tap / width) * window->kernel[1] + width - 1 - tap % width;
        for (int64_t y = 0; y < window->stride[0]; y++)
            for (int64_t x = 0; x < window->stride[1]; x++)
                corner[y * window->kernel[1] + x] += weight;
    }
}

static cv_value *build_weights(cv_builder *builder, const cv_tensor *weights,
                               const cv_window *window) {
    const int64_t *dims = weights->shape.dims;
    cv_value *spread = cv_build_blank(
        builder, weights->type, CV_SHAPE(dims[1], dims[0], window->kernel[0], window->kernel[1]));
    int64_t count = window->kernel[0] * window->kernel[1];
    for (int64_t filter = 0; spread->constant && filter < dims[0] * dims[1]; filter++) {
        double taps[MOST_TAPS];
        memset(taps, 0, (size_t)count * sizeof *taps);
        spread_filter(weights, filter, window, taps);
        int64_t first = (filter % dims[1] * dims[0] + filter / dims[1]) * count;
        for (int64_t i = 0; i < count; i++)
            cv_tensor_set_real(spread->constant, first + i, taps[i]);
    }
    return spread;
}

cv_value *cv_transpose_enlarged(cv_builder *builder, cv_node *node) {
    const cv_node *resize = node->op == &cv_conv_op ? node->inputs[0]->producer : NULL;
    if (!cv_target_of(builder)->transposes_enlarged || !resize || resize->op != &cv_resize_op ||
        !cv_value_only_user(node->inputs[0]))
        return NULL;
    cv_conv_attrs conv = *(const cv_conv_attrs *)node->attrs;
    cv_value *small = resize->inputs[0];
    const cv_value *weights = node->inputs[1];
    if (conv.transposed || conv.groups != 1 || !weights->constant || weights->type != small->type ||
        weights->shape.dims[0] < FEWEST_CHANNELS || weights->shape.dims[1] < FEWEST_CHANNELS ||
        cv_shape_count(&small->shape) < FEWEST_SOURCE_PIXELS * weights->shape.dims[1] ||
        !transpose_window(resize, &conv.window) ||
        cv_largest_magnitude(weights->constant) * MOST_REPEATS * MOST_REPEATS > CV_LARGEST_HALF)
        return NULL;
    conv.transposed = true;
    return CV_BUILD(builder, &cv_conv_op, &conv, small,
                    build_weights(builder, weights->constant, &conv.window),
                    cv_node_input(node, 2));
}
