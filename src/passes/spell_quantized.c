/* Spells the steps of quantised nodes as epilogues, for a target that compiles those into its
 * kernels. A node with no sums becomes an elementwise one, which other kernels can then take in.
 * ops/quantized.h says what is left for a node of sums to do. A product that the target prefers in
 * floats becomes a float one, with the same steps and the same results. */
#include <string.h>

#include "ops/axes.h"
#include "ops/elementwise.h"
#include "passes/integers_in_floats.h"
#include "passes/quantized.h"
#include "passes/rewrites.h"

enum { MOST_OPERANDS = 8, MOST_SEARCHED_USERS = 8 };

/* A node's new inputs and epilogue. Functions that add a step return its number. */
typedef struct {
    cv_builder *builder;
    const cv_node *node;
    cv_value *inputs[CV_QUANTIZED_INPUTS + MOST_OPERANDS];
    cv_step steps[CV_MAX_STEPS];
    int input_count, own_input_count, step_count;
} spelling;

static cv_value *spell(cv_builder *builder, cv_node *node);

static int add(spelling *s, cv_step step) {
    s->steps[s->step_count] = step;
    return s->step_count++;
}

static int apply(spelling *s, cv_function function, int a, int b) {
    return add(s, (cv_step){function, s->steps[a].type, .args = {a, b}});
}

static int multiply_add(spelling *s, int a, int b, int c) {
    return add(s, (cv_step){CV_FN_FMA, CV_FLOAT32, .args = {a, b, c}});
}

static int cast(spelling *s, int x, cv_type type) {
    return add(s, (cv_step){CV_FN_CAST, type, .args = {x}});
}

static int factor(spelling *s, float value) {
    return add(s, (cv_step){CV_FN_FACTOR, CV_FLOAT32, .alpha = value});
}

static int operand(spelling *s, cv_value *value) {
    s->inputs[s->input_count] = value;
    return add(s, (cv_step){CV_FN_INPUT, value->type, .input = s->input_count++});
}

static int quantize(spelling *s, int x, const cv_quantization *to, float scale) {
    return add(s, (cv_step){CV_FN_QUANTIZE, CV_UINT8, .args = {x}, .alpha = scale, .beta = to->zero,
                            .low = to->low, .high = to->high});
}

/* `x` may be float32 already. */
static int dequantize(spelling *s, int x, int zero, float scale) {
    if (s->steps[x].type == CV_FLOAT32 && scale == 1)
        return x;
    return add(s,
               (cv_step){CV_FN_DEQUANTIZE, CV_FLOAT32, .args = {x}, .alpha = scale, .beta = zero});
}

static int look_up(spelling *s, int x, const cv_table *table) {
    return add(s, (cv_step){CV_FN_LOOK_UP, table->type, .args = {x}, .entries = table->entries});
}

/* The step of a plain DQ that makes `value`, once that has been spelled; or NULL. */
static const cv_step *dequantizing_step(const cv_value *value) {
    const cv_node *node = value->producer;
    return node && node->op == &cv_elementwise_op && node->epilogue.count == 2 &&
                   node->epilogue.steps[1].function == CV_FN_DEQUANTIZE
               ? &node->epilogue.steps[1]
               : NULL;
}

/* The bytes less their zero point, as floats, if an earlier product reads them so; or NULL. */
static cv_value *find_centred(const cv_value *bytes, int zero) {
    for (int i = 0; i < bytes->user_count && i < MOST_SEARCHED_USERS; i++) {
        cv_value *input = bytes->users[i]->inputs[0];
        const cv_step *step = dequantizing_step(input);
        if (step && input->producer->inputs[0] == bytes && step->alpha == 1 && step->beta == zero)
            return input;
    }
    return NULL;
}

/* If every reader takes the floats, the bytes need not be stored. */
static int spell_input(spelling *s, cv_value *value, int zero, float scale) {
    cv_value *centred = find_centred(value, zero);
    return dequantize(s, operand(s, centred ? centred : value), centred ? 0 : zero, scale);
}

/* What `combine` takes, less its zero point. */
static int spell_other(spelling *s) {
    const cv_requantization *steps = &((const cv_quantized_attrs *)s->node->attrs)->steps;
    if (steps->combine == CV_FN_INPUT)
        return -1;
    return spell_input(s, cv_quantized_operand(s->node), steps->operand.zero,
                       steps->combine == CV_FN_ADD ? cv_quantized_factors_of(s->node).second : 1);
}

