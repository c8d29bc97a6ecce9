/* Moves each Q up to the integers that its floats came from, so that no floats are stored between
 * them. Rounding keeps order, so it passes whatever only moves or picks elements. */
#include <math.h>

#include "ops/checks.h"
#include "ops/concat.h"
#include "ops/elementwise.h"
#include "ops/pool.h"
#include "ops/resize.h"
#include "ops/view.h"
#include "passes/quantized.h"
#include "passes/rewrites.h"

enum {
    MAX_DEPTH = 8, /* of the nodes that one Q passes */
    MAX_TWIN_SEARCH = 8,
    MAX_AVERAGED_CELLS = 256,
};

static const cv_quantized_attrs *conversion(const cv_node *node) {
    return node && node->op == &cv_requantize_op && node->input_count == 1 ? node->attrs : NULL;
}

static bool is_quantize(const cv_node *node) {
    return conversion(node) && conversion(node)->input.type == CV_FLOAT32;
}

cv_value *cv_dequantized(const cv_value *value, cv_quantization *quantization) {
    if (!conversion(value->producer) || value->type != CV_FLOAT32)
        return NULL;
    *quantization = conversion(value->producer)->input;
    return value->producer->inputs[0];
}

cv_value *cv_build_quantized(cv_builder *builder, cv_value *value, cv_quantization quantization) {
    cv_quantized_attrs attrs = cv_quantized_from(CV_UNQUANTIZED);
    attrs.steps.output = quantization;
    return CV_BUILD(builder, &cv_requantize_op, &attrs, value);
}

bool cv_quantized_activation_of(const cv_value *value, cv_step *activation) {
    cv_function function = cv_function_of(value);
    if (function == CV_FN_INPUT || value->type != CV_FLOAT32)
        return false;
    const cv_elementwise_attrs *attrs = value->producer->attrs;
    *activation = (cv_step){function, CV_FLOAT32, .alpha = attrs->alpha, .beta = attrs->beta};
    if (function == CV_FN_RELU)
        *activation = (cv_step){CV_FN_CLAMP, CV_FLOAT32, .alpha = 0, .beta = INFINITY};
    return cv_is_quantized_activation(activation->function) &&
           (activation->function != CV_FN_CLAMP || activation->alpha <= activation->beta);
}

static bool only_picks(const cv_node *node) {
    if (node->op == &cv_pool_op)
        return node->output_count == 1 && ((const cv_pool_attrs *)node->attrs)->kind == CV_POOL_MAX;
    if (node->op == &cv_resize_op)
        return ((const cv_resize_attrs *)node->attrs)->kind <= CV_RESIZE_CEIL;
    return node->op == &cv_view_op || node->op == &cv_reshape_op || node->op == &cv_concat_op;
}

static bool combines(const cv_value *value) {
    cv_function function = cv_function_of(value);
    return function == CV_FN_ADD || function == CV_FN_SUB || function == CV_FN_MUL;
}

/* Whether a Q of `value` can reach integers, with no floats needed for anything else on the way. */
static bool comes_from_integers(const cv_value *value, int depth) {
    const cv_node *node = value->producer;
    cv_step activation;
    if (!node || node->op == &cv_requantize_op || !cv_is_used_once(value))
        return conversion(node) != NULL;
    bool passes =
        only_picks(node) || combines(value) || cv_quantized_activation_of(value, &activation);
    for (int i = 0; passes && depth < MAX_DEPTH && i < node->input_count; i++)
        if (comes_from_integers(node->inputs[i], depth + 1))
            return true;
    return cv_makes_quantized_sums(node);
}

static int byte_for(const cv_quantization *to, double real) {
    return (int)fmin(fmax(nearbyintf((float)real / to->scale) + (double)to->zero, to->low),
                     to->high);
}

