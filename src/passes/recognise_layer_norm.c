/* Finds (x - mean(x)) / sqrt(mean((x - mean(x))^2) + epsilon). The learnt scale and shift stay as
 * the elementwise nodes that they are. */
#include "ops/normalize.h"
#include "ops/reduce.h"
#include "passes/rewrites.h"

/* Each of these returns what the value is made from, or NULL. NULL passes through. */

static cv_value *argument_of(const cv_value *value, cv_function function) {
    return value && cv_function_of(value) == function ? value->producer->inputs[0] : NULL;
}

static cv_value *averaged(const cv_value *value, unsigned *axes) {
    const cv_node *node = value ? value->producer : NULL;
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

static cv_value *standardise(cv_builder *builder, const cv_value *numerator,
                             const cv_value *deviation) {
    cv_normalize_attrs attrs = {.kind = CV_STANDARDIZE};
    const cv_value *variance = shifted(argument_of(deviation, CV_FN_SQRT), &attrs.epsilon);
    const cv_value *difference = squared(averaged(variance, &attrs.axes));
    cv_value *x = centred(difference, attrs.axes);
    if (!x || !attrs.axes || centred(numerator, attrs.axes) != x)
        return NULL;
    return CV_BUILD(builder, &cv_normalize_op, &attrs, x);
}

cv_value *cv_recognise_layer_norm(cv_builder *builder, cv_node *node) {
    cv_function function = cv_function_of(node->outputs[0]);
    if (function == CV_FN_DIV)
        return standardise(builder, node->inputs[0], node->inputs[1]);
    cv_value *result = NULL;
    for (int i = 0; function == CV_FN_MUL && i < 2 && !result; i++)
        result = standardise(builder, node->inputs[i],
                             argument_of(node->inputs[1 - i], CV_FN_RECIPROCAL));
    return result;
}