/* The steps from `combine` on. The result is divided by `scale` as it is rounded. */
static void spell_ending(spelling *s, int x, int other, float scale) {
    const cv_requantization *steps = &((const cv_quantized_attrs *)s->node->attrs)->steps;
    cv_quantized_factors factors = cv_quantized_factors_of(s->node);
    if (steps->combine == CV_FN_ADD) {
        x = multiply_add(s, x, factor(s, factors.first), other);
    } else if (steps->combine == CV_FN_MUL) {
        x = apply(s, CV_FN_MUL, x, other);
        x = apply(s, CV_FN_MUL, x, factor(s, factors.first));
    }
    if (steps->output.type == CV_UINT8)
        x = quantize(s, x, &steps->output, scale);
    if (steps->has_table)
        look_up(s, x, &steps->table);
}

static void spell_requantize(spelling *s) {
    const cv_quantized_attrs *attrs = s->node->attrs;
    bool combines = attrs->steps.combine != CV_FN_INPUT;
    bool divides = !combines && attrs->input.type == CV_FLOAT32;
    /* A gate is input 0, so that the chain that makes it can go on to this node. */
    bool is_gated =
        attrs->steps.combine == CV_FN_MUL && cv_shape_count(&cv_quantized_operand(s->node)->shape) <
                                                 cv_shape_count(&s->node->inputs[0]->shape);
    int gate = is_gated ? spell_other(s) : -1;
    int x = dequantize(s, operand(s, s->node->inputs[0]), attrs->input.zero,
                       combines || divides ? 1 : cv_quantized_factors_of(s->node).first);
    spell_ending(s, x, is_gated ? gate : spell_other(s), divides ? attrs->steps.output.scale : 1);
}

/* The constants of a node of sums, each with an element for each column. */
typedef enum { OFFSETS, WEIGHT_SUMS, ZERO_GAPS, MULTIPLIERS, SHIFTS, GAINS, VECTORS } vector;

static void fill_vectors(const cv_node *node, bool in_floats, int64_t columns,
                         cv_value *const *vectors) {
    int32_t *offsets = vectors[OFFSETS]->constant->data;
    int32_t *weight_sums = vectors[WEIGHT_SUMS]->constant->data;
    bool has_fed_zero = cv_node_input(node, CV_QUANTIZED_X_ZERO);
    int zero = has_fed_zero ? 0 : ((const cv_quantized_attrs *)node->attrs)->input.zero;
    memset(weight_sums, 0, (size_t)columns * sizeof *weight_sums);
    if (!in_floats && !cv_centres_input(node) && cv_has_input_zero(node))
        cv_sum_quantized_weights(node, weight_sums);
    for (int64_t i = 0; i < columns; i++) {
        cv_quantized_column column = cv_quantized_column_of(node, i);
        offsets[i] = (int32_t)(column.offset - (int64_t)zero * weight_sums[i]);
        cv_tensor_set_real(vectors[MULTIPLIERS]->constant, i, column.multiplier);
        cv_tensor_set_real(vectors[SHIFTS]->constant, i, column.shift);
        cv_tensor_set_real(vectors[GAINS]->constant, i, column.gain);
        if (cv_is_quantized_product(node))
            cv_tensor_set_integer(vectors[ZERO_GAPS]->constant, i,
                                  cv_narrow_zero(node->inputs[CV_QUANTIZED_WEIGHTS]->type) -
                                      cv_quantized_weight_zero(node, i));
    }
}

static int by_column(spelling *s, cv_value *floats) {
    double first = cv_tensor_real(floats->constant, 0);
    return cv_is_all(floats, first) ? factor(s, (float)first) : operand(s, floats);
}

/* Byte instructions cannot take such weights less their zero points. They take them less the
 * middle of their range, and each column then gains a multiple of the sum of its inputs. */
static bool needs_input_sums(const cv_node *node) {
    return cv_is_quantized_product(node) && !cv_has_narrow_product(node);
}

/* A product by ones, with no steps. Without groups, one column serves for all. */
static cv_value *build_input_sums(cv_builder *builder, const cv_node *node) {
    cv_quantized_attrs attrs = *(const cv_quantized_attrs *)node->attrs;
    attrs.steps = cv_quantized_from(attrs.input).steps;
    attrs.steps.output.type = CV_INT32;
    cv_shape shape = node->inputs[CV_QUANTIZED_WEIGHTS]->shape;
    if (node->op != &cv_quantized_conv_op || attrs.conv.groups == 1)
        shape.dims[cv_quantized_weights_axis(node)] = 1;
    cv_value *ones = cv_build_byte_ones(builder, &shape);
    return CV_BUILD(builder, node->op, &attrs, node->inputs[0], ones, NULL, NULL, NULL, NULL,
                    node->inputs[CV_QUANTIZED_X_ZERO]);
}

