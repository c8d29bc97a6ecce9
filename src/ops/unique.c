#include "ops/unique.h"

#include <stdlib.h>

#include "ops/axes.h"
#include "ops/plain.h"

/* x as [outer, count, inner]. */
typedef struct {
    const cv_tensor *x;
    int64_t outer, count, inner;
} slices;

static int compare_slices(const slices *all, int64_t a, int64_t b) {
    for (int64_t row = 0; all->inner > 0 && row < all->outer; row++) {
        int64_t left = (row * all->count + a) * all->inner, right = left + (b - a) * all->inner;
        for (int64_t i = 0; i < all->inner; i++) {
            if (cv_element_beats(all->x, left + i, right + i, true))
                return 1;
            if (cv_element_beats(all->x, right + i, left + i, true))
                return -1;
        }
    }
    return 0;
}

static int compare_stably(const void *left, const void *right, void *all) {
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    int order = compare_slices(all, a, b);
    return order ? order : (a > b) - (a < b);
}

enum { VALUES, FIRSTS, INVERSE, COUNTS, OUTPUTS };

/* Sets `first` to the earliest slice that equals each, and returns how many are distinct. */
static int64_t find_firsts(slices *all, int64_t *order, int64_t *first) {
    int64_t distinct = 0;
    for (int64_t i = 0; i < all->count; i++)
        order[i] = i;
    qsort_r(order, (size_t)all->count, sizeof *order, compare_stably, all);
    for (int64_t i = 0; i < all->count; i++) {
        bool is_new = i == 0 || compare_slices(all, order[i - 1], order[i]) != 0;
        first[order[i]] = is_new ? order[i] : first[order[i - 1]];
        distinct += is_new;
    }
    return distinct;
}

/* `order` is NULL for the order of x. In either, a slice comes after its first. */
static void list_distinct(const slices *all, const int64_t *order, const int64_t *first,
                          cv_tensor *const *results) {
    int64_t *firsts = results[FIRSTS]->data, *inverse = results[INVERSE]->data;
    int64_t *counts = results[COUNTS]->data, distinct = 0;
    for (int64_t i = 0; i < all->count; i++) {
        int64_t slice = order ? order[i] : i;
        if (first[slice] == slice) {
            firsts[distinct] = slice;
            counts[distinct] = 0;
            inverse[slice] = distinct++;
        }
        inverse[slice] = inverse[first[slice]];
        counts[inverse[slice]]++;
    }
    for (int64_t i = 0; all->inner > 0 && i < all->outer * distinct; i++)
        cv_copy_elements(results[VALUES], i * all->inner, all->x,
                         (i / distinct * all->count + firsts[i % distinct]) * all->inner,
                         all->inner);
}

static cv_status create_results(const slices *all, cv_shape shape, int axis, int64_t distinct,
                                cv_tensor **results) {
    shape.dims[axis] = distinct;
    CV_TRY(cv_tensor_create(all->x->type, &shape, &results[VALUES]));
    for (int i = FIRSTS; i < OUTPUTS; i++)
        CV_TRY(cv_tensor_create(CV_INT64, CV_SHAPE(i == INVERSE ? all->count : distinct),
                                &results[i]));
    return CONVOLT_OK;
}

static cv_status evaluate(const cv_node *node, const cv_tensor *const *inputs,
                          cv_tensor **outputs) {
    const cv_unique_attrs *attrs = node->attrs;
    cv_shape shape =
        attrs->flattens ? *CV_SHAPE(cv_shape_count(&inputs[0]->shape)) : inputs[0]->shape;
    int axis;
    CV_TRY(cv_resolve_axis(attrs->flattens ? 0 : attrs->axis, shape.rank, &axis));
    slices all = {inputs[0], cv_shape_span(&shape, 0, axis), shape.dims[axis],
                  cv_shape_span(&shape, axis + 1, shape.rank)};
    int64_t *order = cv_alloc(2 * (size_t)all.count, sizeof *order);
    CV_TRY_ALLOC(order);
    int64_t *first = order + all.count;
    cv_tensor *results[OUTPUTS] = {0};
    cv_status status = create_results(&all, shape, axis, find_firsts(&all, order, first), results);
    if (status == CONVOLT_OK)
        list_distinct(&all, attrs->sorted ? order : NULL, first, results);
    cv_free(order);
    for (int i = 0; i < OUTPUTS; i++) {
        if (i < node->output_count)
            outputs[i] = results[i];
        else
            cv_tensor_release(results[i]);
    }
    return status;
}

const cv_op cv_unique_op = {
    .name = "unique",
    .attrs_size = sizeof(cv_unique_attrs),
    .required_inputs = 1,
    .evaluate_dynamic = evaluate,
};
