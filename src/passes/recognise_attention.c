/* Finds attention in the pieces that exporters spell it in. */
#include <math.h>

#include "ops/attention.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/normalize.h"
#include "ops/view.h"
#include "passes/absorb_biases.h"
#include "passes/rewrites.h"

enum { MOST_SCORE_STEPS = 8 };

typedef struct {
    cv_attention_attrs attrs;
    cv_value *inputs[CV_FIRST_BIAS + CV_ATTENTION_BIASES];
    int biases;
    double bias_scales[CV_ATTENTION_BIASES];
    cv_value *row_scales; /* as for each head of Swin V2; may be NULL */
} attention;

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

/* The same, also where the multiple has then been transposed. */
static cv_value *unscaled_factor(cv_builder *builder, cv_value *value, double *scale) {
    const cv_node *view = value->producer;
    if (!view)
        return value;
    if (view->op != &cv_view_op)
        return unscaled(value, scale);
    cv_value *before = unscaled(view->inputs[0], scale);
    return before == view->inputs[0] ? value : cv_build_view(builder, before, view->attrs);
}

/* Whether the value is an unshared stage of the scores: the same matrices, in the same order. */
static bool is_stage(const cv_value *value, const cv_shape *scores) {
    const cv_shape *shape = &value->shape;
    return value->producer && cv_value_only_user(value) && shape->rank >= 2 &&
           cv_shape_count(shape) == cv_shape_count(scores) &&
           cv_size_from_end(shape, 0) == cv_size_from_end(scores, 0) &&
           cv_size_from_end(shape, 1) == cv_size_from_end(scores, 1);
}

/* The product that `value` is a multiple of, by one factor for all of a row; or NULL. */
static const cv_node *trace_row_scales(attention *found, const cv_value *value) {
    for (int i = 0; i < 2 && cv_function_of(value) == CV_FN_MUL; i++) {
        cv_value *scores = value->producer->inputs[i], *factors = value->producer->inputs[1 - i];
        if (is_stage(scores, &value->shape) && scores->shape.rank == value->shape.rank &&
            scores->producer->op == &cv_matmul_op &&
            (factors->shape.rank == 0 || cv_size_from_end(&factors->shape, 0) == 1)) {
            found->row_scales = factors;
            return scores->producer;
        }
    }
    return NULL;
}

/* Follows the scores back to their product, which it returns. */
static const cv_node *trace_scores(attention *found, cv_value *value, const cv_shape *scores,
                                   int steps) {
    if (steps == MOST_SCORE_STEPS || !is_stage(value, scores))
        return NULL;
    const cv_node *node = value->producer;
    if (node->op == &cv_matmul_op)
        return node;
    if (node->op == &cv_reshape_op)
        return trace_scores(found, node->inputs[0], scores, steps + 1);
    if (cv_function_of(value) != CV_FN_ADD) {
        cv_value *before = unscaled(value, &found->attrs.scale);
        return before == value ? trace_row_scales(found, value)
                               : trace_scores(found, before, scores, steps + 1);
    }
    /* A mask that hides nothing. */
    if (cv_is_filled_with(node->inputs[1], 0, INT64_MAX))
        return trace_scores(found, node->inputs[0], scores, steps + 1);
    for (int i = 0; i < 2 && found->biases < CV_ATTENTION_BIASES; i++) {
        attention trial = *found;
        trial.attrs.biased[trial.biases] = value->shape;
        trial.bias_scales[trial.biases] = trial.attrs.scale;
        trial.inputs[CV_FIRST_BIAS + trial.biases++] = node->inputs[1 - i];
        const cv_node *product = trace_scores(&trial, node->inputs[i], scores, steps + 1);
        if (product) {
            *found = trial;
            return product;
        }
    }
    return NULL;
}

