#include "ops/multi_head.h"

#include <math.h>

#include "ops/checks.h"
#include "ops/concat.h"
#include "ops/elementwise.h"
#include "ops/gather.h"
#include "ops/gemm.h"
#include "ops/generate.h"
#include "ops/norms.h"
#include "ops/pad.h"
#include "ops/rearrange.h"
#include "ops/reduction.h"
#include "ops/view.h"

enum { BATCH, HEAD, ROW, COLUMN, RANK };

static cv_status part_heads(cv_builder *builder, int64_t heads, cv_value **x) {
    CV_TRY(builder->status);
    CV_TRY(cv_require_rank(*x, 3, RANK, "each input"));
    const int64_t *dims = (*x)->shape.dims;
    if ((*x)->shape.rank == RANK)
        return CONVOLT_OK;
    CV_REQUIRE(heads > 0 && dims[2] % heads == 0,
               "%" PRId64 " channels do not make %" PRId64 " heads", dims[2], heads);
    *x = cv_build_reshape(builder, *x, CV_SHAPE(dims[0], dims[1], heads, dims[2] / heads));
    *x = cv_build_move_axis(builder, *x, ROW, HEAD);
    return builder->status;
}

static cv_value *in_form_of(cv_builder *builder, cv_value *x, const cv_value *model) {
    const int64_t *dims = x->shape.dims;
    if (model->shape.rank == RANK)
        return x;
    return cv_build_reshape(builder, cv_build_move_axis(builder, x, HEAD, ROW),
                            CV_SHAPE(dims[BATCH], dims[ROW], dims[HEAD] * dims[COLUMN]));
}

/* Sets the queries, all keys and all values, each with its heads apart. */
static cv_status gather_operands(cv_builder *builder, const cv_node *node, cv_value **operands) {
    const cv_multi_head_attrs *attrs = node->attrs;
    cv_value *biases = cv_node_input(node, CV_HEADS_BIASES);
    CV_TRY(cv_require_rank(biases, 1, 1, "the bias"));
    int64_t used = 0;
    for (int i = CV_HEADS_QUERIES; i <= CV_HEADS_VALUES; i++) {
        cv_value *x = node->inputs[i];
        if (biases && x->shape.rank == 3) {
            x = cv_build_binary(builder, CV_FN_ADD, x,
                                cv_build_slice(builder, biases, 0, used, x->shape.dims[2]));
            used += node->inputs[i]->shape.dims[2];
        }
        bool as_queries = i == CV_HEADS_QUERIES || attrs->key_heads == 0;
        CV_TRY(part_heads(builder, as_queries ? attrs->query_heads : attrs->key_heads, &x));
        cv_value *past = cv_node_input(node, CV_HEADS_PAST_KEYS + i - CV_HEADS_KEYS);
        operands[i] = i != CV_HEADS_QUERIES && past
                          ? CV_BUILD(builder, &cv_concat_op, &(cv_concat_attrs){ROW}, past, x)
                          : x;
    }
    return builder->status;
}

static cv_value *repeat_heads(cv_builder *builder, cv_value *x, int64_t heads) {
    cv_shape shape = x->shape;
    int64_t own = shape.dims[HEAD], size = cv_shape_span(&shape, ROW, RANK);
    if (own <= 1 || own == heads || heads % own != 0)
        return x;
    shape.dims[HEAD] = heads;
    x = cv_build_reshape(builder, x, CV_SHAPE(shape.dims[BATCH], own, 1, size));
    x = cv_build_broadcast(builder, x, CV_SHAPE(shape.dims[BATCH], own, heads / own, size));
    return cv_build_reshape(builder, x, &shape);
}

/* The sum of all that is added to the scores. */
typedef struct {
    cv_builder *builder;
    const cv_value *scores;
    cv_value *sum; /* NULL while there is nothing */
} masking;

static void add_term(masking *mask, cv_value *term) {
    mask->sum = mask->sum ? cv_build_binary(mask->builder, CV_FN_ADD, mask->sum, term) : term;
}

static cv_value *penalty_unless(const masking *mask, cv_value *seen, double penalty) {
    cv_type type = mask->scores->type;
    return cv_build_where(mask->builder, seen, cv_build_scalar(mask->builder, type, 0),
                          cv_build_scalar(mask->builder, type, penalty));
}

/* Hides a key unless `low` <= `high`. */
static void demand_order(masking *mask, cv_value *low, cv_value *high, double penalty) {
    cv_value *seen = cv_build_binary(mask->builder, CV_FN_LESS_EQUAL, low, high);
    add_term(mask, penalty_unless(mask, seen, penalty));
}

