#include "ops/gemm.h"

#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/rearrange.h"
#include "ops/reduction.h"
#include "ops/view.h"

static cv_value *swap_last_axes(cv_builder *builder, cv_value *x) {
    return cv_build_move_axis(builder, x, -1, -2);
}

/* Adds an axis of size 1 before the last `behind` axes. */
static cv_value *insert_axis(cv_builder *builder, cv_value *x, int behind) {
    cv_shape shape = x->shape;
    shape.rank -= behind;
    cv_status status = cv_shape_append(&shape, CV_SHAPE(1), 0, 1);
    if (status == CONVOLT_OK)
        status = cv_shape_append(&shape, &x->shape, x->shape.rank - behind, x->shape.rank);
    return status == CONVOLT_OK ? cv_build_reshape(builder, x, &shape)
                                : cv_build_failure(builder, status);
}

/* Drops the axis of size 1 that stands before the last `behind` axes, of which there is 0 or 1. */
static cv_value *drop_axis(cv_builder *builder, cv_value *x, int behind) {
    if (builder->status != CONVOLT_OK)
        return x;
    cv_shape shape = x->shape;
    shape.rank--;
    shape.dims[shape.rank - behind] = x->shape.dims[shape.rank];
    return cv_build_reshape(builder, x, &shape);
}

cv_value *cv_build_matmul(cv_builder *builder, cv_value *a, cv_value *b, bool transpose_b) {
    if (cv_type_is_float(a->type) || a->shape.rank < 2 || b->shape.rank < 2)
        return CV_BUILD(builder, &cv_matmul_op, &(cv_matmul_attrs){transpose_b}, a, b);
    int last = a->shape.rank - 1, depth_axis = b->shape.rank - (transpose_b ? 1 : 2);
    if (a->shape.dims[last] != b->shape.dims[depth_axis])
        return cv_build_failure(
            builder, cv_fail(CONVOLT_INVALID_ARGUMENT, "cannot multiply %s by %s",
                             cv_shape_print(&a->shape).chars, cv_shape_print(&b->shape).chars));
    a = insert_axis(builder, a, 1);
    b = insert_axis(builder, b, 2);
    cv_value *terms =
        cv_build_binary(builder, CV_FN_MUL, a, transpose_b ? b : swap_last_axes(builder, b));
    if (builder->status != CONVOLT_OK)
        return terms;
    unsigned depth = 1u << (terms->shape.rank - 1);
    return drop_axis(builder, cv_build_reduce(builder, CV_REDUCE_SUM, terms, depth), 0);
}

/* A vector stands for a matrix of one row on the left, and of one column on the right. */
static cv_value *build_product(cv_builder *builder, cv_value *a, cv_value *b, bool transpose_b) {
    bool row = a->shape.rank == 1, column = b->shape.rank == 1;
    a = row ? insert_axis(builder, a, 1) : a;
    b = column ? insert_axis(builder, b, 1) : b;
    cv_value *product = cv_build_matmul(builder, a, b, transpose_b || column);
    product = row ? drop_axis(builder, product, 1) : product;
    return column ? drop_axis(builder, product, 0) : product;
}

static cv_status lower_matmul(cv_builder *builder, const cv_node *node, cv_value **results) {
    results[0] = build_product(builder, node->inputs[0], node->inputs[1], false);
    return builder->status;
}

const cv_op cv_numpy_matmul_op = {.name = "matmul", .required_inputs = 2, .lower = lower_matmul};

static cv_value *scaled(cv_builder *builder, cv_value *x, double factor) {
    if (factor == 1)
        return x;
    return cv_build_with_scalar(builder, CV_FN_MUL, x, factor);
}

static cv_status lower_gemm(cv_builder *builder, const cv_node *node, cv_value **results) {
    const cv_gemm_attrs *attrs = node->attrs;
    cv_value *a = node->inputs[0], *c = attrs->beta != 0 ? cv_node_input(node, 2) : NULL;
    cv_type type = a->type;
    CV_TRY(cv_require_rank(node->inputs[1], 2, 2, "the second factor"));
    CV_TRY(cv_require_type(c, type, "the addend"));
    a = attrs->transpose_a ? swap_last_axes(builder, a) : a;
    cv_value *y = build_product(builder, a, node->inputs[1], attrs->transpose_b);
    CV_TRY(builder->status);
    CV_TRY(cv_require_fit(c, &y->shape, "the addend"));
    if (attrs->alpha != 1 || (c && attrs->beta != 1))
        y = cv_build_widened(builder, y);
    y = scaled(builder, y, attrs->alpha);
    if (c)
        y = cv_build_binary(builder, CV_FN_ADD, y,
                            scaled(builder, cv_build_cast(builder, c, y->type), attrs->beta));
    results[0] = cv_build_cast(builder, y, type);
    return builder->status;
}

const cv_op cv_gemm_op = {
    .name = "gemm",
    .attrs_size = sizeof(cv_gemm_attrs),
    .required_inputs = 2,
    .lower = lower_gemm,
};
