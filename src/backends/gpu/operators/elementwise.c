#include "ops/elementwise.h"

#include "backends/gpu/operators/operators.h"

enum {
    MISALIGNED_WIDTH = 2,
    SHORT_BYTES = 4,
    MOST_LOADED_BYTES = 32,
    SECTOR_BYTES = 32,
    MOST_REORDERED = 4
};

/* Longer rows keep vectors whole and aligned when the last axis is short or odd. */
static cv_space merge_last_axes(cv_space space, const cv_node *node) {
    while (space.axis > 0 && space.axis == space.shape.rank - 1) {
        cv_space merged = space;
        merged.shape.dims[--merged.axis] *= cv_space_channels(&space);
        merged.shape.rank--;
        if (!cv_space_suits(&merged, node))
            break;
        space = merged;
    }
    return space;
}

/* Where a plain output has a channels-last input, vectors follow the input's channels. The rows
 * then run along the output's lines, so that both sides are read and written in order. */
static cv_space choose_space(const cv_node *node) {
    /* A grey image's pixels are written with their padding, since part of a vector is slower. */
    const cv_value *result = node->outputs[0];
    bool is_grey = result->shape.rank > 2 && result->shape.dims[1] == 1;
    int64_t spare = is_grey ? cv_layout_spare(&result->layout, &result->shape, 1) : 0;
    if (spare > 0)
        return cv_space_of(result, 1, cv_vector_width(1 + spare, result->layout.buffer->storage));
    cv_space space = cv_natural_space(node->outputs[0]);
    for (int i = 0; space.axis == space.shape.rank - 1 && i < node->input_count; i++) {
        const cv_value *input = node->inputs[i];
        if (!cv_shape_equal(&input->shape, &space.shape))
            continue;
        cv_space other = cv_natural_space(input);
        if (other.axis == space.axis || space.shape.dims[space.axis] < 8)
            break;
        return other;
    }
    return merge_last_axes(space, node);
}

static cv_status generate_in_order(cv_generator *generator, const cv_node *node) {
    cv_space space = choose_space(node);
    /* A warp's loads of a wider type would each touch many cache lines. */
    for (int i = 0; i < node->input_count; i++) {
        const cv_value *input = node->inputs[i];
        while (cv_shape_equal(&input->shape, &space.logical) &&
               space.width * cv_type_size(input->layout.buffer->storage) > MOST_LOADED_BYTES)
            space.width /= 2;
    }
    cv_layout written;
    cv_space_layout(&space, node->outputs[0], &written);
    /* Off their alignment, short vectors keep a warp's stores together. */
    bool is_misaligned = written.strides[space.axis] == 1 && space.width > MISALIGNED_WIDTH &&
                         cv_aligned_run(&space, &written) <= MISALIGNED_WIDTH;
    if (is_misaligned)
        space.width = MISALIGNED_WIDTH;
    /* Short vectors go several to a thread, to keep enough bytes in flight. */
    bool is_short =
        is_misaligned || space.width * cv_type_size(written.buffer->storage) <= SHORT_BYTES;
    bool is_large =
        cv_shape_count(&space.shape) > 4096 * (int64_t)generator->traits.gpu->multiprocessors;
    cv_kernel *kernel = cv_kernel_begin(generator);
    CV_TRY_ALLOC(kernel);
    return cv_end_item_kernel(kernel, &space, node, NULL, is_short && is_large ? 4 : 1,
                              "elementwise.cuh");
}

/* The value, broadcast to `shape`, with its axes in `order`. */
static cv_value reordered(const cv_value *value, const cv_shape *shape, const int *order) {
    cv_value result = *value;
    cv_layout layout = cv_layout_broadcast(&value->layout, &value->shape, shape);
    result.shape.rank = shape->rank;
    for (int axis = 0; axis < shape->rank; axis++) {
        result.shape.dims[axis] = shape->dims[order[axis]];
        result.layout.strides[axis] = layout.strides[order[axis]];
    }
    return result;
}

/* Whether the output's runs are short, and the rest of their sectors belongs to distant rows. That
 * is so where a reshape splits the channels into several axes. */
static bool splits_sectors(const cv_node *node) {
    const cv_value *output = node->outputs[0];
    cv_space space = cv_natural_space(output);
    int64_t channels = cv_space_channels(&space);
    bool splits = false;
    for (int axis = 0; axis < output->shape.rank - 1; axis++)
        splits |= axis != space.axis && output->shape.dims[axis] > 1 &&
                  output->layout.strides[axis] == channels &&
                  channels < cv_layout_pitch(&output->layout, &output->shape, space.axis);
    for (int i = 0; i < node->input_count; i++)
        splits &= !node->inputs[i]->through;
    return splits && !output->through && node->input_count <= MOST_REORDERED &&
           channels * cv_type_size(output->layout.buffer->storage) < SECTOR_BYTES;
}

static cv_status generate(cv_generator *generator, const cv_node *node) {
    if (!splits_sectors(node))
        return generate_in_order(generator, node);
    const cv_value *output = node->outputs[0];
    int order[CV_MAX_RANK];
    for (int axis = 0; axis < output->shape.rank; axis++) {
        int place = axis;
        for (; place > 0 && output->layout.strides[order[place - 1]] < output->layout.strides[axis];
             place--)
            order[place] = order[place - 1];
        order[place] = axis;
    }
    cv_value values[MOST_REORDERED], *inputs[MOST_REORDERED],
        result = reordered(output, &output->shape, order);
    for (int i = 0; i < node->input_count; i++) {
        values[i] = reordered(node->inputs[i], &output->shape, order);
        inputs[i] = &values[i];
    }
    cv_node in_output_order = *node;
    in_output_order.inputs = inputs;
    in_output_order.outputs = (cv_value *[]){&result};
    return generate_in_order(generator, &in_output_order);
}

const cv_gpu_operator cv_gpu_elementwise = {
    .op = &cv_elementwise_op, .takes_epilogue = true, .generate = generate};
