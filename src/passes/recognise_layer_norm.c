/* Finds (x - mean(x)) / sqrt(mean((x - mean(x))^2) + epsilon). The learnt scale and shift stay as
 * the elementwise nodes that they are. */
#include "ops/norms.h"
#include "ops/reduction.h"
#include "passes/rewrites.h"

/* Stands for the last axis in a graph as read, where ranks are not known. */
#define LAST_AXIS (1U << CV_MAX_RANK)

static bool averages_last_axis(const cv_node *node) {
    const cv_reduction_attrs *attrs = node->attrs;
    const cv_value *axes = cv_node_input(node, 1);
    return node->op == &cv_reduction_op && attrs->kind == CV_REDUCE_MEAN &&
           attrs->form == CV_PLAIN_REDUCTION && attrs->keep_axes && axes && axes->constant &&
           axes->type == CV_INT64 && cv_shape_count(&axes->shape) == 1 &&
           cv_tensor_integer(axes->constant, 0) == -1;
}

/* Each of these returns what the value is made from, or NULL. NULL passes through. */

static cv_value *argument_of(const cv_value *value, cv_function function) {
    return value && value->producer && cv_function_of(value) == function
               ? value->producer->inputs[0]
               : NULL;
}

static cv_value *averaged(const cv_value *value, unsigned *axes) {
    const cv_node *node = value ? value->producer : NULL;
    if (node && averages_last_axis(node)) {
        *axes = LAST_AXIS;
        return node->inputs[0];
    }
    if (!node || node->op != &cv_reduce_op)
        return NULL;
    const cv_reduce_attrs *reduce = node->attrs;
    *axes = reduce->axes;
    return reduce->kind == CV_REDUCE_MEAN ? node->inputs[0] : NULL;
}

static cv_value *centred(const cv_value *value, unsigned axes) {
    cv_value *x = argument_of(value, CV_FN_SUB);
    unsigned mean_axes = 0;
    return x && averaged(value->producer->inputs[1], &mean_axes) == x && mean_axes == axes ? x
                                                                                           : NULL;
}

static cv_value *squared(const cv_value *value) {
    cv_value *base = argument_of(value, CV_FN_MUL);
    if (base)
        return base == value->producer->inputs[1] ? base : NULL;
    base = argument_of(value, CV_FN_POW);
    const cv_value *exponent = base ? value->producer->inputs[1] : NULL;
    return base && exponent->constant && cv_shape_count(&exponent->shape) == 1 &&
                   exponent->shape.rank <= base->shape.rank &&
                   cv_tensor_real(exponent->constant, 0) == 2
               ? base
               : NULL;
}

static cv_value *shifted(const cv_value *value, double *shift) {
    if (!argument_of(value, CV_FN_ADD))
        return NULL;
    cv_value *const *terms = value->producer->inputs;
    if (cv_is_scalar_for(terms[1], terms[0], shift))
        return terms[0];
    return cv_is_scalar_for(terms[0], terms[1], shift) ? terms[1] : NULL;
}

static cv_value *divided(const cv_value *numerator, const cv_value *deviation,
                         cv_normalize_attrs *attrs) {
    const cv_value *variance = shifted(argument_of(deviation, CV_FN_SQRT), &attrs->epsilon);
    const cv_value *difference = squared(averaged(variance, &attrs->axes));
    cv_value *x = centred(difference, attrs->axes);
    return x && attrs->axes && centred(numerator, attrs->axes) == x ? x : NULL;
}

static cv_value *standardised(const cv_value *value, cv_normalize_attrs *attrs) {
    cv_function function = cv_function_of(value);
    *attrs = (cv_normalize_attrs){.kind = CV_STANDARDIZE};
    if (!value->producer)
        return NULL;
    if (function == CV_FN_DIV)
        return divided(value->producer->inputs[0], value->producer->inputs[1], attrs);
    cv_value *x = NULL;
    for (int i = 0; function == CV_FN_MUL && i < 2 && !x; i++)
        x = divided(value->producer->inputs[i],
                    argument_of(value->producer->inputs[1 - i], CV_FN_RECIPROCAL), attrs);
    return x;
}

cv_value *cv_recognise_layer_norm(cv_builder *builder, cv_node *node) {
    cv_normalize_attrs attrs;
    cv_value *x = standardised(node->outputs[0], &attrs);
    return x ? CV_BUILD(builder, &cv_normalize_op, &attrs, x) : NULL;
}

/* If `function` makes the value from a constant and another, returns that one. */
static const cv_value *without_constant(const cv_value *value, cv_function function,
                                        const cv_value **constant) {
    if (!argument_of(value, function))
        return value;
    cv_value *const *terms = value->producer->inputs;
    int at = terms[1]->constant != NULL;
    if (!terms[at]->constant)
        return value;
    *constant = terms[at];
    return terms[1 - at];
}

bool cv_find_spelled_norm(cv_value *value, cv_spelled_norm *norm) {
    const cv_node *node = value->producer;
    if (node && node->op == &cv_layer_norm_op) {
        const cv_layer_norm_attrs *attrs = node->attrs;
        *norm = (cv_spelled_norm){node->inputs[0], value, cv_node_input(node, 1),
                                  cv_node_input(node, 2), attrs->epsilon};
        return attrs->axis == -1 && node->output_count == 1;
    }
    *norm = (cv_spelled_norm){.result = value};
    const cv_value *scaled = without_constant(value, CV_FN_ADD, &norm->shift);
    cv_normalize_attrs attrs;
    norm->input = standardised(without_constant(scaled, CV_FN_MUL, &norm->scale), &attrs);
    norm->epsilon = attrs.epsilon;
    return norm->input != NULL;
}