static cv_value *key_positions(const masking *mask) {
    return cv_build_counter(mask->builder, mask->scores->shape.dims[COLUMN], COLUMN, RANK);
}

static cv_value *by_sequence(const masking *mask, cv_value *vector, double shift) {
    vector = cv_build_along_axis(mask->builder, cv_build_cast(mask->builder, vector, CV_INT64),
                                 BATCH, RANK);
    return cv_build_with_scalar(mask->builder, CV_FN_ADD, vector, shift);
}

static cv_status add_padding(masking *mask, cv_value *padding, double penalty) {
    cv_builder *builder = mask->builder;
    const cv_shape *shape = &padding->shape;
    int64_t batch = mask->scores->shape.dims[BATCH];
    CV_TRY(cv_require_rank(padding, 1, 3, "the padding mask"));
    if (shape->rank > 1) {
        int64_t queries = shape->rank == 3 ? shape->dims[1] : 1,
                keys = shape->dims[shape->rank - 1];
        padding = cv_build_reshape(builder, padding, CV_SHAPE(shape->dims[0], 1, queries, keys));
        demand_order(mask, cv_build_scalar(builder, padding->type, 1), padding, penalty);
        return builder->status;
    }
    CV_REQUIRE(shape->dims[0] == batch || shape->dims[0] == 2 * batch,
               "a padding mask of shape %s does not suit %" PRId64 " sequences",
               cv_shape_print(shape).chars, batch);
    cv_value *last = by_sequence(mask, cv_build_slice(builder, padding, 0, 0, batch), -1);
    demand_order(mask, key_positions(mask), last, penalty);
    if (shape->dims[0] > batch)
        demand_order(mask, by_sequence(mask, cv_build_slice(builder, padding, 0, batch, batch), 0),
                     key_positions(mask), penalty);
    return builder->status;
}

static void add_window(masking *mask, const cv_node *node) {
    const cv_multi_head_attrs *attrs = node->attrs;
    cv_builder *builder = mask->builder;
    int64_t ahead = attrs->causal ? 0 : attrs->ahead, queries = mask->scores->shape.dims[ROW];
    if (ahead < 0 && attrs->behind < 0)
        return;
    cv_value *past = cv_node_input(node, CV_HEADS_PAST_KEYS);
    cv_value *lengths = cv_node_input(node, CV_HEADS_LENGTHS);
    cv_value *first = lengths && !past ? by_sequence(mask, lengths, (double)-queries)
                                       : cv_build_scalar(builder, CV_INT64,
                                                         past ? (double)past->shape.dims[ROW] : 0);
    cv_value *own =
        cv_build_binary(builder, CV_FN_ADD, first, cv_build_counter(builder, queries, ROW, RANK));
    cv_value *distance = cv_build_binary(builder, CV_FN_SUB, key_positions(mask), own);
    if (ahead >= 0)
        demand_order(mask, distance, cv_build_scalar(builder, CV_INT64, (double)ahead), -INFINITY);
    if (attrs->behind >= 0)
        demand_order(mask, cv_build_scalar(builder, CV_INT64, (double)-attrs->behind), distance,
                     -INFINITY);
}

static cv_status add_masks(masking *mask, const cv_node *node) {
    const cv_multi_head_attrs *attrs = node->attrs;
    cv_builder *builder = mask->builder;
    cv_value *given = cv_node_input(node, CV_HEADS_MASK);
    cv_value *lengths = cv_node_input(node, CV_HEADS_LENGTHS);
    cv_value *padding = cv_node_input(node, CV_HEADS_PADDING);
    CV_TRY(cv_require_rank(given, 1, RANK, "the mask"));
    if (given) {
        int last = given->shape.rank - 1;
        bool lengthens = attrs->lengthens_mask || given->shape.dims[last] != 1;
        given = given->type == CV_BOOL ? penalty_unless(mask, given, -INFINITY)
                                       : cv_build_cast(builder, given, mask->scores->type);
        add_term(mask, lengthens ? cv_build_lengthened(builder, given, last,
                                                       mask->scores->shape.dims[COLUMN], -INFINITY)
                                 : given);
    }
    add_window(mask, node);
    if (lengths)
        demand_order(mask, key_positions(mask), by_sequence(mask, lengths, -1), -INFINITY);
    if (padding)
        CV_TRY(add_padding(mask, padding, attrs->padding));
    CV_TRY(builder->status);
    return cv_require_fit(mask->sum, &mask->scores->shape, "the mask");
}

