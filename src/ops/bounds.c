#include "ops/bounds.h"

#include <math.h>

#include "ops/concat.h"
#include "ops/gather.h"
#include "ops/reduce.h"
#include "ops/topk.h"
#include "ops/view.h"

enum { MOST_VISITS = 64 };

static const cv_bounds unknown = {-INFINITY, INFINITY}, nothing = {INFINITY, -INFINITY};

static cv_bounds join(cv_bounds a, cv_bounds b) {
    return (cv_bounds){fmin(a.least, b.least), fmax(a.most, b.most)};
}

static cv_bounds apply(const cv_step *step, cv_bounds a, cv_bounds b) {
    bool is_plain = a.least >= 0 && b.least >= 1;
    switch (step->function) {
    case CV_FN_CAST: return a;
    case CV_FN_ADD: return (cv_bounds){a.least + b.least, a.most + b.most};
    case CV_FN_MUL: return is_plain ? (cv_bounds){0, a.most * b.most} : unknown;
    case CV_FN_DIV: return is_plain ? (cv_bounds){0, floor(a.most / b.least)} : unknown;
    case CV_FN_MOD: return b.least >= 1 ? (cv_bounds){0, b.most - 1} : unknown;
    case CV_FN_MIN: return (cv_bounds){fmin(a.least, b.least), fmin(a.most, b.most)};
    case CV_FN_MAX: return (cv_bounds){fmax(a.least, b.least), fmax(a.most, b.most)};
    default: return unknown;
    }
}

static cv_bounds bounds_of(const cv_value *value, int *visits);

/* Narrower types might wrap, and floats might round or be NaN. */
static cv_bounds if_held_exactly(cv_type type, cv_bounds bounds) {
    bool is_held = (type == CV_INT64 || type == CV_INT32) && bounds.least >= INT32_MIN &&
                   bounds.most <= INT32_MAX;
    return is_held ? bounds : unknown;
}

static cv_bounds after_epilogue(const cv_node *node, cv_bounds subject, int *visits) {
    cv_bounds results[CV_MAX_STEPS], last = subject;
    for (int i = 0; i < node->epilogue.count; i++) {
        const cv_step *step = &node->epilogue.steps[i];
        int arity = cv_function_arity(step->function);
        if (step->function == CV_FN_INPUT)
            last = bounds_of(node->inputs[step->input], visits);
        else if (arity == 0)
            last =
                step->function == CV_FN_SUBJECT ? subject : (cv_bounds){step->alpha, step->alpha};
        else
            last = apply(step, results[step->args[0]], results[step->args[arity > 1]]);
        results[i] = last = if_held_exactly(step->type, last);
    }
    return last;
}

static cv_bounds before_epilogue(const cv_value *value, int *visits) {
    const cv_node *node = value->producer;
    const cv_shape *input = &node->inputs[0]->shape;
    if (node->op == &cv_topk_op && value == node->outputs[1])
        return (cv_bounds){0, (double)input->dims[((const cv_topk_attrs *)node->attrs)->axis] - 1};
    const cv_reduce_attrs *reduce = node->op == &cv_reduce_op ? node->attrs : NULL;
    if (reduce && (reduce->kind == CV_REDUCE_ARGMAX || reduce->kind == CV_REDUCE_ARGMIN))
        return (cv_bounds){0, (double)input->dims[__builtin_ctz(reduce->axes)] - 1};
    if (node->op == &cv_view_op || node->op == &cv_reshape_op || node->op == &cv_gather_op)
        return bounds_of(node->inputs[0], visits);
    if (node->op != &cv_concat_op)
        return unknown;
    cv_bounds all = nothing;
    for (int i = 0; i < node->input_count; i++)
        all = join(all, bounds_of(node->inputs[i], visits));
    return all;
}

static cv_bounds bounds_of(const cv_value *value, int *visits) {
    if (cv_type_is_float(value->type) || ++*visits > MOST_VISITS)
        return unknown;
    if (value->producer)
        return after_epilogue(value->producer, before_epilogue(value, visits), visits);
    cv_bounds all = value->constant ? nothing : unknown;
    for (int64_t i = 0; value->constant && i < cv_shape_count(&value->shape); i++) {
        double element = cv_tensor_real(value->constant, i);
        all = join(all, (cv_bounds){element, element});
    }
    return all;
}

cv_bounds cv_integer_bounds(const cv_value *value) {
    int visits = 0;
    return bounds_of(value, &visits);
}
