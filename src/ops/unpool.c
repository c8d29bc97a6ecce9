#include "ops/unpool.h"

#include "ops/checks.h"
#include "ops/scatter.h"
#include "ops/view.h"
#include "ops/window.h"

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