static cv_value *build_combination(cv_builder *builder, const cv_node *node, cv_quantization to) {
    cv_quantized_attrs attrs = cv_quantized_from(CV_UNQUANTIZED);
    cv_value *x = cv_dequantized(node->inputs[0], &attrs.input);
    cv_value *operand = cv_dequantized(node->inputs[1], &attrs.steps.operand);
    cv_function function = cv_function_of(node->outputs[0]);
    attrs.steps.combine = function == CV_FN_MUL ? CV_FN_MUL : CV_FN_ADD;
    attrs.steps.operand.scale *= function == CV_FN_SUB ? -1 : 1;
    attrs.steps.output = to;
    return CV_BUILD(builder, &cv_requantize_op, &attrs, x ? x : node->inputs[0],
                    operand ? operand : node->inputs[1]);
}

static cv_value *quantized(cv_builder *builder, cv_value *value, cv_quantization to, int depth);

static cv_value *build_on_bytes(cv_builder *builder, const cv_node *node, cv_quantization to,
                                int depth) {
    cv_value **inputs =
        cv_region_alloc(&builder->graph->region, (size_t)node->input_count, sizeof(cv_value *));
    if (!inputs)
        return cv_build_failure(builder, CONVOLT_OUT_OF_MEMORY);
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = quantized(builder, node->inputs[i], to, depth + 1);
    return cv_build_list(builder, node->op, node->attrs, inputs, node->input_count);
}

static cv_value *quantized(cv_builder *builder, cv_value *value, cv_quantization to, int depth) {
    cv_value *looked_up = cv_tabulate(builder, value, to);
    if (looked_up)
        return looked_up;
    const cv_node *node = value->producer;
    cv_step activation;
    /* A product of floats rounds alike in one pass. A sum might cancel, and would not. */
    if (cv_function_of(value) == CV_FN_MUL && cv_is_used_once(value))
        return build_combination(builder, node, to);
    if (!comes_from_integers(value, depth))
        return cv_build_quantized(builder, value, to);
    /* A window of padding alone gives the least byte, whatever the bounds. */
    if (only_picks(node) && (node->op != &cv_pool_op || to.low == 0))
        return build_on_bytes(builder, node, to, depth);
    if (combines(value))
        return build_combination(builder, node, to);
    if (!cv_quantized_activation_of(value, &activation) || activation.function != CV_FN_CLAMP)
        return cv_build_quantized(builder, value, to);
    cv_quantization held = to;
    held.low = byte_for(&to, activation.alpha);
    held.high = byte_for(&to, activation.beta);
    return quantized(builder, node->inputs[0], held, depth + 1);
}

static cv_value *move_quantize(cv_builder *builder, cv_node *node) {
    return is_quantize(node)
               ? quantized(builder, node->inputs[0], conversion(node)->steps.output, 0)
               : NULL;
}

cv_value *cv_find_twin(const cv_node *node,
                       bool (*rounds_alike)(const cv_node *, const cv_node *)) {
    const cv_value *x = node->inputs[0];
    for (int i = 0; i < x->user_count && i < MAX_TWIN_SEARCH && x->users[i] != node; i++)
        if (x->users[i]->inputs[0] == x && rounds_alike(node, x->users[i]))
            return cv_value_current(x->users[i]->outputs[0]);
    return NULL;
}

static bool rounds_alike(const cv_node *node, const cv_node *other) {
    if (!is_quantize(other))
        return false;
    const cv_quantization *a = &conversion(node)->steps.output,
                          *b = &conversion(other)->steps.output;
    return a->scale == b->scale && a->zero == b->zero;
}

static cv_value *merge_twins(cv_builder *builder, cv_node *node) {
    (void)builder;
    return is_quantize(node) ? cv_find_twin(node, rounds_alike) : NULL;
}

/* As from int8 to uint8 and back. */
static cv_value *drop_undone_table(cv_builder *builder, cv_node *node) {
    (void)builder;
    const cv_node *before = node->op == &cv_look_up_op ? node->inputs[0]->producer : NULL;
    if (!before || before->op != &cv_look_up_op)
        return NULL;
    cv_table both = cv_compose_tables(before->attrs, node->attrs);
    return cv_table_keeps(&both, before->inputs[0]) ? before->inputs[0] : NULL;
}

