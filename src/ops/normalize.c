#include "ops/normalize.h"

#include <math.h>

#include "ops/checks.h"
#include "ops/plain.h"

static cv_status infer(cv_node *node) {
    const cv_normalize_attrs *attrs = node->attrs;
    const cv_value *x = node->inputs[0];
    CV_TRY(cv_require_float(x, "the input"));
    CV_REQUIRE(attrs->axes >> x->shape.rank == 0, "an axis is out of range for rank %d",
               x->shape.rank);
    return cv_set_output(node, 0, x->type, &x->shape);
}

static void standardize(double *values, int64_t count, double epsilon) {
    double sum = 0, squares = 0;
    for (int64_t i = 0; i < count; i++)
        sum += values[i];
    for (int64_t i = 0; i < count; i++) {
        values[i] -= sum / (double)count;
        squares += values[i] * values[i];
    }
    double deviation = sqrt(squares / (double)count + epsilon);
    for (int64_t i = 0; i < count; i++)
        values[i] /= deviation;
}

/* The largest term is 1. Keeping it out of the sum preserves log-probabilities near 0. */
static void softmax(double *values, int64_t count, bool logarithm) {
    int64_t best = 0;
    for (int64_t i = 0; i < count; i++)
        best = values[i] > values[best] ? i : best;
    double largest = values[best], rest = 0;
    for (int64_t i = 0; i < count; i++) {
        values[i] -= largest;
        rest += i == best ? expm1(values[i]) : exp(values[i]);
    }
    for (int64_t i = 0; i < count; i++)
        values[i] = logarithm ? values[i] - log1p(rest) : exp(values[i]) / (1 + rest);
}

static cv_status evaluate(const cv_node *node, const cv_tensor *const *inputs,
                          cv_tensor *const *outputs) {
    const cv_normalize_attrs *attrs = node->attrs;
    cv_cursor slices = cv_cursor_along(&inputs[0]->shape, ~attrs->axes);
    cv_cursor within = cv_cursor_along(&inputs[0]->shape, attrs->axes);
    int64_t count = cv_shape_count(&within.shape);
    double *values = cv_alloc((size_t)count, sizeof *values);
    CV_TRY_ALLOC(values);
    for (int64_t left = cv_shape_count(&slices.shape); left > 0; left--) {
        for (int64_t i = 0; i < count; i++, cv_cursor_advance(&within))
            values[i] = cv_tensor_real(inputs[0], slices.offset + within.offset);
        if (attrs->kind == CV_STANDARDIZE)
            standardize(values, count, attrs->epsilon);
        else
            softmax(values, count, attrs->kind == CV_LOG_SOFTMAX);
        for (int64_t i = 0; i < count; i++, cv_cursor_advance(&within))
            cv_tensor_set_real(outputs[0], slices.offset + within.offset, values[i]);
        cv_cursor_advance(&slices);
    }
    cv_free(values);
    return CONVOLT_OK;
}

static int carries_axis(const cv_node *node, cv_axis_path path) {
    const cv_normalize_attrs *attrs = node->attrs;
    return attrs->axes >> path.axis & 1 ? CV_MIXED_AXIS : path.axis;
}

const cv_op cv_normalize_op = {
    .name = "normalize",
    .attrs_size = sizeof(cv_normalize_attrs),
    .required_inputs = 1,
    .infer = infer,
    .carries_axis = carries_axis,
    .evaluate = evaluate,
};
