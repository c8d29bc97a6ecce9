#include "ops/integer_products.h"

#include "ops/checks.h"
#include "ops/conv.h"
#include "ops/elementwise.h"
#include "ops/gemm.h"
#include "ops/quantize.h"

/* Sums of float64 hold these products exactly, in any order. Those of float32 do not. */
static cv_status lower_product(cv_builder *builder, const cv_node *node, const cv_op *product,
                               const int64_t *axes, cv_value **results) {
    cv_value *factors[2];
    for (int i = 0; i < 2; i++) {
        cv_type type = node->inputs[i]->type;
        CV_REQUIRE(type == CV_INT8 || type == CV_UINT8, "a factor must be int8 or uint8, not %s",
                   cv_type_name(type));
        CV_TRY(cv_require_type(cv_node_input(node, 2 + i), type, "a zero point"));
        cv_quantize_attrs centre = {.axis = axes[i], .output_type = CV_FLOAT64};
        factors[i] = CV_BUILD(builder, &cv_dequantize_op, &centre, node->inputs[i],
                              cv_build_scalar(builder, CV_FLOAT64, 1), cv_node_input(node, 2 + i));
    }
    cv_value *sums = cv_build_list(builder, product, node->attrs, factors, 2);
    results[0] = cv_build_cast(builder, sums, CV_INT32);
    return builder->status;
}

static cv_status lower_conv(cv_builder *builder, const cv_node *node, cv_value **results) {
    return lower_product(builder, node, &cv_conv_op, (int64_t[]){1, 0}, results);
}

const cv_op cv_conv_integer_op = {
    .name = "conv_integer",
    .attrs_size = sizeof(cv_conv_attrs),
    .required_inputs = 2,
    .lower = lower_conv,
};

static cv_status lower_matmul(cv_builder *builder, const cv_node *node, cv_value **results) {
    return lower_product(builder, node, &cv_numpy_matmul_op, (int64_t[]){-2, -1}, results);
}

const cv_op cv_matmul_integer_op = {
    .name = "matmul_integer",
    .required_inputs = 2,
    .lower = lower_matmul,
};