/* Which queries see no key; NULL if it is known that all see one. */
static cv_value *find_blind(cv_builder *builder, cv_value *bias) {
    cv_value *best = cv_build_reduce(builder, CV_REDUCE_MAX, bias, 1U << (bias->shape.rank - 1));
    cv_value *blind = cv_build_with_scalar(builder, CV_FN_EQUAL, best, -INFINITY);
    for (int64_t i = 0; blind->constant && i < cv_shape_count(&blind->shape); i++)
        if (cv_tensor_integer(blind->constant, i))
            return blind;
    return blind->constant ? NULL : blind;
}

static cv_value *zeroed_where(cv_builder *builder, cv_value *blind, cv_value *x) {
    return blind ? cv_build_where(builder, blind, cv_build_scalar(builder, x->type, 0), x) : x;
}

static cv_value *capped(cv_builder *builder, cv_value *scores, double cap) {
    if (!(cap > 0))
        return scores;
    scores =
        cv_build_unary(builder, CV_FN_TANH, cv_build_with_scalar(builder, CV_FN_DIV, scores, cap));
    return cv_build_with_scalar(builder, CV_FN_MUL, scores, cap);
}

static cv_status lower(cv_builder *builder, const cv_node *node, cv_value **results) {
    const cv_multi_head_attrs *attrs = node->attrs;
    cv_value *operands[CV_HEADS_VALUES + 1], *stages[CV_SCORE_STAGES];
    CV_REQUIRE((uint64_t)attrs->shown_stage < CV_SCORE_STAGES, "the scores have no such stage");
    CV_TRY(cv_require_float(node->inputs[CV_HEADS_QUERIES], "the queries"));
    CV_TRY(gather_operands(builder, node, operands));
    const int64_t *dims = operands[CV_HEADS_QUERIES]->shape.dims;
    cv_value *scores =
        cv_build_matmul(builder, operands[CV_HEADS_QUERIES],
                        repeat_heads(builder, operands[CV_HEADS_KEYS], dims[HEAD]), true);
    double scale = attrs->scale != 0 ? attrs->scale : 1 / sqrt((double)dims[COLUMN]);
    stages[CV_SCORES_SCALED] = cv_build_with_scalar(builder, CV_FN_MUL, scores, scale);
    scores = stages[CV_SCORES_CAPPED] = capped(builder, stages[CV_SCORES_SCALED], attrs->cap);
    CV_TRY(builder->status);

    masking mask = {builder, scores, NULL};
    CV_TRY(add_masks(&mask, node));
    scores = stages[CV_SCORES_MASKED] =
        mask.sum ? cv_build_binary(builder, CV_FN_ADD, scores, mask.sum) : scores;
    cv_value *blind = mask.sum && attrs->zeroes_blind ? find_blind(builder, mask.sum) : NULL;
    scores = CV_BUILD(builder, &cv_softmax_op, (&(cv_softmax_attrs){CV_SOFTMAX, .axis = COLUMN}),
                      scores);
    stages[CV_SCORES_NORMALISED] = zeroed_where(builder, blind, scores);
    cv_value *y = cv_build_matmul(
        builder, scores, repeat_heads(builder, operands[CV_HEADS_VALUES], dims[HEAD]), false);

    cv_value *all[] = {
        in_form_of(builder, zeroed_where(builder, blind, y), node->inputs[CV_HEADS_QUERIES]),
        operands[CV_HEADS_KEYS], operands[CV_HEADS_VALUES], stages[attrs->shown_stage]};
    for (int i = 0; i < CV_COUNT(all) && i < node->output_count; i++)
        results[i] = all[i];
    return builder->status;
}

const cv_op cv_multi_head_op = {
    .name = "attention",
    .attrs_size = sizeof(cv_multi_head_attrs),
    .required_inputs = CV_HEADS_VALUES + 1,
    .lower = lower,
};

/* The cosines or sines as [B, 1, length, pairs], for `x` [B, heads, length, 2 * pairs]. */
static cv_status angles_for(cv_builder *builder, const cv_node *node, int input, const cv_value *x,
                            cv_value **result) {
    cv_value *table = node->inputs[input], *positions = cv_node_input(node, 3);
    if (positions)
        table = CV_BUILD(builder, &cv_take_op, NULL, table, positions);
    CV_TRY(builder->status);
    CV_TRY(cv_require_rank(table, 3, 3, "the table of angles, by position,"));
    cv_shape pairs = x->shape;
    pairs.dims[COLUMN] /= 2;
    int64_t batch = table->shape.dims[0], length = table->shape.dims[1];
    CV_TRY(cv_require_shape(table, CV_SHAPE(batch, length, pairs.dims[COLUMN]),
                            "the table of angles"));
    *result = cv_build_reshape(builder, table, CV_SHAPE(batch, 1, length, pairs.dims[COLUMN]));
    CV_TRY(builder->status);
    return cv_require_fit(*result, &pairs, "the table of angles");
}

