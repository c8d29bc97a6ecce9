/* YOLOX and TResNet cut a photo into blocks of pixels, make each block's cells channels, and
 * convolve those. A larger filter with a larger stride does the same on the photo as it lies. */
#include <string.h>

#include "ops/axes.h"
#include "ops/concat.h"
#include "ops/gather.h"
#include "ops/quantized.h"
#include "ops/view.h"
#include "passes/moves.h"
#include "passes/rewrites.h"

enum { MOST_CHANNELS = 4, WIDEST_FILTER = 8, LONGEST_STRIDE = 4, MOST_MOVES = 6 };
enum { MOST_CELLS = MOST_CHANNELS * LONGEST_STRIDE * LONGEST_STRIDE };

/* One channel's elements, within an image that is taken to be dense. */
typedef struct {
    cv_value *image;
    int64_t offset, image_stride, y_stride, x_stride;
} plane;

/* Returns what the value is a view of, and sets the value's layout in it; or returns NULL. */
static cv_value *find_view(cv_value *value, int moves, cv_layout *layout) {
    const cv_node *node = value->producer;
    if (!node || !cv_is_view(node) || moves == MOST_MOVES) {
        cv_shape_strides(&value->shape, layout->strides);
        return value;
    }
    cv_value *source = find_view(node->inputs[0], moves + 1, layout);
    return cv_follow_view(node, layout) ? source : NULL;
}

/* The value's channels may be several axes, before a reshape joins them. */
static plane find_viewed_plane(cv_value *value, int64_t channel) {
    const int64_t *sizes = value->shape.dims;
    if (value->producer && value->producer->op == &cv_reshape_op)
        value = value->producer->inputs[0];
    const int64_t *dims = value->shape.dims;
    int last = value->shape.rank - 1;
    if (last < 3 || dims[0] != sizes[0] || dims[last - 1] != sizes[2] || dims[last] != sizes[3])
        return (plane){0};
    cv_layout layout = {0};
    cv_value *image = find_view(value, 0, &layout);
    for (int axis = last - 2; axis > 0; channel /= dims[axis--])
        layout.offset += channel % dims[axis] * layout.strides[axis];
    return (plane){image, layout.offset, layout.strides[0], layout.strides[last - 1],
                   layout.strides[last]};
}

static bool picks_channels(const cv_node *node) {
    const cv_gather_attrs *gather = node->attrs;
    if (node->op != &cv_gather_op || gather->axis != 1 || !node->inputs[1]->constant)
        return false;
    const cv_shape *indices = &node->inputs[1]->shape;
    return cv_shape_equal(&node->inputs[0]->shape, &gather->shape) &&
           cv_shape_count(indices) == indices->dims[1] && indices->dims[1] == gather->shape.dims[1];
}

static plane find_plane(cv_value *value, int64_t channel) {
    const cv_node *node = value->producer;
    if (node && picks_channels(node)) {
        channel = cv_tensor_integer(node->inputs[1]->constant, channel);
        if (channel < 0 || channel >= value->shape.dims[1])
            return (plane){0};
        value = node->inputs[0];
    } else if (node && node->op == &cv_concat_op &&
               ((const cv_concat_attrs *)node->attrs)->axis == 1) {
        for (int i = 0; channel >= (value = node->inputs[i])->shape.dims[1]; i++)
            channel -= value->shape.dims[1];
    }
    return find_viewed_plane(value, channel);
}

typedef struct {
    cv_value *image;
    int64_t size; /* of a block's sides */
    struct cell {
        int64_t channel, y, x;
    } cells[MOST_CELLS]; /* that each of the convolution's channels stands for */
} blocks;

/* False unless the channels of `value` are each of a block's cells, once. */
static bool find_blocks(cv_value *value, blocks *found) {
    const int64_t *cut = value->shape.dims;
    plane first = find_plane(value, 0);
    int64_t size = found->size = first.x_stride;
    found->image = first.image;
    if (!first.image || first.image->constant || size < 2 || size > LONGEST_STRIDE)
        return false;
    int64_t channels = cut[1] / size / size, height = cut[2] * size, width = cut[3] * size;
    if (channels > MOST_CHANNELS || channels * size * size != cut[1] ||
        !cv_shape_equal(&first.image->shape, CV_SHAPE(cut[0], channels, height, width)))
        return false;
    bool taken[MOST_CELLS] = {0};
    for (int64_t i = 0; i < cut[1]; i++) {
        plane next = find_plane(value, i);
        struct cell cell = found->cells[i] = (struct cell){
            next.offset / width / height, next.offset / width % height, next.offset % width};
        if (next.image != first.image || next.x_stride != size || next.y_stride != size * width ||
            (cut[0] > 1 && next.image_stride != channels * height * width) ||
            cell.channel >= channels || cell.y >= size || cell.x >= size)
            return false;
        bool *is_taken = &taken[(cell.channel * size + cell.y) * size + cell.x];
        if (*is_taken)
            return false;
        *is_taken = true;
    }
    return true;
}

static cv_value *build_spread_weights(cv_builder *builder, const cv_tensor *weights,
                                      const blocks *found) {
    const int64_t *dims = weights->shape.dims, size = found->size;
    int64_t channels = found->image->shape.dims[1], height = dims[2] * size, width = dims[3] * size;
    cv_value *spread =
        cv_build_blank(builder, weights->type, CV_SHAPE(dims[0], channels, height, width));
    size_t bytes = cv_type_size(weights->type);
    for (int64_t i = 0; spread->constant && i < cv_shape_count(&weights->shape); i++) {
        int64_t x = i % dims[3], y = i / dims[3] % dims[2], filter = i / dims[3] / dims[2];
        struct cell cell = found->cells[filter % dims[1]];
        int64_t row = (filter / dims[1] * channels + cell.channel) * height + y * size + cell.y;
        memcpy((char *)spread->constant->data + (size_t)(row * width + x * size + cell.x) * bytes,
               (const char *)weights->data + (size_t)i * bytes, bytes);
    }
    return spread;
}

/* False unless the window is then still one that a stem may have. */
static bool enlarge(cv_window *window, int64_t size) {
    bool fits = true;
    for (int axis = 0; axis < 2; axis++) {
        window->pad_begin[axis] *= size;
        window->pad_end[axis] *= size;
        fits &= (window->kernel[axis] *= size) <= WIDEST_FILTER &&
                (window->stride[axis] *= size) <= LONGEST_STRIDE && window->dilation[axis] == 1;
    }
    return fits;
}

cv_value *cv_convolve_blocks(cv_builder *builder, cv_node *node) {
    cv_conv_attrs *conv = node->attrs;
    if (!cv_target_of(builder)->pads_channels || cv_float_op(node) != &cv_conv_op ||
        conv->transposed || conv->groups != 1 || !node->inputs[1]->constant)
        return NULL;
    cv_value *cut = node->inputs[0];
    if (cut->shape.rank != 4 || cv_shape_count(&cut->shape) == 0 || !cv_value_only_user(cut))
        return NULL;
    const cv_node *rounding = cut->producer;
    if (rounding && (rounding->op != &cv_requantize_op || rounding->input_count != 1))
        rounding = NULL;
    blocks found = {0};
    cv_window window = conv->window;
    if (!find_blocks(rounding ? rounding->inputs[0] : cut, &found) || !enlarge(&window, found.size))
        return NULL;
    conv->window = window;
    node->inputs[0] =
        rounding ? CV_BUILD(builder, rounding->op, rounding->attrs, found.image) : found.image;
    node->inputs[1] = build_spread_weights(builder, node->inputs[1]->constant, &found);
    return NULL;
}