/* The x of `where(is_nan(x), 0, x)`, which PyTorch puts after a masked softmax; or NULL. */
static cv_value *before_zeroing_nan(const cv_value *value) {
    if (cv_function_of(value) != CV_FN_WHERE || !cv_value_only_user(value))
        return NULL;
    cv_value *const *terms = value->producer->inputs, *x = terms[2];
    double replacement = 0;
    bool fits = cv_function_of(terms[0]) == CV_FN_IS_NAN && terms[0]->producer->inputs[0] == x &&
                cv_value_only_user(terms[0]) && x->user_count == 2 && !x->is_output &&
                cv_is_scalar_for(terms[1], x, &replacement) && replacement == 0;
    return fits ? x : NULL;
}

static const cv_node *trace_softmax(attention *found, cv_value *weights) {
    const cv_shape *scores = &weights->shape;
    while (is_stage(weights, scores) && weights->producer->op == &cv_reshape_op)
        weights = weights->producer->inputs[0];
    if (!is_stage(weights, scores))
        return NULL;
    cv_value *unzeroed = before_zeroing_nan(weights);
    found->attrs.zeroes_nan_rows = unzeroed != NULL;
    weights = unzeroed ? unzeroed : weights;
    if (!weights->producer || weights->producer->op != &cv_normalize_op)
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

static cv_value *transposed_if(cv_builder *builder, cv_value *matrices, bool wanted) {
    if (wanted && untransposed(matrices))
        return untransposed(matrices);
    int order[CV_MAX_RANK], rank = matrices->shape.rank;
    for (int axis = 0; axis < rank; axis++)
        order[axis] = wanted ? swapped_axis(axis, rank) : axis;
    return cv_build_transpose(builder, matrices, order);
}

static bool is_within(const cv_attention_limits *limits, const cv_value *queries,
                      const cv_shape *scores, const cv_shape *result) {
    int64_t depth = cv_size_from_end(&queries->shape, 0), width = cv_size_from_end(result, 0);
    return depth > 0 && depth <= limits->widest_head && width > 0 && width <= limits->widest_head &&
           cv_size_from_end(scores, 0) >= limits->fewest_keys &&
           cv_size_from_end(scores, 1) >= limits->fewest_queries &&
           (queries->type != CV_FLOAT64 || limits->takes_float64) &&
           cv_shape_count(result) / width == cv_shape_count(scores) / cv_size_from_end(scores, 0);
}

/* What `value` is a reshape of, if that has the same matrices; or else `value`. */
static cv_value *unmerged(cv_value *value) {
    if (!value->producer || value->producer->op != &cv_reshape_op)
        return value;
    cv_value *before = value->producer->inputs[0];
    bool fits = value->shape.rank >= 2 && before->shape.rank > value->shape.rank &&
                cv_size_from_end(&before->shape, 0) == cv_size_from_end(&value->shape, 0) &&
                cv_size_from_end(&before->shape, 1) == cv_size_from_end(&value->shape, 1);
    return fits ? before : value;
}

/* Models that merge the heads with the batch, and part them afterwards, would have them copied
 * both times. */
static void split_merged_heads(cv_builder *builder, attention *found) {
    const cv_shape *heads = &unmerged(found->inputs[CV_VALUES])->shape;
    const int64_t queries = cv_size_from_end(&found->attrs.scores, 1);
    const cv_shape scores = cv_matrices_like(heads, queries, cv_size_from_end(heads, 1));
    cv_shape shapes[CV_FIRST_BIAS];
    if (heads->rank <= found->attrs.result.rank ||
        cv_shape_count(&scores) != cv_shape_count(&found->attrs.scores))
        return;
    for (int i = 0; i < CV_FIRST_BIAS; i++) {
        const cv_shape *own = &found->inputs[i]->shape;
        shapes[i] = cv_matrices_like(heads, cv_size_from_end(own, 1), cv_size_from_end(own, 0));
        if (cv_shape_count(&shapes[i]) != cv_shape_count(own))
            return;
    }
    for (int i = 0; i < CV_FIRST_BIAS; i++)
        found->inputs[i] = cv_build_reshape(builder, unmerged(found->inputs[i]), &shapes[i]);
    found->attrs.scores = scores;
    found->attrs.result = cv_matrices_like(heads, queries, cv_size_from_end(heads, 0));
}

/* For `weights` times `values`, of this result. `values` are transposed if `values_across`. */
static cv_value *build_attention(cv_builder *builder, cv_value *weights, cv_value *values,
                                 bool values_across, const cv_shape *result,
                                 bool is_reshaped_next) {
    const cv_shape *scores = &weights->shape;
    attention found = {.attrs = {.scale = 1, .result = *result}};
    const cv_attention_limits *limits = &cv_target_of(builder)->attention;
    const cv_node *softmax = cv_shape_count(scores) > 0 ? trace_softmax(&found, weights) : NULL;
    const cv_node *product = softmax ? trace_scores(&found, softmax->inputs[0], scores, 0) : NULL;
    if (!product || !is_within(limits, product->inputs[0], scores, result))
        return NULL;
    if (found.attrs.zeroes_nan_rows && !limits->zeroes_nan_rows)
        return NULL;
    found.attrs.scores = product->outputs[0]->shape;
    cv_value **inputs = found.inputs;
    inputs[CV_QUERIES] = unscaled_factor(builder, product->inputs[0], &found.attrs.scale);
    if (found.row_scales)
        inputs[CV_QUERIES] =
            cv_build_binary(builder, CV_FN_MUL, inputs[CV_QUERIES], found.row_scales);
    inputs[CV_KEYS] =
        transposed_if(builder, unscaled_factor(builder, product->inputs[1], &found.attrs.scale),
                      !transposes_right(product));
    inputs[CV_VALUES] = transposed_if(builder, values, values_across);
    if (found.attrs.scale < 0) {
        inputs[CV_QUERIES] = cv_build_unary(builder, CV_FN_NEG, inputs[CV_QUERIES]);
        found.attrs.scale = -found.attrs.scale;
    }
    if (is_reshaped_next)
        split_merged_heads(builder, &found);
    int kept = 0;
    for (int i = 0; i < found.biases; i++) {
        cv_value *bias = inputs[CV_FIRST_BIAS + i];
        double scale = found.bias_scales[i];
        if (cv_absorb_bias(builder, &found.attrs, bias, scale, inputs))
            continue;
        found.attrs.biased[kept] = found.attrs.biased[i];
        inputs[CV_FIRST_BIAS + kept++] =
            scale == 1 ? bias : cv_build_with_scalar(builder, CV_FN_MUL, bias, scale);
    }
    return cv_build_reshape(
        builder,
        cv_build_list(builder, &cv_attention_op, &found.attrs, inputs, CV_FIRST_BIAS + kept),
        result);
}

/* The model's own reshape of a result whose heads were split need not merge them first. */
static cv_value *reshape_directly(cv_builder *builder, const cv_node *reshape) {
    cv_value *split = unmerged(reshape->inputs[0]);
    if (split == reshape->inputs[0] || !split->producer || split->producer->op != &cv_attention_op)
        return NULL;
    return cv_build_reshape(builder, split, &reshape->outputs[0]->shape);
}

cv_value *cv_recognise_attention(cv_builder *builder, cv_node *node) {
    if (node->op == &cv_reshape_op)
        return reshape_directly(builder, node);
    if (node->op != &cv_matmul_op)
        return NULL;
    const cv_node *next = cv_value_only_user(node->outputs[0]);
    cv_shape result = node->outputs[0]->shape;
    cv_value *attended =
        build_attention(builder, node->inputs[0], node->inputs[1], transposes_right(node), &result,
                        next && next->op == &cv_reshape_op);
    /* Convolutional networks, such as YOLO11, make the result's transpose. */
    cv_value *weights = transposes_right(node) ? node->inputs[1] : untransposed(node->inputs[1]);
    if (attended || !weights)
        return attended;
    for (int axis = 0; axis < result.rank; axis++)
        result.dims[axis] = node->outputs[0]->shape.dims[swapped_axis(axis, result.rank)];
    attended = build_attention(builder, weights, node->inputs[0], true, &result, false);
    return attended ? transposed_if(builder, attended, true) : NULL;
}
