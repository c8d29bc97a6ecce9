#include "ops/elementwise.h"

#include "backends/gpu/operators/operators.h"
#include "base/numbers.h"

enum { THREADS = 256 };

static bool suits_every_value(const cv_space *space, const cv_node *node) {
    cv_layout layout;
    for (int i = 0; i < node->input_count; i++)
        if (!cv_space_layout(space, node->inputs[i], &layout))
            return false;
    return cv_space_layout(space, node->outputs[0], &layout);
}

/* Longer rows keep vectors whole and aligned when the last axis is short or odd. */
static cv_space merge_last_axes(cv_space space, const cv_node *node) {
    while (space.axis > 0 && space.axis == space.shape.rank - 1) {
        cv_space merged = space;
        merged.shape.dims[--merged.axis] *= cv_space_channels(&space);
        merged.shape.rank--;
        if (!suits_every_value(&merged, node))
            break;
        space = merged;
    }
    return space;
}

static bool transposes(const cv_space *space, const cv_node *node) {
    for (int i = 0; i < node->input_count; i++) {
        cv_layout layout;
        cv_space_layout(space, node->inputs[i], &layout);
        bool is_whole = cv_shape_count(&node->inputs[i]->shape) == cv_shape_count(&space->shape);
        int64_t pitch = cv_layout_pitch(&layout, &space->shape, space->axis);
        if (is_whole && pitch > 0 && pitch < layout.strides[space->axis])
            return true;
    }
    return false;
}

static cv_status generate(cv_generator *generator, const cv_node *node) {
    cv_space space = merge_last_axes(cv_natural_space(node->outputs[0]), node);
    cv_kernel *kernel = cv_kernel_begin(generator);
    CV_TRY_ALLOC(kernel);
    cv_define_space(kernel, &space);
    cv_define(kernel, "ROWS_FIRST", transposes(&space, node));
    cv_define_divisor(kernel, "ROW_COUNT", cv_space_rows(&space));
    cv_define_finish(kernel, &space, node, NULL);
    int64_t items = cv_space_rows(&space) * cv_ceil_div(cv_space_channels(&space), space.width);
    return cv_kernel_end(kernel, "elementwise.cuh", cv_ceil_div(items, THREADS), THREADS);
}

const cv_gpu_operator cv_gpu_elementwise = {
    .op = &cv_elementwise_op, .takes_epilogue = true, .generate = generate};
