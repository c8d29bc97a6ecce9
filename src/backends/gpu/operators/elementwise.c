#include "ops/elementwise.h"

#include "backends/gpu/operators/operators.h"

enum { MISALIGNED_WIDTH = 2, MOST_LOADED_BYTES = 32 };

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

static cv_status generate(cv_generator *generator, const cv_node *node) {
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
    bool is_large =
        cv_shape_count(&space.shape) > 4096 * (int64_t)generator->traits.gpu->multiprocessors;
    cv_kernel *kernel = cv_kernel_begin(generator);
    CV_TRY_ALLOC(kernel);
    return cv_end_item_kernel(kernel, &space, node, NULL, is_misaligned && is_large ? 4 : 1,
                              "elementwise.cuh");
}

const cv_gpu_operator cv_gpu_elementwise = {
    .op = &cv_elementwise_op, .takes_epilogue = true, .generate = generate};