static int spell_integer_sums(spelling *s, cv_value *input_sums, cv_value *const *vectors) {
    const cv_node *node = s->node;
    int x = add(s, (cv_step){CV_FN_SUBJECT, .type = CV_INT32});
    if (input_sums) {
        int inputs = operand(s, input_sums);
        x = apply(s, CV_FN_ADD, x, apply(s, CV_FN_MUL, inputs, operand(s, vectors[ZERO_GAPS])));
        cv_type type = node->inputs[CV_QUANTIZED_WEIGHTS]->type;
        s->inputs[CV_QUANTIZED_ZEROS] = cv_build_scalar(s->builder, type, cv_narrow_zero(type));
    }
    cv_value *fed_zero = cv_node_input(node, CV_QUANTIZED_X_ZERO);
    if (fed_zero && !cv_centres_input(node)) {
        int zero = cast(s, operand(s, fed_zero), CV_INT32);
        x = apply(s, CV_FN_SUB, x, apply(s, CV_FN_MUL, zero, operand(s, vectors[WEIGHT_SUMS])));
    }
    return cv_is_all(vectors[OFFSETS], 0) ? x
                                          : apply(s, CV_FN_ADD, x, operand(s, vectors[OFFSETS]));
}

/* Adding a float rounds as converting the integer total does, if the float is exact. It also turns
 * a sum of -0 into 0. */
static int spell_float_sums(spelling *s, cv_value *offsets) {
    int x = add(s, (cv_step){CV_FN_SUBJECT, .type = CV_FLOAT32});
    if (cv_largest_magnitude(offsets->constant) > CV_LARGEST_EXACT_FLOAT)
        x = cast(s, x, CV_INT32);
    return apply(s, CV_FN_ADD, x, operand(s, cv_build_cast(s->builder, offsets, s->steps[x].type)));
}

static void spell_scaling(spelling *s, int x, cv_value *const *vectors) {
    const cv_requantization *steps = &((const cv_quantized_attrs *)s->node->attrs)->steps;
    if (s->steps[x].type == CV_INT32)
        x = cast(s, x, CV_FLOAT32);
    int multiplier = by_column(s, vectors[MULTIPLIERS]);
    x = cv_is_all(vectors[SHIFTS], 0) ? apply(s, CV_FN_MUL, x, multiplier)
                                      : multiply_add(s, x, multiplier, operand(s, vectors[SHIFTS]));
    if (steps->activation.function != CV_FN_INPUT) {
        cv_step activation = steps->activation;
        activation.args[0] = x;
        x = add(s, activation);
        x = apply(s, CV_FN_MUL, x, by_column(s, vectors[GAINS]));
    }
    if (steps->inner.type == CV_UINT8)
        x = dequantize(s, quantize(s, x, &steps->inner, 1), steps->inner.zero, 1);
    spell_ending(s, x, spell_other(s), 1);
}

/* Whether the kernel that makes the product's input could write it as floats instead. */
static bool is_converted_by_maker(const cv_node *node) {
    const cv_value *x = node->inputs[0];
    for (int i = 0; i < x->user_count; i++) {
        const cv_node *user = x->users[i];
        if (user != node && (user->position < node->position || !cv_makes_quantized_sums(user) ||
                             user->inputs[0] == x))
            return false;
    }
    return x->producer && cv_node_is_kernel(x->producer) && !x->is_output;
}

/* Returns the input for the product in floats, or NULL if it stays on bytes. */
static cv_value *choose_floats(cv_builder *builder, const cv_node *node,
                               const cv_value *input_sums) {
    const cv_target *target = cv_target_of(builder);
    if (!target->prefers_floats || !cv_is_quantized_product(node) ||
        node->inputs[CV_QUANTIZED_X_ZERO] || node->outputs[0]->type == CV_INT32)
        return NULL;
    cv_quantized_attrs attrs = cv_quantized_from(((const cv_quantized_attrs *)node->attrs)->input);
    cv_value *centred = find_centred(node->inputs[0], attrs.input.zero);
    if (!target->prefers_floats(target, node, input_sums ? input_sums->producer : NULL,
                                !centred && !is_converted_by_maker(node)) ||
        !cv_sums_fit_floats(node))
        return NULL;
    if (!centred) {
        attrs.input.scale = 1;
        centred = CV_BUILD(builder, &cv_requantize_op, &attrs, node->inputs[0]);
        if (centred->producer)
            spell(builder, centred->producer);
    }
    return centred;
}

