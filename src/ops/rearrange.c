#include "ops/rearrange.h"

#include "base/numbers.h"
#include "ops/checks.h"
#include "ops/view.h"

static cv_status lower_transpose(cv_builder *builder, const cv_node *node, cv_value **results) {
    const cv_transpose_attrs *attrs = node->attrs;
    cv_value *x = node->inputs[0];
    cv_integers axes = attrs->permutation;
    int rank = x->shape.rank, permutation[CV_MAX_RANK];
    CV_REQUIRE(axes.count == 0 || axes.count == rank, "cannot permute %d axes of shape %s",
               axes.count, cv_shape_print(&x->shape).chars);
    CV_TRY(cv_resolve_axes(&axes, rank, NULL));
    for (int axis = 0; axis < rank; axis++)
        permutation[axis] = axes.count ? (int)axes.values[axis] : rank - 1 - axis;
    results[0] = cv_build_transpose(builder, x, permutation);
    return builder->status;
}

const cv_op cv_transpose_op = {
    .name = "transpose",
    .attrs_size = sizeof(cv_transpose_attrs),
    .required_inputs = 1,
    .lower = lower_transpose,
};

typedef struct {
    int64_t from, to;
} move_attrs;

static cv_status lower_move_axis(cv_builder *builder, const cv_node *node, cv_value **results) {
    const move_attrs *attrs = node->attrs;
    int rank = node->inputs[0]->shape.rank, from, to, permutation[CV_MAX_RANK];
    results[0] = node->inputs[0];
    if (rank < 2)
        return CONVOLT_OK;
    CV_TRY(cv_resolve_axis(attrs->from, rank, &from));
    CV_TRY(cv_resolve_axis(attrs->to, rank, &to));
    for (int axis = 0; axis < rank; axis++) {
        int among_others = axis - (axis > to);
        permutation[axis] = axis == to ? from : among_others + (among_others >= from);
    }
    results[0] = cv_build_transpose(builder, node->inputs[0], permutation);
    return builder->status;
}

static const cv_op move_op = {
    .name = "transpose",
    .attrs_size = sizeof(move_attrs),
    .required_inputs = 1,
    .lower = lower_move_axis,
};

cv_value *cv_build_move_axis(cv_builder *builder, cv_value *x, int64_t from, int64_t to) {
    return from == to ? x : CV_BUILD(builder, &move_op, (&(move_attrs){from, to}), x);
}

static cv_status lower_expand(cv_builder *builder, const cv_node *node, cv_value **results) {
    cv_shape shape;
    CV_TRY(cv_read_dims(node->inputs[1], &shape));
    CV_TRY(cv_shape_broadcast(&shape, &node->inputs[0]->shape));
    results[0] = cv_build_broadcast(builder, node->inputs[0], &shape);
    return builder->status;
}

const cv_op cv_expand_op = {
    .name = "expand",
    .required_inputs = 2,
    .deciding_inputs = CV_INPUT_BIT(1),
    .sizing_inputs = CV_INPUT_BIT(1),
    .lower = lower_expand,
};

/* One copy repeats this many axes, each of which becomes two. */
enum { AXES_TILED_TOGETHER = (CV_MAX_RANK - 2) / 2 };

static cv_value *build_repeats(cv_builder *builder, cv_value *x, const int64_t *repeats, int first,
                               int end) {
    cv_shape once = {1, {cv_shape_span(&x->shape, 0, first)}}, repeated = once, tiled = x->shape;
    for (int axis = first; axis < end; axis++) {
        tiled.dims[axis] = cv_size_product(tiled.dims[axis], repeats[axis]);
        once.dims[once.rank++] = 1;
        repeated.dims[repeated.rank++] = repeats[axis];
        once.dims[once.rank++] = repeated.dims[repeated.rank++] = x->shape.dims[axis];
    }
    if (cv_shape_equal(&once, &repeated))
        return x;
    once.dims[once.rank++] = repeated.dims[repeated.rank++] =
        cv_shape_span(&x->shape, end, tiled.rank);
    x = cv_build_broadcast(builder, cv_build_reshape(builder, x, &once), &repeated);
    return cv_build_reshape(builder, x, &tiled);
}