/* a * cosines, plus or minus b * sines. */
static cv_value *mix(cv_builder *builder, cv_value *a, cv_value *cosines, cv_function sign,
                     cv_value *b, cv_value *sines) {
    cv_value *along = cv_build_binary(builder, CV_FN_MUL, a, cosines);
    return cv_build_binary(builder, sign, along, cv_build_binary(builder, CV_FN_MUL, b, sines));
}

static cv_value *rotate_halves(cv_builder *builder, cv_value *x, cv_value *cosines,
                               cv_value *sines) {
    int64_t half = x->shape.dims[COLUMN] / 2;
    cv_value *a = cv_build_slice(builder, x, COLUMN, 0, half);
    cv_value *b = cv_build_slice(builder, x, COLUMN, half, half);
    cv_value *first = mix(builder, a, cosines, CV_FN_SUB, b, sines);
    return CV_BUILD(builder, &cv_concat_op, &(cv_concat_attrs){COLUMN}, first,
                    mix(builder, b, cosines, CV_FN_ADD, a, sines));
}

static cv_value *repeat_columns(cv_builder *builder, cv_value *table) {
    const int64_t *dims = table->shape.dims;
    table = cv_build_reshape(builder, table, CV_SHAPE(dims[0], dims[2], dims[COLUMN], 1));
    table = cv_build_broadcast(builder, table, CV_SHAPE(dims[0], dims[2], dims[COLUMN], 2));
    return cv_build_reshape(builder, table, CV_SHAPE(dims[0], 1, dims[2], 2 * dims[COLUMN]));
}

/* Shifting whole rows to find each channel's partner is quicker than stepping by two. */
static cv_value *rotate_neighbours(cv_builder *builder, cv_value *x, cv_value *cosines,
                                   cv_value *sines) {
    int64_t width = x->shape.dims[COLUMN];
    cv_pad_attrs margins = {.begin[COLUMN] = 1, .end[COLUMN] = 1};
    cv_value *padded = CV_BUILD(builder, &cv_pad_op, &margins, x);
    cv_value *parity =
        cv_build_with_scalar(builder, CV_FN_MOD, cv_build_multiples(builder, width, 1), 2);
    cv_value *next = cv_build_slice(builder, padded, COLUMN, 2, width);
    cv_value *turned = cv_build_where(builder, cv_build_with_scalar(builder, CV_FN_LESS, parity, 1),
                                      cv_build_unary(builder, CV_FN_NEG, next),
                                      cv_build_slice(builder, padded, COLUMN, 0, width));
    cosines = repeat_columns(builder, cosines);
    return mix(builder, x, cosines, CV_FN_ADD, turned, repeat_columns(builder, sines));
}

static cv_status lower_rotary(cv_builder *builder, const cv_node *node, cv_value **results) {
    const cv_rotary_attrs *attrs = node->attrs;
    cv_value *x = node->inputs[0], *cosines, *sines;
    CV_TRY(part_heads(builder, attrs->heads, &x));
    int64_t width = x->shape.dims[COLUMN], rotated = attrs->rotated ? attrs->rotated : width;
    CV_REQUIRE(rotated > 0 && rotated <= width && rotated % 2 == 0,
               "cannot rotate %" PRId64 " of %" PRId64 " channels in pairs", rotated, width);
    cv_value *y = cv_build_slice(builder, x, COLUMN, 0, rotated);
    CV_TRY(angles_for(builder, node, 1, y, &cosines));
    CV_TRY(angles_for(builder, node, 2, y, &sines));
    y = (attrs->interleaved ? rotate_neighbours : rotate_halves)(builder, y, cosines, sines);
    if (rotated < width)
        y = CV_BUILD(builder, &cv_concat_op, &(cv_concat_attrs){COLUMN}, y,
                     cv_build_slice(builder, x, COLUMN, rotated, width - rotated));
    results[0] = in_form_of(builder, y, node->inputs[0]);
    return builder->status;
}

const cv_op cv_rotary_op = {
    .name = "rotary",
    .attrs_size = sizeof(cv_rotary_attrs),
    .required_inputs = 3,
    .lower = lower_rotary,
};
