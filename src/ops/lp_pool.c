#include "ops/lp_pool.h"

#include "base/numbers.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/reduction.h"

/* A sum is an average times its divisor, once the padding covers every window in full. */
static cv_status sum_windows(cv_builder *builder, const cv_pool_attrs *attrs, cv_value **x) {
    cv_pool_attrs mean = {attrs->window, CV_POOL_AVERAGE, .count_padding = true};
    cv_window *window = &mean.window;
    CV_TRY(builder->status);
    const cv_shape *in = &(*x)->shape;
    cv_shape out = *in;
    CV_TRY(cv_window_check(window, in));
    CV_TRY(cv_window_slide(window, attrs->ceil_mode, &out));
    double cells = 1;
    for (int axis = 0; axis < in->rank - 2; axis++) {
        int64_t reach =
            (out.dims[2 + axis] - 1) * window->stride[axis] + cv_window_extent(window, axis);
        window->pad_end[axis] = cv_max(reach - window->pad_begin[axis] - in->dims[2 + axis], 0);
        cells *= (double)window->kernel[axis];
    }
    *x = cv_build_with_scalar(builder, CV_FN_MUL, CV_BUILD(builder, &cv_pool_op, &mean, *x), cells);
    return CONVOLT_OK;
}

static cv_status lower(cv_builder *builder, const cv_node *node, cv_value **results) {
    const cv_lp_pool_attrs *attrs = node->attrs;
    cv_value *x = node->inputs[0];
    CV_TRY(cv_require_float(x, "the input"));
    CV_REQUIRE(attrs->power > 0, "the power must be positive");
    cv_value *y = cv_build_unary(builder, CV_FN_ABS, cv_build_widened(builder, x));
    y = cv_build_with_scalar(builder, CV_FN_POW, y, (double)attrs->power);
    if (attrs->global)
        y = cv_build_reduce(builder, CV_REDUCE_SUM, y, cv_axis_range(2, x->shape.rank));
    else
        CV_TRY(sum_windows(builder, &attrs->pool, &y));
    y = cv_build_with_scalar(builder, CV_FN_POW, y, 1 / (double)attrs->power);
    results[0] = cv_build_cast(builder, y, x->type);
    return builder->status;
}

const cv_op cv_lp_pool_op = {
    .name = "lp_pool",
    .attrs_size = sizeof(cv_lp_pool_attrs),
    .required_inputs = 1,
    .lower = lower,
};
