/* A volume's first layer has too few channels to fill a vector, and its input is copied to pad them
 * anyway. That copy puts the taps along the width into the spare channels, so the layer has a
 * fraction of the loads. Flat images have a kernel that does the same on chip. */
#include "ops/axes.h"
#include "ops/conv.h"
#include "ops/pad.h"
#include "ops/view.h"
#include "passes/rewrites.h"

enum { VOLUME_RANK = 5, WIDTH_AXIS = 4, VECTOR = 8 };

static bool has_room_for_taps(const cv_node *node) {
    const cv_conv_attrs *conv = node->attrs;
    const cv_value *volume = node->inputs[0];
    if (node->op != &cv_conv_op || volume->shape.rank != VOLUME_RANK || conv->transposed ||
        conv->groups != 1 || !node->inputs[1]->constant || node->inputs[1]->type != volume->type ||
        cv_shape_count(&volume->shape) == 0 || cv_shape_count(&node->outputs[0]->shape) == 0)
        return false;
    const cv_window *window = &conv->window;
    return window->kernel[CV_WIDTH] > 1 &&
           volume->shape.dims[1] * window->kernel[CV_WIDTH] <= VECTOR &&
           window->pad_begin[CV_WIDTH] >= 0 && window->pad_end[CV_WIDTH] >= 0;
}

/* From [A, C, D, H, W] to [A, C * taps, D, H, places]. */
static cv_value *build_taps(cv_builder *builder, cv_value *x, int64_t taps, int64_t dilation,
                            int64_t places, int64_t stride) {
    const int64_t *dims = x->shape.dims;
    cv_view_attrs view = {*CV_SHAPE(dims[0], dims[1], taps, dims[2], dims[3], places),
                          .source = {0, 1, WIDTH_AXIS, 2, 3, WIDTH_AXIS},
                          .step = {1, 1, dilation, 1, 1, stride}};
    return cv_build_reshape(builder, cv_build_view(builder, x, &view),
                            CV_SHAPE(dims[0], dims[1] * taps, dims[2], dims[3], places));
}

cv_value *cv_widen_stem(cv_builder *builder, cv_node *node) {
    const cv_target *target = cv_target_of(builder);
    if (!target->pads_channels || target->narrow_storage != CV_FLOAT16 || !has_room_for_taps(node))
        return NULL;
    cv_conv_attrs conv = *(const cv_conv_attrs *)node->attrs;
    cv_window *window = &conv.window;
    cv_pad_attrs pad = {.begin[WIDTH_AXIS] = window->pad_begin[CV_WIDTH],
                        .end[WIDTH_AXIS] = window->pad_end[CV_WIDTH]};
    cv_value *volume = node->inputs[0];
    if (pad.begin[WIDTH_AXIS] + pad.end[WIDTH_AXIS] > 0)
        volume = CV_BUILD(builder, &cv_pad_op, &pad, volume);
    int64_t taps = window->kernel[CV_WIDTH];
    volume = build_taps(builder, volume, taps, window->dilation[CV_WIDTH],
                        node->outputs[0]->shape.dims[WIDTH_AXIS], window->stride[CV_WIDTH]);
    cv_value *inputs[] = {volume, build_taps(builder, node->inputs[1], taps, 1, 1, 1),
                          cv_node_input(node, 2)};
    window->kernel[CV_WIDTH] = window->stride[CV_WIDTH] = window->dilation[CV_WIDTH] = 1;
    window->pad_begin[CV_WIDTH] = window->pad_end[CV_WIDTH] = 0;
    return cv_build_list(builder, &cv_conv_op, &conv, inputs, inputs[2] ? 3 : 2);
}
