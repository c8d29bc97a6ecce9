/* Makes what follows a quantised node part of its steps: a bias, an activation, rounding, a
 * residual and a table. */
#include "base/numbers.h"
#include "ops/axes.h"
#include "passes/quantized.h"
#include "passes/rewrites.h"

/* A node as it would be with more steps. */
typedef struct {
    const cv_op *op;
    cv_quantized_attrs attrs;
    cv_value *inputs[CV_QUANTIZED_INPUTS + 1];
    int input_count;
} draft;

static const cv_node *sole_producer(const cv_value *value) {
    return cv_is_used_once(value) ? value->producer : NULL;
}

static draft draft_of(const cv_node *node) {
    draft copy = {node->op, *(const cv_quantized_attrs *)node->attrs,
                  .input_count = node->input_count};
    for (int i = 0; i < node->input_count; i++)
        copy.inputs[i] = node->inputs[i];
    return copy;
}

cv_value *cv_standing_for(const cv_node *node, cv_value *result) {
    result->user_count = node->outputs[0]->user_count;
    result->is_output = node->outputs[0]->is_output;
    return result;
}

static cv_value *commit(cv_builder *builder, const draft *fused, const cv_node *host,
                        const cv_node *guest) {
    builder->name = host->name;
    return cv_standing_for(
        guest, cv_build_list(builder, fused->op, &fused->attrs, fused->inputs, fused->input_count));
}

/* Whether `value` is a constant with an element for each column of the sums. */
static bool is_by_column(const cv_value *value, const cv_node *host) {
    const cv_shape *shape = &host->outputs[0]->shape;
    int axis = cv_quantized_column_axis(host), own = axis - (shape->rank - value->shape.rank);
    return value->constant && own >= 0 && own <= axis &&
           value->shape.dims[own] == shape->dims[axis] &&
           cv_shape_count(&value->shape) == shape->dims[axis];
}

/* The node of sums that makes `value` for one user, if nothing has happened to them but an
 * activation, gains and rounding. The draft then has the first two. */
static const cv_node *open_sums(const cv_value *value, draft *fused) {
    cv_value *gains = NULL;
    if (sole_producer(value) && cv_function_of(value) == CV_FN_MUL) {
        cv_value *const *factors = value->producer->inputs;
        gains = factors[!factors[0]->constant];
        value = factors[!!factors[0]->constant];
    }
    cv_step activation;
    bool activates = sole_producer(value) && cv_quantized_activation_of(value, &activation);
    const cv_node *host = sole_producer(activates ? value->producer->inputs[0] : value);
    if (!host || !cv_makes_quantized_sums(host) ||
        (gains && !(cv_is_quantized_product(host) && is_by_column(gains, host))))
        return NULL;
    *fused = draft_of(host);
    if (activates)
        fused->attrs.steps.activation = activation;
    if (gains)
        fused->inputs[CV_QUANTIZED_GAINS] = gains;
    return fused->attrs.steps.combine == CV_FN_INPUT && !fused->attrs.steps.has_table ? host : NULL;
}

static cv_value *fuse_cast(cv_builder *builder, cv_node *node) {
    if (cv_function_of(node->outputs[0]) != CV_FN_CAST || node->outputs[0]->type != CV_FLOAT32)
        return NULL;
    const cv_node *host = sole_producer(node->inputs[0]);
    if (!host || !cv_is_quantized_product(host) || host->outputs[0]->type != CV_INT32)
        return NULL;
    draft fused = draft_of(host);
    fused.attrs.steps.output = CV_UNQUANTIZED;
    return commit(builder, &fused, host, node);
}

/* A matrix product's bias is a node of its own. */
static cv_value *fuse_bias(cv_builder *builder, cv_node *node) {
    for (int side = 0; side < 2 && cv_function_of(node->outputs[0]) == CV_FN_ADD; side++) {
        const cv_node *host = sole_producer(node->inputs[side]);
        if (!host || !cv_is_quantized_product(host) || host->inputs[CV_QUANTIZED_BIAS] ||
            host->outputs[0]->type != CV_FLOAT32 || !is_by_column(node->inputs[!side], host))
            continue;
        draft fused = draft_of(host);
        fused.inputs[CV_QUANTIZED_BIAS] = node->inputs[!side];
        return commit(builder, &fused, host, node);
    }
    return NULL;
}

