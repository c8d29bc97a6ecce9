#include "ops/bits.h"

#include "ops/checks.h"
#include "ops/elementwise.h"

static cv_value *complement(cv_builder *builder, cv_value *x) {
    return cv_build_with_scalar(builder, CV_FN_XOR, x, -1);
}

static cv_status lower_complement(cv_builder *builder, const cv_node *node, cv_value **results) {
    results[0] = complement(builder, node->inputs[0]);
    return builder->status;
}

const cv_op cv_complement_op = {
    .name = "complement", .required_inputs = 1, .lower = lower_complement};

/* Past the type's width the power wraps to 0, and both a product and a quotient with 0 are 0. */
static cv_status lower_shift(cv_builder *builder, const cv_node *node, cv_value **results) {
    cv_value *x = node->inputs[0];
    CV_TRY(cv_require_integer(x, "the input"));
    CV_TRY(cv_require_type(node->inputs[1], x->type, "the distance"));
    cv_value *power =
        cv_build_binary(builder, CV_FN_POW, cv_build_scalar(builder, x->type, 2), node->inputs[1]);
    bool left = ((const cv_shift_attrs *)node->attrs)->left;
    results[0] = cv_build_binary(builder, left ? CV_FN_MUL : CV_FN_DIV, x, power);
    if (!left && cv_type_least(x->type) < 0) {
        cv_value *flipped = cv_build_binary(builder, CV_FN_DIV, complement(builder, x), power);
        results[0] = cv_build_where(builder, cv_build_with_scalar(builder, CV_FN_LESS, x, 0),
                                    complement(builder, flipped), results[0]);
    }
    return builder->status;
}

const cv_op cv_shift_op = {
    .name = "shift",
    .attrs_size = sizeof(cv_shift_attrs),
    .required_inputs = 2,
    .lower = lower_shift,
};
