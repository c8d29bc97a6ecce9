/* Decides the types that each node computes in, and the type that each value is stored in. */
#include "ops/attention.h"
#include "ops/conv.h"
#include "ops/grid_sample.h"
#include "ops/matmul.h"
#include "ops/quantized.h"
#include "ops/recurrent.h"
#include "ops/roi_align.h"
#include "passes/rewrites.h"

static bool is_single_or_half(cv_type type) {
    return type == CV_FLOAT32 || type == CV_FLOAT16;
}

static bool is_conv_or_matmul(const cv_node *node) {
    return node->op == &cv_conv_op || node->op == &cv_matmul_op;
}

static bool multiplies(const cv_node *node) {
    return is_conv_or_matmul(node) || cv_is_quantized_product(node);
}

static bool is_product(const cv_node *node) {
    return is_conv_or_matmul(node) || node->op == &cv_attention_op || node->op == &cv_recurrent_op;
}

static bool has_float8_weights(const cv_node *node) {
    return is_conv_or_matmul(node) && node->inputs[1]->type == CV_FLOAT8;
}

void cv_assign_node_types(cv_node *node, const cv_target *target) {
    const cv_value *first = node->input_count > 0 ? node->inputs[0] : node->outputs[0];
    node->types = (cv_node_types){first->type, first->type, .result = node->outputs[0]->storage};
    node->types.quantizes_roughly = target->product_operand == CV_FLOAT16 && multiplies(node) &&
                                    cv_expression_has(&node->epilogue, CV_FN_QUANTIZE);
    if (target->spells_quantized_steps && cv_makes_quantized_sums(node))
        node->types.sum = CV_INT32;
    if (target->literal || !is_single_or_half(first->type))
        return;
    node->types.operand = is_product(node) ? target->product_operand : CV_FLOAT32;
    if (has_float8_weights(node) && first->storage == CV_FLOAT8)
        node->types.operand = CV_FLOAT8;
    node->types.sum = CV_FLOAT32;
}

/* As against bytes that a Cast makes, which truncates. */
static bool may_be_quantized(const cv_value *bytes) {
    const cv_node *node = bytes->producer;
    return node &&
           (node->epilogue.count == 0 || cv_expression_has(&node->epilogue, CV_FN_QUANTIZE));
}

/* Indices and coordinates, and whatever they are computed from, need all their digits. */
static bool holds_positions(const cv_node *node, int input) {
    bool samples = node->op == &cv_grid_sample_op || node->op == &cv_roi_align_op;
    cv_type type = node->inputs[input]->type;
    bool is_quantized = type == CV_UINT8 && may_be_quantized(node->inputs[input]);
    return !(cv_type_is_float(type) || is_quantized) || (samples && input == 1);
}

/* Whether the input reaches the result only through a square root. It is then a square, as in a
 * norm, and has twice the range of the values around it. */
static bool is_under_root(const cv_node *node, int input) {
    const cv_expression *epilogue = &node->epilogue;
    if (!epilogue->count || is_product(node))
        return false;
    bool outside[CV_MAX_STEPS] = {0};
    outside[epilogue->count - 1] = true;
    for (int i = epilogue->count - 1; i >= 0; i--) {
        const cv_step *step = &epilogue->steps[i];
        if (!outside[i] || step->function == CV_FN_SQRT)
            continue;
        if (step->function == CV_FN_SUBJECT ||
            (step->function == CV_FN_INPUT && step->input == input))
            return false;
        for (int arg = 0; arg < cv_function_arity(step->function); arg++)
            outside[step->args[arg]] = true;
    }
    return true;
}

typedef struct {
    bool follows_product, feeds_product;
    bool is_only_delivered; /* it is an output, or else outputs are its only use, through views */
} value_place;

static void find_what_follows_products(const cv_graph *graph, value_place *places) {
    for (const cv_node *node = graph->first; node; node = node->next) {
        bool follows = multiplies(node);
        for (int i = 0; i < node->input_count; i++)
            follows |= node->inputs[i] && places[node->inputs[i]->index].follows_product;
        for (int i = 0; i < node->output_count; i++)
            places[node->outputs[i]->index].follows_product = follows;
    }
}

