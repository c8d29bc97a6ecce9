#include "ops/unpool.h"

#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/gather.h"
#include "ops/generate.h"
#include "ops/pool.h"
#include "ops/reduction.h"
#include "ops/reshape.h"
#include "ops/scatter.h"
#include "ops/view.h"

enum { MOST_TAPS = 9 }; /* each is a copy of the result's size */

static bool stays_inside(const cv_window *window, const cv_shape *in, const cv_shape *out) {
    for (int axis = 0; axis < in->rank - 2; axis++)
        if (window->pad_begin[axis] != 0 ||
            (out->dims[2 + axis] - 1) * window->stride[axis] + cv_window_extent(window, axis) >
                in->dims[2 + axis])
            return false;
    return true;
}

/* The cells of every window, as [kernel..., pooled...]. */
static cv_view_attrs view_of_taps(const cv_window *window, const cv_shape *pooled) {
    int spatial = pooled->rank - 2;
    cv_view_attrs view = {.shape.rank = spatial + pooled->rank};
    for (int i = 0; i < view.shape.rank; i++) {
        int axis = view.source[i] = i < spatial ? 2 + i : i - spatial;
        view.shape.dims[i] = i < spatial ? window->kernel[i] : pooled->dims[axis];
        view.step[i] = i < spatial ? window->dilation[i] : axis < 2 ? 1 : window->stride[axis - 2];
    }
    return view;
}

/* The offsets in `x` that axes `first` up to `end` of a view of it reach. */
static cv_value *offsets_along(cv_builder *builder, const cv_value *x, const cv_view_attrs *view,
                               int first, int end) {
    int64_t strides[CV_MAX_RANK];
    cv_shape_strides(&x->shape, strides);
    cv_value *sum = cv_build_scalar(builder, CV_INT64, 0);
    for (int i = first; i < end; i++) {
        cv_value *places = cv_build_counter(builder, view->shape.dims[i], i - first, end - first);
        double pitch = (double)view->step[i] * (double)strides[view->source[i]];
        sum = cv_build_binary(builder, CV_FN_ADD, sum,
                              cv_build_with_scalar(builder, CV_FN_MUL, places, pitch));
    }
    return sum;
}

static cv_value *find_positions(cv_builder *builder, cv_value *x, const cv_view_attrs *taps,
                                const cv_shape *pooled) {
    int spatial = pooled->rank - 2;
    int64_t count = cv_shape_span(&taps->shape, 0, spatial);
    cv_value *cells = cv_build_reshape(builder, cv_build_view(builder, x, taps),
                                       CV_SHAPE(count, cv_shape_count(pooled)));
    cv_value *best =
        cv_build_reshape(builder, cv_build_reduce(builder, CV_REDUCE_ARGMAX, cells, 1), pooled);
    cv_value *within =
        cv_build_reshape(builder, offsets_along(builder, x, taps, 0, spatial), CV_SHAPE(count));
    cv_value *planes = offsets_along(builder, x, taps, spatial, spatial + 2);
    cv_value *sum = CV_BUILD(builder, &cv_take_op, NULL, within, best);
    sum =
        cv_build_binary(builder, CV_FN_ADD, sum, CV_BUILD(builder, &cv_align_op, NULL, planes, x));
    return cv_build_binary(builder, CV_FN_ADD, sum,
                           offsets_along(builder, x, taps, spatial + 2, taps->shape.rank));
}

static cv_status lower_with_positions(cv_builder *builder, const cv_node *node,
                                      cv_value **results) {
    cv_value *x = node->inputs[0];
    results[0] = CV_BUILD(builder, &cv_pool_op, node->attrs, x);
    CV_TRY(builder->status);
    const cv_node *pool = results[0]->producer;
    const cv_pool_attrs *attrs = pool ? pool->attrs : NULL;
    if (attrs && !attrs->column_major_indices &&
        stays_inside(&attrs->window, &x->shape, &results[0]->shape)) {
        cv_view_attrs taps = view_of_taps(&attrs->window, &results[0]->shape);
        if (cv_shape_span(&taps.shape, 0, x->shape.rank - 2) <= MOST_TAPS) {
            results[1] = find_positions(builder, x, &taps, &results[0]->shape);
            return builder->status;
        }
    }
    cv_build_node(builder, &cv_pool_op, node->attrs, &x, 1, results, 2);
    return builder->status;
}

const cv_op cv_pool_with_positions_op = {
    .name = "pool",
    .attrs_size = sizeof(cv_pool_attrs),
    .required_inputs = 1,
    .lower = lower_with_positions,
};

static cv_status unpooled_shape(const cv_unpool_attrs *attrs, cv_shape *shape) {
    int spatial = shape->rank - 2;
    CV_REQUIRE(spatial > 0 && attrs->kernel.count == spatial &&
                   (!attrs->strides.count || attrs->strides.count == spatial) &&
                   (!attrs->pads.count || attrs->pads.count == 2 * spatial),
               "the window does not suit an input of shape %s", cv_shape_print(shape).chars);
    for (int axis = 0; axis < spatial; axis++) {
        int64_t kernel = attrs->kernel.values[axis];
        int64_t stride = attrs->strides.count ? attrs->strides.values[axis] : 1;
        int64_t begin = attrs->pads.values[axis], end = attrs->pads.values[spatial + axis];
        CV_REQUIRE((uint64_t)(kernel | stride | begin | end) < 2 * CV_MAX_WINDOW,
                   "the window of axis %d is out of range", 2 + axis);
        shape->dims[2 + axis] = (shape->dims[2 + axis] - 1) * stride + kernel - begin - end;
    }
    return CONVOLT_OK;
}

static cv_status lower(cv_builder *builder, const cv_node *node, cv_value **results) {
    cv_value *x = node->inputs[0], *positions = node->inputs[1];
    cv_shape shape = x->shape;
    CV_TRY(cv_require_shape(positions, &shape, "the indices"));
    CV_TRY(cv_node_input(node, 2) ? cv_read_dims(node->inputs[2], &shape)
                                  : unpooled_shape(node->attrs, &shape));
    CV_TRY(cv_shape_check(&shape));
    int64_t count = cv_shape_count(&x->shape);
    cv_value *zeros = cv_build_broadcast(builder, cv_build_scalar(builder, x->type, 0),
                                         CV_SHAPE(cv_shape_count(&shape), 1));
    cv_value *y = CV_BUILD(builder, &cv_scatter_op, NULL, zeros,
                           cv_build_reshape(builder, positions, CV_SHAPE(count)),
                           cv_build_reshape(builder, x, CV_SHAPE(count, 1)));
    results[0] = cv_build_reshape(builder, y, &shape);
    return builder->status;
}

const cv_op cv_unpool_op = {
    .name = "unpool",
    .attrs_size = sizeof(cv_unpool_attrs),
    .required_inputs = 2,
    .deciding_inputs = CV_INPUT_BIT(2),
    .lower = lower,
};