static cv_status lower_tile(cv_builder *builder, const cv_node *node, cv_value **results) {
    cv_value *x = node->inputs[0];
    cv_integers repeats;
    CV_TRY(cv_require_count(node->inputs[1], x->shape.rank, "the repeats"));
    CV_TRY(cv_read_integers(node->inputs[1], &repeats));
    cv_shape shape = x->shape;
    for (int axis = 0; axis < shape.rank; axis++) {
        CV_REQUIRE(repeats.values[axis] >= 0, "a count of repeats is negative");
        shape.dims[axis] = cv_size_product(shape.dims[axis], repeats.values[axis]);
        if (x->shape.dims[axis] == 1) /* a broadcast repeats it with no copy */
            repeats.values[axis] = 1;
    }
    for (int end = shape.rank; end > 0; end -= AXES_TILED_TOGETHER) {
        x = build_repeats(builder, x, repeats.values, (int)cv_max(0, end - AXES_TILED_TOGETHER),
                          end);
        CV_TRY(builder->status);
    }
    results[0] = cv_build_broadcast(builder, x, &shape);
    return builder->status;
}

const cv_op cv_tile_op = {
    .name = "tile",
    .required_inputs = 2,
    .deciding_inputs = CV_INPUT_BIT(1),
    .sizing_inputs = CV_INPUT_BIT(1),
    .lower = lower_tile,
};

static cv_status check_block(const cv_node *node) {
    const cv_block_attrs *attrs = node->attrs;
    CV_REQUIRE(attrs->block >= 1 && attrs->block <= 1 << 12,
               "block size %" PRId64 " is out of range", attrs->block);
    return cv_require_rank(node->inputs[0], 4, 4, "the input");
}

static cv_status lower_depth_to_space(cv_builder *builder, const cv_node *node,
                                      cv_value **results) {
    CV_TRY(check_block(node));
    const cv_block_attrs *attrs = node->attrs;
    cv_value *x = node->inputs[0];
    int64_t block = attrs->block, n = x->shape.dims[0], c = x->shape.dims[1] / (block * block);
    int64_t h = x->shape.dims[2], w = x->shape.dims[3];
    CV_REQUIRE(c * block * block == x->shape.dims[1],
               "%" PRId64 " channels do not make blocks of %" PRId64, x->shape.dims[1], block);
    if (attrs->channel_major) {
        x = cv_build_reshape(builder, x, CV_SHAPE(n, c, block, block, h, w));
        x = cv_build_transpose(builder, x, (int[]){0, 1, 4, 2, 5, 3});
    } else {
        x = cv_build_reshape(builder, x, CV_SHAPE(n, block, block, c, h, w));
        x = cv_build_transpose(builder, x, (int[]){0, 3, 4, 1, 5, 2});
    }
    results[0] = cv_build_reshape(builder, x, CV_SHAPE(n, c, h * block, w * block));
    return builder->status;
}

const cv_op cv_depth_to_space_op = {
    .name = "depth_to_space",
    .attrs_size = sizeof(cv_block_attrs),
    .required_inputs = 1,
    .lower = lower_depth_to_space,
};

static cv_status lower_space_to_depth(cv_builder *builder, const cv_node *node,
                                      cv_value **results) {
    CV_TRY(check_block(node));
    const cv_block_attrs *attrs = node->attrs;
    cv_value *x = node->inputs[0];
    int64_t block = attrs->block, n = x->shape.dims[0], c = x->shape.dims[1];
    int64_t h = x->shape.dims[2] / block, w = x->shape.dims[3] / block;
    CV_REQUIRE(h * block == x->shape.dims[2] && w * block == x->shape.dims[3],
               "shape %s does not divide into blocks of %" PRId64, cv_shape_print(&x->shape).chars,
               block);
    x = cv_build_reshape(builder, x, CV_SHAPE(n, c, h, block, w, block));
    x = cv_build_transpose(
        builder, x, attrs->channel_major ? (int[]){0, 1, 3, 5, 2, 4} : (int[]){0, 3, 5, 1, 2, 4});
    results[0] = cv_build_reshape(builder, x, CV_SHAPE(n, c * block * block, h, w));
    return builder->status;
}

const cv_op cv_space_to_depth_op = {
    .name = "space_to_depth",
    .attrs_size = sizeof(cv_block_attrs),
    .required_inputs = 1,
    .lower = lower_space_to_depth,
};
