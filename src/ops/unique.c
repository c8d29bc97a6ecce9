#include "ops/unique.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "ops/axes.h"
#include "ops/plain.h"

/* x as [outer, count, inner]. */
typedef struct {
    const cv_tensor *x;
    int64_t outer, count, inner;
    uint64_t *keys; /* [count, outer * inner] */
} slices;

/* The slices that equal one another. */
typedef struct {
    uint64_t leading_key; /* which spares most comparisons a visit to the rest */
    int64_t first, count;
} group;

enum { VALUES, FIRSTS, INVERSE, COUNTS, OUTPUTS };

/* Keys are ordered as the elements are. The zeros are one value, and so are NaNs, the largest. */
static uint64_t key_of(const cv_tensor *x, int64_t index, bool is_float) {
    const uint64_t sign = UINT64_C(1) << 63;
    if (!is_float)
        return (uint64_t)cv_tensor_integer(x, index) ^ (x->type == CV_UINT64 ? 0 : sign);
    double value = cv_tensor_real(x, index);
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return isnan(value) ? UINT64_MAX : value < 0 ? ~bits : bits | sign;
}

static void set_keys(const slices *all) {
    bool is_float = cv_type_is_float(all->x->type);
    uint64_t *key = all->keys;
    for (int64_t slice = 0; all->inner > 0 && slice < all->count; slice++)
        for (int64_t row = 0; row < all->outer; row++)
            for (int64_t i = 0; i < all->inner; i++)
                *key++ = key_of(all->x, (row * all->count + slice) * all->inner + i, is_float);
}

static int compare_groups(const void *left, const void *right, void *context) {
    const group *a = left, *b = right;
    const slices *all = context;
    int64_t width = all->outer * all->inner;
    uint64_t x = a->leading_key, y = b->leading_key;
    for (int64_t i = 1; x == y && i < width; i++) {
        x = all->keys[a->first * width + i];
        y = all->keys[b->first * width + i];
    }
    return (x > y) - (x < y);
}

/* The high bits are the ones to use. */
static uint64_t hash_keys(const uint64_t *keys, int64_t count) {
    uint64_t hash = 0;
    for (int64_t i = 0; i < count; i++) {
        hash ^= keys[i];
        hash = (hash ^ hash >> 32) * UINT64_C(0x9e3779b97f4a7c15);
    }
    return hash;
}

/* Lists the groups in order of appearance, and sets `first` to the first of each slice's group. */
static cv_status find_groups(slices *all, group *groups, int64_t *distinct, int64_t *first) {
    CV_TRY_ALLOC(all->keys && groups && first);
    set_keys(all);
    int bits = 1;
    while (INT64_C(1) << bits < 2 * all->count)
        bits++;
    size_t size = (size_t)1 << bits;
    group **table = cv_alloc(size, sizeof(group *));
    CV_TRY_ALLOC(table);
    int64_t width = all->outer * all->inner;
    for (int64_t slice = 0; slice < all->count; slice++) {
        const uint64_t *keys = all->keys + slice * width;
        group own = {width ? *keys : 0, slice, 0};
        size_t slot = hash_keys(keys, width) >> (64 - bits);
        while (table[slot] && compare_groups(table[slot], &own, all) != 0)
            slot = (slot + 1) & (size - 1);
        if (!table[slot]) {
            groups[*distinct] = own;
            table[slot] = &groups[(*distinct)++];
        }
        table[slot]->count++;
        first[slice] = table[slot]->first;
    }
    cv_free(table);
    return CONVOLT_OK;
}

static void list_groups(const slices *all, const group *groups, int64_t distinct,
                        const int64_t *first, cv_tensor *const *results) {
    int64_t *firsts = results[FIRSTS]->data, *inverse = results[INVERSE]->data;
    int64_t *counts = results[COUNTS]->data;
    for (int64_t i = 0; i < distinct; i++) {
        firsts[i] = groups[i].first;
        counts[i] = groups[i].count;
        inverse[firsts[i]] = i;
    }
    for (int64_t slice = 0; slice < all->count; slice++)
        inverse[slice] = inverse[first[slice]];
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
                  cv_shape_span(&shape, axis + 1, shape.rank),
                  cv_alloc((size_t)cv_shape_count(&shape), sizeof(uint64_t))};
    group *groups = cv_alloc((size_t)all.count, sizeof *groups);
    int64_t *first = cv_alloc((size_t)all.count, sizeof *first), distinct = 0;
    cv_tensor *results[OUTPUTS] = {0};
    cv_status status = find_groups(&all, groups, &distinct, first);
    if (status == CONVOLT_OK)
        status = create_results(&all, shape, axis, distinct, results);
    if (status == CONVOLT_OK) {
        if (attrs->sorted)
            qsort_r(groups, (size_t)distinct, sizeof *groups, compare_groups, &all);
        list_groups(&all, groups, distinct, first, results);
    }
    cv_free(first);
    cv_free(groups);
    cv_free(all.keys);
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
