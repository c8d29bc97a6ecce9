/* Each cell of the image gathers from every window that could cover it, or else from an added zero,
 * and sums what it gathered. */
#include "ops/fold_blocks.h"

#include "base/numbers.h"
#include "ops/checks.h"
#include "ops/gather.h"
#include "ops/pad.h"
#include "ops/plain.h"
#include "ops/reduction.h"
#include "ops/view.h"

typedef struct {
    cv_window window;
    int spatial;
    cv_shape image, windows; /* both [N, C, spatial...] */
    int64_t tap_count, window_count;
} folding;

static cv_status measure(const cv_node *node, folding *fold) {
    const cv_shape *blocks = &node->inputs[0]->shape;
    cv_shape sizes, kernel;
    CV_TRY(cv_require_rank(node->inputs[0], 3, 3, "the input"));
    CV_TRY(cv_read_dims(node->inputs[1], &sizes));
    CV_TRY(cv_read_dims(node->inputs[2], &kernel));
    CV_TRY(cv_shape_check(&kernel));
    CV_REQUIRE(kernel.rank == sizes.rank, "the block and the image differ in rank");
    fold->window = ((const cv_fold_blocks_attrs *)node->attrs)->window;
    for (int axis = 0; axis < cv_min(kernel.rank, CV_MAX_SPATIAL); axis++)
        fold->window.kernel[axis] = kernel.dims[axis];
    fold->spatial = sizes.rank;
    fold->tap_count = cv_shape_count(&kernel);
    fold->image = *CV_SHAPE(blocks->dims[0], blocks->dims[1] / cv_max(fold->tap_count, 1));
    CV_TRY(cv_shape_append(&fold->image, &sizes, 0, sizes.rank));
    CV_TRY(cv_shape_check(&fold->image));
    CV_TRY(cv_window_check(&fold->window, &fold->image));
    CV_TRY(cv_window_require_cells(&fold->image));
    fold->windows = fold->image;
    CV_TRY(cv_window_slide(&fold->window, false, &fold->windows));
    fold->window_count = cv_shape_span(&fold->windows, 2, fold->windows.rank);
    return cv_require_shape(
        node->inputs[0],
        CV_SHAPE(blocks->dims[0], fold->image.dims[1] * fold->tap_count, fold->window_count),
        "the input");
}

/* The element of a channel's blocks that `cell` gets from the window that stands `back` before the
 * last one to start at or before it. The added zero if there is none. */
static int64_t source_of(const folding *fold, const int64_t *back, const int64_t *cell) {
    const cv_window *window = &fold->window;
    int64_t tap = 0, number = 0;
    for (int axis = 0; axis < fold->spatial; axis++) {
        int64_t padded = cell[axis] + window->pad_begin[axis], count = fold->windows.dims[2 + axis];
        int64_t index = padded / window->stride[axis] - back[axis];
        int64_t within = padded - index * window->stride[axis];
        if (index < 0 || index >= count || within % window->dilation[axis] != 0 ||
            within >= cv_window_extent(window, axis))
            return fold->tap_count * fold->window_count;
        tap = tap * window->kernel[axis] + within / window->dilation[axis];
        number = number * count + index;
    }
    return tap * fold->window_count + number;
}

/* The sources as [windows that could cover a cell, cells]. */
static cv_status list_sources(cv_builder *builder, const folding *fold, cv_value **sources) {
    cv_cursor pairs = {.shape.rank = 2 * fold->spatial};
    for (int axis = 0; axis < fold->spatial; axis++) {
        pairs.shape.dims[axis] =
            cv_ceil_div(cv_window_extent(&fold->window, axis), fold->window.stride[axis]);
        pairs.shape.dims[fold->spatial + axis] = fold->image.dims[2 + axis];
    }
    CV_TRY(cv_shape_check(&pairs.shape));
    int64_t count = cv_shape_count(&pairs.shape),
            depth = cv_shape_span(&pairs.shape, 0, fold->spatial);
    CV_TRY(cv_builder_spend(builder, count));
    *sources = cv_build_blank(builder, CV_INT64, CV_SHAPE(depth, count / depth));
    CV_TRY(builder->status);
    for (int64_t i = 0; i < count; i++, cv_cursor_advance(&pairs))
        cv_tensor_set_integer((*sources)->constant, i,
                              source_of(fold, pairs.position, pairs.position + fold->spatial));
    return CONVOLT_OK;
}

static cv_status lower(cv_builder *builder, const cv_node *node, cv_value **results) {
    folding fold;
    cv_value *sources;
    CV_TRY(measure(node, &fold));
    CV_TRY(list_sources(builder, &fold, &sources));
    cv_value *x = cv_build_reshape(builder, node->inputs[0],
                                   CV_SHAPE(cv_shape_span(&fold.image, 0, 2),
                                            cv_size_product(fold.tap_count, fold.window_count)));
    x = CV_BUILD(builder, &cv_pad_op, &(cv_pad_attrs){.end[1] = 1}, x);
    x = CV_BUILD(builder, &cv_take_op, &(cv_take_attrs){1}, x, sources);
    results[0] =
        cv_build_reshape(builder, cv_build_reduce(builder, CV_REDUCE_SUM, x, 1U << 1), &fold.image);
    return builder->status;
}

const cv_op cv_fold_blocks_op = {
    .name = "fold_blocks",
    .attrs_size = sizeof(cv_fold_blocks_attrs),
    .required_inputs = 3,
    .deciding_inputs = CV_INPUT_BIT(1) | CV_INPUT_BIT(2),
    .lower = lower,
};
