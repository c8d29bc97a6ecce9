#include "ops/lrn.h"

#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/pool.h"
#include "ops/view.h"

static cv_status lower(cv_builder *builder, const cv_node *node, cv_value **results) {
    const cv_lrn_attrs *attrs = node->attrs;
    const cv_shape *shape = &node->inputs[0]->shape;
    CV_TRY(cv_require_float(node->inputs[0], "the input"));
    CV_TRY(cv_require_rank(node->inputs[0], 2, CV_MAX_RANK, "the input"));
    CV_REQUIRE(attrs->size >= 1, "the window's size must be positive");

    /* The channels become the height of an image, for a pooling to slide along. */
    cv_pool_attrs mean = {cv_window_default(), CV_POOL_AVERAGE, .count_padding = true};
    mean.window.kernel[0] = attrs->size;
    mean.window.pad_begin[0] = (attrs->size - 1) / 2;
    mean.window.pad_end[0] = attrs->size / 2;
    cv_value *x = cv_build_widened(builder, node->inputs[0]);
    cv_value *y = cv_build_reshape(
        builder, cv_build_binary(builder, CV_FN_MUL, x, x),
        CV_SHAPE(1, shape->dims[0], shape->dims[1], cv_shape_span(shape, 2, shape->rank)));
    y = cv_build_reshape(builder, CV_BUILD(builder, &cv_pool_op, &mean, y), shape);

    y = cv_build_with_scalar(builder, CV_FN_MUL, y, attrs->alpha);
    y = cv_build_with_scalar(builder, CV_FN_ADD, y, attrs->bias);
    y = cv_build_with_scalar(builder, CV_FN_POW, y, attrs->beta);
    y = cv_build_binary(builder, CV_FN_DIV, x, y);
    results[0] = cv_build_cast(builder, y, node->inputs[0]->type);
    return builder->status;
}

const cv_op cv_lrn_op = {
    .name = "lrn",
    .attrs_size = sizeof(cv_lrn_attrs),
    .required_inputs = 1,
    .lower = lower,
};
