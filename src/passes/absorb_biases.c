/* SAM's relative positions are a bias for each row of an image of keys, plus one for each column.
 * Their sum is as large as the scores. Instead the terms become further channels of the queries,
 * and each key gets channels that pick out its row and its column. */
#include "passes/absorb_biases.h"

#include <math.h>

#include "ops/concat.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/view.h"
#include "passes/rewrites.h"

enum { LEAST_SAVING = 16 }; /* in keys for each new channel */

/* A mask may be infinite, and would make NaN of the keys that do not pick it. */
static bool is_a_product(const cv_value *term) {
    while (cv_is_view(term->producer))
        term = term->producer->inputs[0];
    return term->producer && term->producer->op == &cv_matmul_op;
}

/* Finds the terms for rows and for columns, in a sum whose last two axes are the keys' image. */
static bool find_terms(const cv_value *sum, int64_t keys, cv_value *terms[2]) {
    if (!sum->producer || cv_function_of(sum) != CV_FN_ADD || sum->shape.rank < 2 ||
        cv_size_from_end(&sum->shape, 1) * cv_size_from_end(&sum->shape, 0) != keys)
        return false;
    for (int axis = 0; axis < 2; axis++) {
        cv_shape wanted = sum->shape;
        wanted.dims[wanted.rank - 1 - axis] = 1;
        cv_value *const *inputs = sum->producer->inputs;
        terms[axis] = inputs[!cv_shape_equal(&inputs[0]->shape, &wanted)];
        if (!cv_shape_equal(&terms[axis]->shape, &wanted) || !is_a_product(terms[axis]))
            return false;
    }
    return true;
}

static cv_value *build_pickers(cv_builder *builder, cv_type type, int64_t rows, int64_t columns,
                               double factor) {
    cv_value *pickers =
        cv_build_blank(builder, type, &(cv_shape){2, {rows * columns, rows + columns}});
    for (int64_t key = 0; key < rows * columns && pickers->constant; key++)
        for (int64_t channel = 0; channel < rows + columns; channel++)
            cv_tensor_set_real(pickers->constant, key * (rows + columns) + channel,
                               channel == key / columns || channel == rows + key % columns ? factor
                                                                                           : 0);
    return pickers;
}

static cv_value *for_each_matrix(cv_builder *builder, cv_value *x, const cv_shape *scores) {
    cv_shape shape =
        cv_matrices_like(scores, cv_size_from_end(&x->shape, 1), cv_size_from_end(&x->shape, 0));
    return cv_build_broadcast(builder, x, &shape);
}

bool cv_absorb_bias(cv_builder *builder, const cv_attention_attrs *attrs, const cv_value *bias,
                    double bias_scale, cv_value **inputs) {
    const cv_shape *scores = &attrs->scores;
    const int64_t queries = cv_size_from_end(scores, 1), keys = cv_size_from_end(scores, 0);
    const double factor = bias_scale / attrs->scale;
    cv_value *terms[2];
    if (cv_shape_count(&bias->shape) != cv_shape_count(scores) || fabs(log2(fabs(factor))) > 8)
        return false;
    while (bias->producer && bias->producer->op == &cv_reshape_op)
        bias = bias->producer->inputs[0];
    if (!find_terms(bias, keys, terms))
        return false;
    const int64_t sides[] = {cv_size_from_end(&bias->shape, 1), cv_size_from_end(&bias->shape, 0)};
    int64_t depth = cv_size_from_end(&inputs[CV_KEYS]->shape, 0) + sides[0] + sides[1];
    if (keys < LEAST_SAVING * (sides[0] + sides[1]) ||
        depth > cv_target_of(builder)->attention.absorbing_depth)
        return false;

    for (int axis = 0; axis < 2; axis++) {
        cv_shape shape = cv_matrices_like(scores, queries, sides[axis]);
        terms[axis] = cv_build_reshape(builder, terms[axis], &shape);
    }
    cv_value *pickers = build_pickers(builder, bias->type, sides[0], sides[1], factor);
    cv_concat_attrs channels = {scores->rank - 1};
    inputs[CV_QUERIES] =
        CV_BUILD(builder, &cv_concat_op, &channels,
                 for_each_matrix(builder, inputs[CV_QUERIES], scores), terms[0], terms[1]);
    inputs[CV_KEYS] = CV_BUILD(builder, &cv_concat_op, &channels,
                               for_each_matrix(builder, inputs[CV_KEYS], scores),
                               for_each_matrix(builder, pickers, scores));
    return true;
}
