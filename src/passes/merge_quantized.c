/* Joins quantised 1x1 convolutions of one input into one, and splits its channels, as
 * merge_siblings.c does in floats. Each has its own zero point and table, so this waits until they
 * are steps, which can then take those by the column. */
#include <string.h>

#include "ops/concat.h"
#include "ops/elementwise.h"
#include "ops/view.h"
#include "passes/quantized.h"
#include "passes/rewrites.h"

enum { MOST_SIBLINGS = 4, MOST_SEARCHED_USERS = 8, VECTOR_CHANNELS = 16, ADDED_STEPS = 8 };

/* A float of this size has no fraction. */
#define ROUNDER 0x1.8p23

typedef struct {
    const cv_node *members[MOST_SIBLINGS];
    int count;
} family;

static int64_t channels_of(const cv_node *node) {
    return node->outputs[0]->shape.dims[1];
}

static bool has_table(const cv_node *node) {
    return node->epilogue.steps[node->epilogue.count - 1].function == CV_FN_LOOK_UP;
}

/* The step that makes its bytes. */
static const cv_step *rounding_of(const cv_node *node) {
    return &node->epilogue.steps[node->epilogue.count - 1 - has_table(node)];
}

static bool is_sibling(const cv_node *node, const cv_value *input) {
    const cv_conv_attrs *conv = node->attrs;
    const cv_value *result = node->outputs[0];
    if (node->op != &cv_quantized_conv_op || node->inputs[0] != input || conv->groups != 1 ||
        conv->transposed || !cv_takes_single_cells(node, &conv->window) ||
        node->inputs[CV_QUANTIZED_X_ZERO] || result->type != CV_UINT8 || result->is_output ||
        result->replacement || channels_of(node) % VECTOR_CHANNELS != 0 ||
        node->epilogue.count + ADDED_STEPS > CV_MAX_STEPS)
        return false;
    for (int i = CV_QUANTIZED_INPUTS; i < node->input_count; i++)
        if (!node->inputs[i]->constant || node->inputs[i]->shape.rank != result->shape.rank)
            return false;
    /* After a split, other arithmetic could not be this convolution's epilogue. */
    const cv_node *user = cv_value_only_user(result);
    const cv_step *rounding = rounding_of(node);
    return (!user || user->op != &cv_elementwise_op) && rounding->low == 0 &&
           rounding->high == UINT8_MAX;
}

/* A zero point of 0 marks a ReLU. Without one, the other is a shortcut, and the layers after the
 * ReLU would lose more from the gaps between its pixels than the two gain. */
static bool are_alike(const cv_node *a, const cv_node *b) {
    if (a->epilogue.count != b->epilogue.count || a->inputs[1]->type != b->inputs[1]->type)
        return false;
    for (int i = 0; i < a->epilogue.count; i++) {
        const cv_step *x = &a->epilogue.steps[i], *y = &b->epilogue.steps[i];
        bool may_differ = x == rounding_of(a) && (has_table(a) || x->beta * y->beta != 0);
        if (x->function != y->function || x->type != y->type || x->input != y->input ||
            memcmp(x->args, y->args, sizeof x->args) != 0 || x->alpha != y->alpha ||
            (x->beta != y->beta && !may_differ) || x->low != y->low || x->high != y->high)
            return false;
    }
    return true;
}

static void face_concat(family *group) {
    for (int i = 0; i < group->count; i++) {
        const cv_node *member = group->members[i];
        int place = cv_place_facing_concat(member->outputs[0], group->count);
        if (place < 0)
            continue;
        group->members[i] = group->members[place];
        group->members[place] = member;
        return;
    }
}

static cv_value *join_inputs(cv_builder *builder, const family *group, int input, int axis) {
    cv_value *parts[MOST_SIBLINGS];
    for (int i = 0; i < group->count; i++)
        parts[i] = group->members[i]->inputs[input];
    return cv_build_list(builder, &cv_concat_op, &(cv_concat_attrs){axis}, parts, group->count);
}

static int add_step(cv_node *node, cv_step step) {
    node->epilogue.steps[node->epilogue.count] = step;
    return node->epilogue.count++;
}

/* Adds to the node's last step a number for each member's columns. */
static int add_by_member(cv_builder *builder, const family *group, cv_node *node,
                         const double *numbers) {
    int x = node->epilogue.count - 1;
    cv_type type = node->epilogue.steps[x].type;
    cv_shape shape = node->outputs[0]->shape;
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = axis == 1 ? channels_of(node) : 1;
    cv_value *terms = node->inputs[node->input_count] = cv_build_blank(builder, type, &shape);
    for (int64_t i = 0, column = 0; terms->constant && i < group->count; i++)
        for (int64_t left = channels_of(group->members[i]); left > 0; left--)
            cv_tensor_set_real(terms->constant, column++, numbers[i]);
    int term = add_step(node, (cv_step){CV_FN_INPUT, type, .input = node->input_count++});
    return add_step(node, (cv_step){CV_FN_ADD, type, .args = {x, term}});
}