/* The floats before a model's first Q are not rounded, so that it gives the bytes that it should.
 */
static void find_what_feeds_products(const cv_graph *graph, value_place *places) {
    for (const cv_node *node = graph->last; node; node = node->previous) {
        bool feeds = multiplies(node);
        for (int i = 0; i < node->output_count; i++) {
            value_place result = places[node->outputs[i]->index];
            bool rounds = node->outputs[i]->type == CV_UINT8 ||
                          cv_expression_has(&node->epilogue, CV_FN_QUANTIZE);
            feeds |= result.feeds_product && (result.follows_product || !rounds);
        }
        int fed = feeds ? node->input_count : node->op == &cv_attention_op ? CV_FIRST_BIAS : 0;
        for (int i = 0; i < fed; i++)
            if (node->inputs[i] && !holds_positions(node, i) && !is_under_root(node, i))
                places[node->inputs[i]->index].feeds_product = true;
    }
}

static void find_what_is_delivered(const cv_graph *graph, value_place *places) {
    for (const cv_node *node = graph->last; node; node = node->previous) {
        for (int i = 0; i < node->output_count; i++) {
            const cv_value *value = node->outputs[i];
            bool is_viewed = value->user_count > 0;
            for (int u = 0; u < value->user_count; u++)
                is_viewed &= cv_is_view(value->users[u]) &&
                             places[value->users[u]->outputs[0]->index].is_only_delivered;
            places[value->index].is_only_delivered = value->is_output || is_viewed;
        }
    }
}

static cv_type storage_for(const cv_value *value, value_place place, const cv_target *target) {
    if (target->literal || !is_single_or_half(value->type))
        return cv_unrounded_type(value->type);
    bool is_narrow_port =
        value->type == target->narrow_storage && (!value->producer || place.is_only_delivered);
    return place.feeds_product || is_narrow_port ? target->narrow_storage : CV_FLOAT32;
}

static bool is_rounded_to_float8(const cv_value *value) {
    const cv_node *node = value->producer;
    while (cv_is_view(node))
        node = node->inputs[0]->producer;
    return node && node->epilogue.count > 0 &&
           node->epilogue.steps[node->epilogue.count - 1].function == CV_FN_ROUND_FLOAT8;
}

static bool is_read_as_float8(const cv_value *value, const cv_target *target) {
    for (int i = 0; i < value->user_count; i++) {
        const cv_node *user = value->users[i];
        if (cv_is_view(user) ? user->outputs[0]->storage != CV_FLOAT8
                             : !has_float8_weights(user) || user->inputs[0] != value ||
                                   user->prologue.count || !target->multiplies_float8(target, user))
            return false;
    }
    return value->user_count > 0;
}

static void assign_float8_storage(cv_graph *graph, const cv_target *target) {
    for (const cv_node *node = graph->last; node; node = node->previous) {
        cv_value *result = node->outputs[0];
        if (is_read_as_float8(result, target) && is_rounded_to_float8(result))
            result->storage = CV_FLOAT8;
        /* Until they are scaled, such sums pass float16's range. */
        if (has_float8_weights(node) && node->epilogue.count == 0)
            result->storage = CV_FLOAT32;
    }
}

cv_status cv_assign_types(cv_graph *graph, const cv_target *target) {
    value_place *places = cv_alloc((size_t)graph->value_count, sizeof *places);
    CV_TRY_ALLOC(places);
    find_what_follows_products(graph, places);
    find_what_feeds_products(graph, places);
    find_what_is_delivered(graph, places);
    for (cv_value *value = graph->newest_value; value; value = value->older)
        value->storage = storage_for(value, places[value->index], target);
    cv_free(places);
    if (target->multiplies_float8)
        assign_float8_storage(graph, target);
    for (cv_node *node = graph->first; node; node = node->next)
        cv_assign_node_types(node, target);
    return CONVOLT_OK;
}
