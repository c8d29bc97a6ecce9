#include "ops/einsum.h"

#include <string.h>

#include "ops/checks.h"
#include "ops/gemm.h"
#include "ops/reduction.h"
#include "ops/view.h"

/* A label is a position here. The digits stand for the axes of an ellipsis, aligned at the end. */
static const char alphabet[] = "01234567ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
enum { FIRST_LETTER = CV_MAX_RANK, LABEL_COUNT = sizeof alphabet - 1 };
_Static_assert(CV_MAX_RANK == 8, "the alphabet needs a digit for each axis");

typedef uint64_t label_set;

static bool is_letter(char symbol) {
    return symbol && strchr(alphabet + FIRST_LETTER, symbol);
}

static int count_uses(const cv_einsum_attrs *attrs, char symbol) {
    int uses = 0;
    for (int i = 0; i < CV_EINSUM_INPUTS; i++)
        for (const char *letter = attrs->inputs[i].letters; *letter; letter++)
            uses += *letter == symbol;
    return uses;
}

static bool append(cv_einsum_term *term, char symbol) {
    size_t length = strlen(term->letters);
    if (length == sizeof term->letters - 1)
        return false;
    term->letters[length] = symbol;
    return true;
}

/* Without an arrow, the output is the ellipsis and then the letters used once, in order. */
static bool imply_output(cv_einsum_attrs *attrs) {
    bool fits = append(&attrs->output, '.');
    for (const char *letter = alphabet + FIRST_LETTER; *letter; letter++)
        if (count_uses(attrs, *letter) == 1)
            fits &= append(&attrs->output, *letter);
    return fits;
}

cv_status cv_einsum_parse(const char *text, size_t length, int input_count,
                          cv_einsum_attrs *attrs) {
    *attrs = (cv_einsum_attrs){0};
    cv_einsum_term *term = attrs->inputs;
    int terms = 1;
    bool valid = true;
    for (size_t i = 0; i < length && valid; i++) {
        bool in_output = term == &attrs->output;
        if (text[i] == ',' && !in_output && terms < input_count) {
            term = &attrs->inputs[terms++];
        } else if (length - i >= 2 && memcmp(text + i, "->", 2) == 0 && !in_output) {
            term = &attrs->output;
            i++;
        } else if (length - i >= 3 && memcmp(text + i, "...", 3) == 0) {
            valid = !strchr(term->letters, '.') && append(term, '.');
            i += 2;
        } else if (text[i] != ' ') {
            valid =
                is_letter(text[i]) &&
                (!in_output || (count_uses(attrs, text[i]) && !strchr(term->letters, text[i]))) &&
                append(term, text[i]);
        }
    }
    if (!valid || terms != input_count || (term != &attrs->output && !imply_output(attrs)))
        return cv_fail(CONVOLT_INVALID_MODEL,
                       "'%.*s' is not an equation of %d inputs and %d axes at most",
                       length < 100 ? (int)length : 100, text, input_count, CV_MAX_RANK);
    return CONVOLT_OK;
}

typedef struct {
    int count;
    int labels[2 * CV_MAX_RANK + 1];
} label_list;

static label_list spell(const cv_einsum_term *term, int ellipsis_rank) {
    label_list list = {0};
    for (const char *letter = term->letters; *letter; letter++) {
        if (*letter != '.')
            list.labels[list.count++] = (int)(strchr(alphabet, *letter) - alphabet);
        for (int i = 0; *letter == '.' && i < ellipsis_rank; i++)
            list.labels[list.count++] = FIRST_LETTER - ellipsis_rank + i;
    }
    return list;
}

static label_set set_of(const label_list *list) {
    label_set set = 0;
    for (int i = 0; i < list->count; i++)
        set |= (label_set)1 << list->labels[i];
    return set;
}

/* Appends the labels of `source` that are in `wanted`. */
static void take_labels(label_list *list, const label_list *source, label_set wanted) {
    for (int i = 0; i < source->count; i++)
        if (wanted >> source->labels[i] & 1)
            list->labels[list->count++] = source->labels[i];
}

static int position_of(const label_list *list, int label) {
    int position = 0;
    while (position < list->count && list->labels[position] != label)
        position++;
    return position;
}

typedef struct {
    cv_builder *builder;
    int64_t sizes[LABEL_COUNT];
    int ellipsis_rank;
} equation;

/* A value whose axes have distinct labels, none of size 1: so operands need no broadcasting. */
typedef struct {
    cv_value *value;
    label_list axes;
} operand;

static cv_status reshape_to_labels(const equation *context, operand *x) {
    if (x->axes.count > CV_MAX_RANK)
        return cv_too_many_axes();
    cv_shape shape = {.rank = x->axes.count};
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = context->sizes[x->axes.labels[i]];
    x->value = cv_build_reshape(context->builder, x->value, &shape);
    return context->builder->status;
}