static void spell_rounding(cv_builder *builder, const family *group, cv_node *node) {
    cv_step rounding = *rounding_of(group->members[0]);
    double zeros[MOST_SIBLINGS];
    bool differ = false;
    for (int i = 0; i < group->count; i++) {
        zeros[i] = rounding_of(group->members[i])->beta - ROUNDER;
        differ |= rounding_of(group->members[i])->beta != rounding.beta;
    }
    if (differ) {
        /* A plain addition could be joined to the product before it, which would round once. */
        int one = add_step(node, (cv_step){CV_FN_FACTOR, CV_FLOAT32, .alpha = 1});
        int rounder = add_step(node, (cv_step){CV_FN_FACTOR, CV_FLOAT32, .alpha = ROUNDER});
        add_step(node, (cv_step){CV_FN_FMA, CV_FLOAT32, .args = {rounding.args[0], one, rounder}});
        rounding.args[0] = add_by_member(builder, group, node, zeros);
        rounding.beta = 0;
    }
    add_step(node, rounding);
}

static void spell_tables(cv_builder *builder, const family *group, cv_node *node) {
    uint8_t *entries =
        cv_region_alloc(&builder->graph->region, (size_t)group->count, CV_TABLE_SIZE);
    if (!entries) {
        cv_build_failure(builder, CONVOLT_OUT_OF_MEMORY);
        return;
    }
    double starts[MOST_SIBLINGS];
    for (size_t i = 0; i < (size_t)group->count; i++) {
        memcpy(entries + i * CV_TABLE_SIZE, rounding_of(group->members[i])[1].entries,
               CV_TABLE_SIZE);
        starts[i] = (double)(i * CV_TABLE_SIZE);
    }
    add_step(node, (cv_step){CV_FN_CAST, CV_INT32, .args = {node->epilogue.count - 1}});
    int index = add_by_member(builder, group, node, starts);
    add_step(node, (cv_step){CV_FN_LOOK_UP, CV_UINT8, .args = {index}, .entries = entries,
                             .high = group->count * CV_TABLE_SIZE - 1});
}

/* NULL if its constants would be too large to join. */
static cv_value *build_merged(cv_builder *builder, const family *group) {
    const cv_node *first = group->members[0];
    cv_region *region = &builder->graph->region;
    cv_value **inputs = cv_region_alloc(region, (size_t)first->input_count + 2, sizeof(cv_value *));
    cv_step *steps = cv_region_alloc(region, CV_MAX_STEPS, sizeof *steps);
    if (!inputs || !steps)
        return cv_build_failure(builder, CONVOLT_OUT_OF_MEMORY);
    inputs[0] = first->inputs[0];
    cv_type type = first->inputs[CV_QUANTIZED_WEIGHTS]->type;
    inputs[CV_QUANTIZED_ZEROS] = cv_build_scalar(builder, type, cv_narrow_zero(type));
    for (int i = 1; i < first->input_count; i++) {
        if (i != CV_QUANTIZED_WEIGHTS && i < CV_QUANTIZED_INPUTS)
            continue;
        inputs[i] = join_inputs(builder, group, i, i != CV_QUANTIZED_WEIGHTS);
        if (!inputs[i]->constant)
            return NULL;
    }
    cv_value *whole = cv_build_list(builder, first->op, first->attrs, inputs, CV_QUANTIZED_INPUTS);
    cv_node *node = whole->producer;
    if (!node)
        return NULL;
    node->inputs = inputs;
    node->input_count = first->input_count;
    node->epilogue = (cv_expression){(int)(rounding_of(first) - first->epilogue.steps), steps};
    memcpy(steps, first->epilogue.steps, (size_t)node->epilogue.count * sizeof *steps);
    spell_rounding(builder, group, node);
    if (has_table(first))
        spell_tables(builder, group, node);
    return whole;
}

static cv_value *merge(cv_builder *builder, cv_node *node) {
    const cv_value *input = node->op == &cv_quantized_conv_op ? node->inputs[0] : NULL;
    /* Small layers are quicker side by side. */
    int64_t fewest = cv_target_of(builder)->fewest_streamed_elements;
    if (!input || fewest == 0 || cv_shape_count(&input->shape) < fewest || !is_sibling(node, input))
        return NULL;
    family group = {{node}, 1};
    for (int i = 0; i < input->user_count && i < MOST_SEARCHED_USERS; i++) {
        const cv_node *other = input->users[i];
        if (group.count < MOST_SIBLINGS && other->position > node->position &&
            is_sibling(other, input) && are_alike(node, other) &&
            ((const cv_quantized_attrs *)node->attrs)->input.zero ==
                ((const cv_quantized_attrs *)other->attrs)->input.zero)
            group.members[group.count++] = other;
    }
    face_concat(&group);
    cv_value *whole = group.count > 1 ? build_merged(builder, &group) : NULL;
    for (int64_t i = 0, start = 0; whole && i < group.count;
         start += channels_of(group.members[i++]))
        group.members[i]->outputs[0]->replacement =
            cv_build_slice(builder, whole, 1, start, channels_of(group.members[i]));
    return NULL;
}

cv_status cv_merge_quantized(cv_graph *graph, const cv_target *target) {
    CV_TRY(cv_apply_rules(graph, target, true, &(cv_rule){merge}, 1));
    return cv_apply_rules(graph, target, true, &(cv_rule){cv_widen_concat}, 1);
}