/* A Pad of zeros is quantised to the zero point, which is what a convolution pads with. */
static cv_value *fold_quantized_padding(cv_builder *builder, cv_node *node) {
    const cv_node *quantize = node->op == &cv_quantized_conv_op ? node->inputs[0]->producer : NULL;
    if (!is_quantize(quantize) || node->inputs[CV_QUANTIZED_X_ZERO])
        return NULL;
    cv_quantization to = conversion(quantize)->steps.output;
    if (to.zero != ((const cv_quantized_attrs *)node->attrs)->input.zero)
        return NULL;
    cv_value *x = quantize->inputs[0];
    cv_fold_padding(builder, &(cv_node){.op = &cv_conv_op, .attrs = node->attrs, .inputs = &x});
    if (x != quantize->inputs[0])
        node->inputs[0] = cv_build_quantized(builder, x, to);
    return NULL;
}

static cv_value *sum_mean(cv_builder *builder, cv_node *node) {
    cv_quantized_attrs attrs = cv_quantized_from(CV_UNQUANTIZED);
    cv_value *x = node->op == &cv_reduce_op ? cv_dequantized(node->inputs[0], &attrs.input) : NULL;
    if (!x)
        return NULL;
    const cv_reduce_attrs *given = node->attrs;
    int rank = x->shape.rank;
    if (given->kind != CV_REDUCE_MEAN || rank < 3 || given->axes != cv_axis_range(2, rank) ||
        cv_shape_span(&x->shape, 2, rank) > INT32_MAX / UINT8_MAX)
        return NULL;
    attrs.reduce = (cv_reduce_attrs){.kind = CV_REDUCE_SUM, .axes = given->axes};
    return CV_BUILD(builder, &cv_quantized_mean_op, &attrs, x);
}

/* Whether every window has the same divisor. */
static bool divides_evenly(const cv_node *node) {
    const cv_pool_attrs *pool = node->attrs;
    const cv_window *window = &pool->window;
    for (int axis = 0; axis < node->inputs[0]->shape.rank - 2; axis++) {
        int64_t end = (node->outputs[0]->shape.dims[2 + axis] - 1) * window->stride[axis] +
                      cv_window_extent(window, axis) - window->pad_begin[axis];
        int64_t overhang = end - node->inputs[0]->shape.dims[2 + axis];
        if (overhang > window->pad_end[axis] ||
            (!pool->count_padding && (overhang > 0 || window->pad_begin[axis] > 0)))
            return false;
    }
    return true;
}

/* An average pool is a depthwise convolution by ones. */
static cv_value *sum_average_pool(cv_builder *builder, cv_node *node) {
    cv_quantized_attrs attrs = cv_quantized_from(CV_UNQUANTIZED);
    cv_value *x = node->op == &cv_pool_op ? cv_dequantized(node->inputs[0], &attrs.input) : NULL;
    const cv_pool_attrs *pool = node->attrs;
    if (!x || pool->kind != CV_POOL_AVERAGE || !divides_evenly(node))
        return NULL;
    cv_shape shape = {x->shape.rank, {x->shape.dims[1], 1}};
    int64_t cells = 1;
    for (int axis = 2; axis < shape.rank; axis++)
        cells = cv_size_product(cells, shape.dims[axis] = pool->window.kernel[axis - 2]);
    if (cells > MAX_AVERAGED_CELLS)
        return NULL;
    cv_value *ones = cv_build_byte_ones(builder, &shape);
    attrs.conv = (cv_conv_attrs){.window = pool->window, .groups = shape.dims[0]};
    return CV_BUILD(builder, &cv_quantized_conv_op, &attrs, x, ones, NULL,
                    cv_build_scalar(builder, CV_FLOAT32, 1 / (double)cells), NULL, NULL, NULL);
}

cv_status cv_keep_quantized(cv_graph *graph, const cv_target *target) {
    static const cv_rule first[] = {merge_twins, drop_undone_table, fold_quantized_padding,
                                    sum_mean, sum_average_pool};
    CV_TRY(cv_apply_rules(graph, target, true, first, CV_COUNT(first)));
    CV_TRY(cv_apply_rules(graph, target, true, &(cv_rule){move_quantize}, 1));
    /* Slices that a Q and a DQ kept from their concat can now be seen. */
    return cv_apply_rules(graph, target, true, &(cv_rule){cv_rejoin_slices}, 1);
}