static bool can_combine(const cv_node *host, const cv_value *operand) {
    return cv_is_quantized_product(host) &&
           (is_by_column(operand, host) ||
            (!operand->constant && cv_shape_equal(&operand->shape, &host->outputs[0]->shape)));
}

static cv_value *fuse_requantize(cv_builder *builder, cv_node *node) {
    const cv_quantized_attrs *attrs = node->attrs;
    if (node->op != &cv_requantize_op || attrs->steps.output.type != CV_UINT8)
        return NULL;
    cv_quantization sides[] = {attrs->input, attrs->steps.operand};
    /* The side that is still in floats is tried first, since the other is smaller to store. */
    bool swaps = node->input_count > 1 && sides[0].type == CV_UINT8 && sides[1].type == CV_FLOAT32;
    for (int turn = 0; turn < node->input_count; turn++) {
        int side = turn != swaps;
        draft fused;
        const cv_node *host = open_sums(node->inputs[side], &fused);
        cv_value *operand = node->input_count > 1 ? node->inputs[!side] : NULL;
        cv_requantization *steps = &fused.attrs.steps;
        /* The sums must be read just as they were written. */
        if (!host || sides[side].scale != steps->output.scale ||
            sides[side].zero != steps->output.zero || (operand && !can_combine(host, operand)))
            continue;
        steps->inner = steps->output;
        steps->output = attrs->steps.output;
        bool scales = operand && operand->constant && attrs->steps.combine == CV_FN_MUL;
        if (scales && steps->inner.type == CV_FLOAT32 && !fused.inputs[CV_QUANTIZED_GAINS]) {
            fused.inputs[CV_QUANTIZED_GAINS] = operand;
        } else if (operand) {
            steps->combine = attrs->steps.combine;
            steps->operand = sides[!side];
            fused.inputs[fused.input_count++] = operand;
        }
        return commit(builder, &fused, host, node);
    }
    return NULL;
}

/* If the table only holds bytes within bounds, narrows those of `output` to match. */
static bool take_bounds(const cv_table *table, cv_quantization *output) {
    int low = table->entries[output->low], high = table->entries[output->high];
    for (int i = output->low; i <= output->high; i++)
        if (table->type != CV_UINT8 || table->entries[i] != cv_min(cv_max(i, low), high))
            return false;
    if (low < output->low || high > output->high || low > high)
        return false;
    output->low = low;
    output->high = high;
    return true;
}

static cv_value *fuse_table(cv_builder *builder, cv_node *node) {
    const cv_node *host = node->op == &cv_look_up_op ? sole_producer(node->inputs[0]) : NULL;
    if (host && host->op == &cv_look_up_op) {
        cv_table both = cv_compose_tables(host->attrs, node->attrs);
        if (!cv_table_keeps(&both, host->inputs[0]))
            return cv_standing_for(node, CV_BUILD(builder, &cv_look_up_op, &both, host->inputs[0]));
        host->inputs[0]->user_count += node->outputs[0]->user_count + node->outputs[0]->is_output;
        return host->inputs[0];
    }
    if (!host || (host->op != &cv_requantize_op && !cv_makes_quantized_sums(host)))
        return NULL;
    draft fused = draft_of(host);
    cv_requantization *steps = &fused.attrs.steps;
    steps->table = steps->has_table ? cv_compose_tables(&steps->table, node->attrs)
                                    : *(const cv_table *)node->attrs;
    steps->has_table = !take_bounds(&steps->table, &steps->output);
    return commit(builder, &fused, host, node);
}

cv_status cv_fuse_quantized(cv_graph *graph, const cv_target *target) {
    static const cv_rule rules[] = {fuse_cast, fuse_bias, fuse_requantize, fuse_table};
    if (target->spells_quantized_steps)
        CV_TRY(cv_lift_quantized(graph, target));
    return cv_apply_rules(graph, target, true, rules, CV_COUNT(rules));
}
