/* A transformer's first layer convolves patches that do not overlap. Its image has too few channels
 * to fill a vector, so each patch is copied into a row, and the layer becomes a matrix product. */
#include "ops/axes.h"
#include "ops/conv.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/rearrange.h"
#include "ops/view.h"
#include "passes/rewrites.h"

enum { MOST_CHANNELS = 4, NARROWEST_PATCH = 5 };

static bool takes_patches(const cv_node *node) {
    const cv_conv_attrs *conv = node->attrs;
    const cv_shape *image = &node->inputs[0]->shape;
    if (node->op != &cv_conv_op || conv->transposed || conv->groups != 1 ||
        image->dims[1] > MOST_CHANNELS || !node->inputs[1]->constant ||
        node->inputs[1]->type != node->inputs[0]->type || cv_shape_count(image) == 0)
        return false;
    const cv_window *window = &conv->window;
    for (int axis = 0; axis < image->rank - 2; axis++)
        if (window->kernel[axis] != window->stride[axis] || window->dilation[axis] != 1 ||
            window->pad_begin[axis] || window->pad_end[axis])
            return false;
    return window->kernel[image->rank - 3] >= NARROWEST_PATCH;
}

/* [N, patches along each axis..., elements of a patch] */
static cv_value *build_rows(cv_builder *builder, const cv_node *node) {
    const cv_shape *weights = &node->inputs[1]->shape, *result = &node->outputs[0]->shape;
    int axes = result->rank - 2, order[CV_MAX_RANK] = {0};
    cv_value *image = node->inputs[0];
    cv_shape split = {2 + 2 * axes, {result->dims[0], weights->dims[1]}};
    cv_shape rows = {result->rank, {result->dims[0]}};
    order[1 + axes] = 1;
    for (int axis = 0; axis < axes; axis++) {
        int64_t count = result->dims[2 + axis], size = weights->dims[2 + axis];
        image = cv_build_slice(builder, image, 2 + axis, 0, count * size);
        rows.dims[1 + axis] = split.dims[2 + 2 * axis] = count;
        split.dims[3 + 2 * axis] = size;
        order[1 + axis] = 2 + 2 * axis;
        order[2 + axes + axis] = 3 + 2 * axis;
    }
    rows.dims[1 + axes] = cv_shape_span(weights, 1, weights->rank);
    image = cv_build_transpose(builder, cv_build_reshape(builder, image, &split), order);
    return cv_build_reshape(builder, image, &rows);
}

cv_value *cv_multiply_patches(cv_builder *builder, cv_node *node) {
    if (!cv_target_of(builder)->pads_channels || !takes_patches(node))
        return NULL;
    cv_value *weights = node->inputs[1], *bias = cv_node_input(node, 2);
    const cv_shape *shape = &weights->shape;
    weights = cv_build_reshape(builder, weights,
                               CV_SHAPE(shape->dims[0], cv_shape_span(shape, 1, shape->rank)));
    cv_value *tokens = CV_BUILD(builder, &cv_matmul_op, &(cv_matmul_attrs){true},
                                build_rows(builder, node), weights);
    return cv_build_move_axis(
        builder, bias ? cv_build_binary(builder, CV_FN_ADD, tokens, bias) : tokens, -1, 1);
}