/* Returns the operator that the node then has. */
static const cv_op *spell_sums(spelling *s) {
    const cv_node *node = s->node;
    cv_value *input_sums = needs_input_sums(node) ? build_input_sums(s->builder, node) : NULL;
    cv_value *centred = choose_floats(s->builder, node, input_sums);
    s->inputs[s->input_count++] = centred ? centred : node->inputs[0];
    if (centred) {
        s->inputs[s->input_count++] = cv_build_centred_weights(s->builder, node);
    } else if (cv_is_quantized_product(node)) {
        static const int kept[] = {CV_QUANTIZED_WEIGHTS, CV_QUANTIZED_ZEROS, CV_QUANTIZED_X_ZERO};
        for (int i = 0; i < CV_COUNT(kept); i++)
            s->inputs[kept[i]] = node->inputs[kept[i]];
        s->input_count = CV_QUANTIZED_INPUTS;
    }
    s->own_input_count = s->input_count;

    const cv_shape *result = &node->outputs[0]->shape;
    cv_shape shape = *result;
    int axis = cv_quantized_column_axis(node);
    for (int other = 0; other < shape.rank; other++)
        shape.dims[other] = other == axis ? result->dims[axis] : 1;
    cv_value *vectors[VECTORS];
    for (int i = 0; i < VECTORS; i++)
        vectors[i] = cv_build_blank(s->builder, i < MULTIPLIERS ? CV_INT32 : CV_FLOAT32, &shape);
    if (s->builder->status != CONVOLT_OK)
        return node->op;
    fill_vectors(node, centred, result->dims[axis], vectors);
    int sums = centred ? spell_float_sums(s, vectors[OFFSETS])
                       : spell_integer_sums(s, input_sums, vectors);
    if (node->outputs[0]->type != CV_INT32)
        spell_scaling(s, sums, vectors);
    return centred ? cv_float_op(node) : node->op;
}

static bool reads_dequantized(const cv_node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (dequantizing_step(node->inputs[i]))
            return true;
    return false;
}

/* Reading the bytes again costs less than storing their floats. The node is not yet fused, so it
 * has a step for each input, and then its function. */
static void spell_on_bytes(spelling *s) {
    const cv_node *node = s->node;
    cv_step last = node->epilogue.steps[node->epilogue.count - 1];
    for (int i = 0; i < node->input_count; i++) {
        cv_value *input = node->inputs[i];
        const cv_step *step = dequantizing_step(input);
        last.args[i] = step ? dequantize(s, operand(s, input->producer->inputs[0]), (int)step->beta,
                                         (float)step->alpha)
                            : operand(s, input);
    }
    if (last.function != CV_FN_INPUT)
        add(s, last);
}

static cv_value *spell(cv_builder *builder, cv_node *node) {
    bool has_sums = cv_makes_quantized_sums(node);
    spelling s = {builder, node, .input_count = 0};
    if (has_sums)
        node->op = spell_sums(&s);
    else if (node->op == &cv_requantize_op)
        spell_requantize(&s);
    else if (node->op == &cv_look_up_op)
        look_up(&s, operand(&s, node->inputs[0]), node->attrs);
    else if (node->op == &cv_elementwise_op && reads_dequantized(node))
        spell_on_bytes(&s);
    else
        return NULL;

    cv_region *region = &builder->graph->region;
    node->inputs = cv_region_copy(region, s.inputs, (size_t)s.input_count * sizeof(cv_value *));
    node->input_count = s.input_count;
    node->own_input_count = has_sums ? s.own_input_count : s.input_count;
    node->epilogue = (cv_expression){
        s.step_count, cv_region_copy(region, s.steps, (size_t)s.step_count * sizeof(cv_step))};
    if (!has_sums) {
        node->op = &cv_elementwise_op;
        node->attrs = cv_region_alloc(region, 1, sizeof(cv_elementwise_attrs));
    }
    if (!node->inputs || !node->epilogue.steps || !node->attrs)
        cv_build_failure(builder, CONVOLT_OUT_OF_MEMORY);
    return NULL;
}

cv_status cv_spell_quantized(cv_graph *graph, const cv_target *target) {
    return cv_apply_rules(graph, target, true, &(cv_rule){spell}, 1);
}