/* A repeated label walks a diagonal: a view of the flat input, with the strides added. */
static cv_status read_operand(equation *context, const cv_einsum_term *term, cv_value *input,
                              operand *x) {
    int ellipsis_rank = input->shape.rank - spell(term, 0).count;
    CV_REQUIRE(ellipsis_rank == 0 || (ellipsis_rank > 0 && strchr(term->letters, '.')),
               "'%s' does not describe shape %s", term->letters,
               cv_shape_print(&input->shape).chars);
    if (ellipsis_rank > context->ellipsis_rank)
        context->ellipsis_rank = ellipsis_rank;
    label_list axes = spell(term, ellipsis_rank);
    int64_t strides[CV_MAX_RANK];
    cv_shape_strides(&input->shape, strides);
    cv_view_attrs diagonal = {0};
    bool repeats = false;
    *x = (operand){.value = input};
    for (int axis = 0; axis < axes.count; axis++) {
        int label = axes.labels[axis], position = position_of(&x->axes, label);
        int64_t size = input->shape.dims[axis], *known = &context->sizes[label];
        if (size == 1)
            continue;
        CV_REQUIRE(*known == 1 || *known == size, "label %c has sizes %" PRId64 " and %" PRId64,
                   alphabet[label], *known, size);
        repeats |= position < x->axes.count;
        diagonal.shape.rank = x->axes.count += position == x->axes.count;
        x->axes.labels[position] = label;
        diagonal.shape.dims[position] = *known = size;
        diagonal.step[position] += strides[axis];
    }
    if (repeats) {
        input = cv_build_reshape(context->builder, input, CV_SHAPE(cv_shape_count(&input->shape)));
        x->value = cv_build_view(context->builder, input, &diagonal);
    }
    return reshape_to_labels(context, x);
}

static cv_status sum_all_but(const equation *context, operand *x, label_set needed) {
    unsigned summed = 0;
    for (int axis = 0; axis < x->axes.count; axis++)
        summed |= (needed >> x->axes.labels[axis] & 1 ? 0U : 1U) << axis;
    operand sum = {.value = cv_build_reduce(context->builder, CV_REDUCE_SUM, x->value, summed)};
    take_labels(&sum.axes, &x->axes, needed);
    *x = sum;
    return reshape_to_labels(context, x);
}

static cv_value *reorder(const equation *context, const operand *x, const label_list *order) {
    int permutation[CV_MAX_RANK] = {0};
    for (int i = 0; i < order->count; i++)
        permutation[i] = position_of(&x->axes, order->labels[i]);
    return cv_build_transpose(context->builder, x->value, permutation);
}

/* Arranges an operand as [batch, own, summed]. Shared labels follow their order in `leader`. */
static cv_value *as_matrices(const equation *context, const operand *x, const operand *leader,
                             label_set batch, label_set summed) {
    label_list order = {0};
    cv_shape shape = {3, {1, 1, 1}};
    const label_set groups[] = {batch, ~(batch | summed), summed};
    for (int i = 0; i < 3; i++) {
        int first = order.count;
        take_labels(&order, i == 1 ? &x->axes : &leader->axes, groups[i]);
        for (int j = first; j < order.count; j++)
            shape.dims[i] *= context->sizes[order.labels[j]];
    }
    if (!batch)
        shape = *CV_SHAPE(shape.dims[1], shape.dims[2]);
    return cv_build_reshape(context->builder, reorder(context, x, &order), &shape);
}

/* Multiplies `b` into `a`, and keeps only the labels in `needed`. */
static cv_status contract(const equation *context, operand *a, operand *b, label_set needed) {
    label_set shared = set_of(&a->axes) & set_of(&b->axes);
    label_set batch = shared & needed, summed = shared & ~needed;
    CV_TRY(sum_all_but(context, a, needed | shared));
    CV_TRY(sum_all_but(context, b, needed | shared));
    cv_value *left = as_matrices(context, a, a, batch, summed);
    cv_value *right = as_matrices(context, b, a, batch, summed);
    operand product = {.value = cv_build_matmul(context->builder, left, right, true)};
    take_labels(&product.axes, &a->axes, batch);
    take_labels(&product.axes, &a->axes, ~shared);
    take_labels(&product.axes, &b->axes, ~shared);
    *a = product;
    return reshape_to_labels(context, a);
}

static cv_status lower(cv_builder *builder, const cv_node *node, cv_value **results) {
    const cv_einsum_attrs *attrs = node->attrs;
    equation context = {.builder = builder};
    for (int label = 0; label < LABEL_COUNT; label++)
        context.sizes[label] = 1;
    operand operands[CV_EINSUM_INPUTS] = {0}, *running = &operands[0];
    for (int i = 0; i < node->own_input_count; i++)
        CV_TRY(read_operand(&context, &attrs->inputs[i], node->inputs[i], &operands[i]));

    operand result = {.axes = spell(&attrs->output, context.ellipsis_rank)};
    for (int i = 1; i < node->own_input_count; i++) {
        label_set needed = set_of(&result.axes);
        for (int later = i + 1; later < node->own_input_count; later++)
            needed |= set_of(&operands[later].axes);
        CV_TRY(contract(&context, running, &operands[i], needed));
    }
    CV_TRY(sum_all_but(&context, running, set_of(&result.axes)));
    label_list order = {0};
    take_labels(&order, &result.axes, set_of(&running->axes));
    result.value = reorder(&context, running, &order);
    CV_TRY(reshape_to_labels(&context, &result));
    results[0] = result.value;
    return CONVOLT_OK;
}

const cv_op cv_einsum_op = {
    .name = "einsum",
    .attrs_size = sizeof(cv_einsum_attrs),
    .required_inputs = 1,
    .lower = lower,
};
