/* Finds attention in the pieces that exporters spell it in. */
#include <math.h>

#include "backends/gpu/operators/attention.h"
#include "backends/gpu/operators/operators.h"
#include "ops/checks.h"
#include "ops/matmul.h"
#include "ops/normalize.h"
#include "ops/view.h"
#include "passes/passes.h"
#include "passes/rewrites.h"

enum { MOST_SCORE_STEPS = 8 };

typedef struct {
    cv_attention_attrs attrs;
    cv_value *inputs[CV_FIRST_BIAS + CV_ATTENTION_BIASES];
    int biases;
} attention;

static int64_t size_from_end(const cv_shape *shape, int axis) {
    return shape->dims[shape->rank - 1 - axis];
}

/* What `value` is a constant multiple of, with the factor taken into `scale`; or else `value`. */
static cv_value *unscaled(cv_value *value, double *scale) {
    cv_function function = cv_function_of(value);
    for (int i = 0; i < (function == CV_FN_MUL ? 2 : function == CV_FN_DIV); i++) {
        cv_value *const *terms = value->producer->inputs;
        double factor = 0;
        if (cv_is_scalar_for(terms[1 - i], terms[i], &factor) && fabs(factor) > 0x1p-20 &&
            fabs(factor) < 0x1p20) {
            *scale *= function == CV_FN_MUL ? factor : 1 / factor;
            return terms[i];
        }
    }
    return value;
}

/* Whether the value is an unshared stage of the scores: the same matrices, in the same order. */
static bool is_stage(const cv_value *value, const cv_shape *scores) {
    const cv_shape *shape = &value->shape;
    return value->producer && cv_value_only_user(value) && shape->rank >= 2 &&
           cv_shape_count(shape) == cv_shape_count(scores) &&
           size_from_end(shape, 0) == size_from_end(scores, 0) &&
           size_from_end(shape, 1) == size_from_end(scores, 1);
}

/* Follows the scores back to their product, which it returns. `scaled` once a factor is passed:
 * a bias before that would be scaled too. */
static const cv_node *trace_scores(attention *found, cv_value *value, const cv_shape *scores,
                                   bool scaled, int steps) {
    if (steps == MOST_SCORE_STEPS || !is_stage(value, scores))
        return NULL;
    const cv_node *node = value->producer;
    if (node->op == &cv_matmul_op)
        return node;
    if (node->op == &cv_reshape_op)
        return trace_scores(found, node->inputs[0], scores, scaled, steps + 1);
    if (cv_function_of(value) != CV_FN_ADD) {
        cv_value *before = unscaled(value, &found->attrs.scale);
        return before == value ? NULL : trace_scores(found, before, scores, true, steps + 1);
    }
    for (int i = 0; i < 2 && !scaled && found->biases < CV_ATTENTION_BIASES; i++) {
        attention trial = *found;
        trial.attrs.biased[trial.biases] = value->shape;
        trial.inputs[CV_FIRST_BIAS + trial.biases++] = node->inputs[1 - i];
        const cv_node *product = trace_scores(&trial, node->inputs[i], scores, false, steps + 1);
        if (product) {
            *found = trial;
            return product;
        }
    }
    return NULL;
}

static const cv_node *trace_softmax(cv_value *weights) {
    const cv_shape *scores = &weights->shape;
    while (is_stage(weights, scores) && weights->producer->op == &cv_reshape_op)
        weights = weights->producer->inputs[0];
    if (!is_stage(weights, scores) || weights->producer->op != &cv_normalize_op)
        return NULL;
    const cv_normalize_attrs *normalize = weights->producer->attrs;
    bool along_keys = normalize->axes == 1U << (weights->shape.rank - 1);
    return normalize->kind == CV_SOFTMAX && along_keys ? weights->producer : NULL;
}

static bool transposes_right(const cv_node *product) {
    return ((const cv_matmul_attrs *)product->attrs)->transpose_b;
}

static int swapped_axis(int axis, int rank) {
    return axis >= rank - 2 ? 2 * rank - 3 - axis : axis;
}

static cv_value *transposed_if(cv_builder *builder, cv_value *matrices, bool wanted) {
    int order[CV_MAX_RANK], rank = matrices->shape.rank;
    for (int axis = 0; axis < rank; axis++)
        order[axis] = wanted ? swapped_axis(axis, rank) : axis;
    return cv_build_transpose(builder, matrices, order);
}

/* For `weights` times `values`, of this result. `values` are transposed if `values_across`. */
static cv_value *build_attention(cv_builder *builder, cv_value *weights, cv_value *values,
                                 bool values_across, const cv_shape *result) {
    const cv_shape *scores = &weights->shape;
    attention found = {.attrs = {.scale = 1, .result = *result}};
    const cv_node *softmax = cv_is_single_variable(weights) ? trace_softmax(weights) : NULL;
    const cv_node *product =
        softmax ? trace_scores(&found, softmax->inputs[0], scores, false, 0) : NULL;
    if (!product)
        return NULL;
    int64_t depth = size_from_end(&product->inputs[0]->shape, 0), width = size_from_end(result, 0);
    if (depth < 1 || depth > CV_ATTENTION_WIDEST || width < 1 || width > CV_ATTENTION_WIDEST ||
        cv_shape_count(result) / width != cv_shape_count(scores) / size_from_end(scores, 0))
        return NULL;
    found.attrs.scores = product->outputs[0]->shape;
    found.inputs[CV_QUERIES] = unscaled(product->inputs[0], &found.attrs.scale);
    if (found.inputs[CV_QUERIES]->constant) /* the builder would try to fold it */
        return NULL;
    found.inputs[CV_KEYS] = transposed_if(builder, unscaled(product->inputs[1], &found.attrs.scale),
                                          !transposes_right(product));
    found.inputs[CV_VALUES] = transposed_if(builder, values, values_across);
    return cv_build_list(builder, &cv_attention_op, &found.attrs, found.inputs,
                         CV_FIRST_BIAS + found.biases);
}

/* The matrices that `value` is the only transpose of, or NULL. */
static cv_value *untransposed(const cv_value *value) {
    int inverse[CV_MAX_RANK], rank = value->shape.rank;
    if (!value->producer || value->producer->op != &cv_view_op || !cv_value_only_user(value) ||
        !cv_find_inverse_permutation(value->producer, inverse))
        return NULL;
    for (int axis = 0; axis < rank; axis++)
        if (inverse[axis] != swapped_axis(axis, rank))
            return NULL;
    return value->producer->inputs[0];
}

cv_value *cv_recognise_attention(cv_builder *builder, cv_node *node) {
    if (node->op != &cv_matmul_op)
        return NULL;
    cv_shape result = node->outputs[0]->shape;
    cv_value *attended =
        build_attention(builder, node->inputs[0], node->inputs[1], transposes_right(node), &result);
    /* Convolutional networks, such as YOLO11, make the result's transpose. */
    cv_value *weights = transposes_right(node) ? node->inputs[1] : untransposed(node->inputs[1]);
    if (attended || !weights)
        return attended;
    for (int axis = 0; axis < result.rank; axis++)
        result.dims[axis] = node->outputs[0]->shape.dims[swapped_axis(axis, result.rank)];
    attended = build_attention(builder, weights, node->inputs[0], true, &result);
    return attended ? transposed_if(builder, attended, true) : NULL;
}
