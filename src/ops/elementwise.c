#include "ops/elementwise.h"

#include "ops/checks.h"

static cv_status check_domain(cv_function function, const cv_value *x) {
    switch (function) {
    case CV_FN_INPUT:
    case CV_FN_CAST:
    case CV_FN_EQUAL:
    case CV_FN_WHERE: return CONVOLT_OK;
    case CV_FN_NOT: return cv_require_type(x, CV_BOOL, "the input");
    case CV_FN_AND:
    case CV_FN_OR:
    case CV_FN_XOR: return cv_require_integer(x, "the input");
    case CV_FN_NEG:
    case CV_FN_ABS:
    case CV_FN_SIGN:
    case CV_FN_RELU: return cv_require_number(x, "the input");
    default:
        return (cv_function_arity(function) == 2 ? cv_require_number
                                                 : cv_require_float)(x, "the input");
    }
}

static cv_status infer_type(const cv_node *node, cv_type *type) {
    const cv_elementwise_attrs *attrs = node->attrs;
    const cv_value *x = node->inputs[0], *last = node->inputs[node->own_input_count - 1];
    CV_TRY(check_domain(attrs->function, x));
    *type = x->type;
    switch (attrs->function) {
    case CV_FN_CAST: *type = attrs->cast_to; break;
    case CV_FN_POW: return cv_require_number(last, "the exponent");
    case CV_FN_WHERE:
        *type = node->inputs[1]->type;
        CV_TRY(cv_require_type(x, CV_BOOL, "the condition"));
        return cv_require_type(last, *type, "the third input");
    case CV_FN_IS_NAN:
    case CV_FN_EQUAL:
    case CV_FN_LESS:
    case CV_FN_LESS_EQUAL: *type = CV_BOOL; break;
    default: break;
    }
    return cv_require_type(last, x->type, "the second input");
}

static cv_status infer(cv_node *node) {
    cv_elementwise_attrs *attrs = node->attrs;
    bool copies = attrs->function == CV_FN_INPUT;
    int arity = copies ? 1 : cv_function_arity(attrs->function);
    CV_REQUIRE(arity > 0 && node->own_input_count == arity, "%s takes %d inputs, not %d",
               cv_function_name(attrs->function), arity, node->own_input_count);
    cv_shape shape = {0};
    cv_step result = {.function = attrs->function, .alpha = attrs->alpha, .beta = attrs->beta};
    for (int i = 0; i < arity; i++) {
        CV_REQUIRE(node->inputs[i], "input %d is missing", i);
        CV_TRY(cv_shape_broadcast(&shape, &node->inputs[i]->shape));
        attrs->steps[i] = (cv_step){CV_FN_INPUT, node->inputs[i]->type, .input = i};
        result.args[i] = i;
    }
    CV_TRY(infer_type(node, &result.type));
    attrs->steps[arity] = result;
    node->epilogue = (cv_expression){arity + !copies, attrs->steps};
    return cv_set_output(node, 0, result.type, &shape);
}

static cv_status evaluate(const cv_node *node, const cv_tensor *const *inputs,
                          cv_tensor *const *outputs) {
    cv_expression_evaluate(&node->epilogue, NULL, inputs, outputs[0]);
    return CONVOLT_OK;
}

const cv_op cv_elementwise_op = {
    .name = "elementwise",
    .attrs_size = sizeof(cv_elementwise_attrs),
    .required_inputs = 1,
    .infer = infer,
    .carries_axis = cv_carries_broadcast,
    .evaluate = evaluate,
};

cv_value *cv_build_unary(cv_builder *builder, cv_function function, cv_value *x) {
    return cv_build_with_parameters(builder, function, x, 0, 0);
}

cv_value *cv_build_with_parameters(cv_builder *builder, cv_function function, cv_value *x,
                                   double alpha, double beta) {
    cv_elementwise_attrs attrs = {.function = function, .alpha = alpha, .beta = beta};
    return CV_BUILD(builder, &cv_elementwise_op, &attrs, x);
}

cv_value *cv_build_binary(cv_builder *builder, cv_function function, cv_value *a, cv_value *b) {
    cv_elementwise_attrs attrs = {.function = function};
    return CV_BUILD(builder, &cv_elementwise_op, &attrs, a, b);
}

cv_value *cv_build_cast(cv_builder *builder, cv_value *x, cv_type type) {
    if (builder->specialising && x->type == type)
        return x;
    cv_elementwise_attrs attrs = {.function = CV_FN_CAST, .cast_to = type};
    return CV_BUILD(builder, &cv_elementwise_op, &attrs, x);
}

cv_value *cv_build_where(cv_builder *builder, cv_value *condition, cv_value *a, cv_value *b) {
    cv_elementwise_attrs attrs = {.function = CV_FN_WHERE};
    return CV_BUILD(builder, &cv_elementwise_op, &attrs, condition, a, b);
}

cv_value *cv_build_with_scalar(cv_builder *builder, cv_function function, cv_value *a, double b) {
    return cv_build_binary(builder, function, a, cv_build_scalar(builder, a->type, b));
}

cv_value *cv_build_widened(cv_builder *builder, cv_value *x) {
    bool narrow = x->type == CV_FLOAT16 || x->type == CV_FLOAT32;
    return cv_build_cast(builder, x, narrow ? CV_FLOAT32 : CV_FLOAT64);
}

cv_value *cv_build_saturated(cv_builder *builder, cv_value *x, cv_type type) {
    x = cv_build_with_parameters(builder, CV_FN_CLAMP, x, (double)cv_type_least(type),
                                 (double)cv_type_greatest(type));
    return cv_build_cast(builder, x, type);
}
