#include "ops/attention.h"

#include <math.h>

#include "ops/checks.h"
#include "ops/plain.h"

static cv_status infer(cv_node *node) {
    const cv_attention_attrs *attrs = node->attrs;
    return cv_set_output(node, 0, node->inputs[CV_QUERIES]->type, &attrs->result);
}

/* Walks the matrices of `tensor`, as it broadcasts to the leading axes of `whole`. */
static cv_cursor matrices_of(const cv_tensor *tensor, const cv_shape *whole) {
    cv_shape own = tensor->shape, leading = *whole;
    own.rank -= 2;
    leading.rank -= 2;
    return cv_cursor_broadcast(&own, &leading);
}

typedef struct {
    const cv_attention_attrs *attrs;
    const cv_tensor *const *inputs;
    int input_count;
    /* At the present matrix, and for a bias at the present score. */
    cv_cursor at[CV_FIRST_BIAS + CV_ATTENTION_BIASES];
} walk;

static double element(const walk *w, int input, int64_t row, int64_t column) {
    const cv_shape *shape = &w->inputs[input]->shape;
    row += w->at[input].offset * cv_size_from_end(shape, 1);
    return cv_tensor_real(w->inputs[input], row * cv_size_from_end(shape, 0) + column);
}

static double next_score(walk *w, int64_t query, int64_t key) {
    double score = 0;
    for (int64_t i = 0; i < cv_size_from_end(&w->inputs[CV_KEYS]->shape, 0); i++)
        score += element(w, CV_QUERIES, query, i) * element(w, CV_KEYS, key, i);
    score *= w->attrs->scale;
    for (int i = CV_FIRST_BIAS; i < w->input_count; i++) {
        score += cv_tensor_real(w->inputs[i], w->at[i].offset);
        cv_cursor_advance(&w->at[i]);
    }
    return score;
}

/* Computes row `row` of all the result's. `weights` has room for each key. */
static void attend(walk *w, int64_t row, double *weights, cv_tensor *result) {
    int64_t keys = cv_size_from_end(&w->attrs->scores, 0);
    int64_t width = cv_size_from_end(&result->shape, 0);
    double largest = -INFINITY, total = 0;
    for (int64_t key = 0; key < keys; key++) {
        weights[key] = next_score(w, row % cv_size_from_end(&result->shape, 1), key);
        largest = fmax(largest, weights[key]);
    }
    for (int64_t key = 0; key < keys; key++)
        total += weights[key] = exp(weights[key] - largest);
    for (int64_t key = 0; key < keys; key++)
        weights[key] = isnan(total) && w->attrs->zeroes_nan_rows ? 0 : weights[key] / total;
    for (int64_t channel = 0; channel < width; channel++) {
        double sum = 0;
        for (int64_t key = 0; key < keys; key++)
            sum += weights[key] * element(w, CV_VALUES, key, channel);
        cv_tensor_set_real(result, row * width + channel, sum);
    }
}

static cv_status evaluate(const cv_node *node, const cv_tensor *const *inputs,
                          cv_tensor *const *outputs) {
    const cv_attention_attrs *attrs = node->attrs;
    walk w = {attrs, inputs, .input_count = node->own_input_count};
    for (int i = 0; i < w.input_count; i++)
        w.at[i] = i < CV_FIRST_BIAS
                      ? matrices_of(inputs[i], i == CV_VALUES ? &attrs->result : &attrs->scores)
                      : cv_cursor_broadcast(&inputs[i]->shape, &attrs->biased[i - CV_FIRST_BIAS]);
    double *weights = cv_alloc((size_t)cv_size_from_end(&attrs->scores, 0), sizeof *weights);
    CV_TRY_ALLOC(weights);
    int64_t rows = cv_shape_count(&attrs->result) / cv_size_from_end(&attrs->result, 0);
    for (int64_t row = 0; row < rows; row++) {
        attend(&w, row, weights, outputs[0]);
        for (int i = 0; (row + 1) % cv_size_from_end(&attrs->result, 1) == 0 && i < CV_FIRST_BIAS;
             i++)
            cv_cursor_advance(&w.at[i]);
    }
    cv_free(weights);
    return CONVOLT_OK;
}

static double arithmetic(const cv_node *node) {
    const cv_attention_attrs *attrs = node->attrs;
    return 2.0 * (double)cv_shape_count(&attrs->scores) *
           (double)(cv_size_from_end(&node->inputs[CV_KEYS]->shape, 0) +
                    cv_size_from_end(&attrs->result, 0));
}

const cv_op cv_attention_op = {
    .name = "attention",
    .attrs_size = sizeof(cv_attention_attrs),
    .required_inputs = CV_FIRST_BIAS,
    .infer = infer,
    .evaluate = evaluate,
    .arithmetic = arithmetic,
};
