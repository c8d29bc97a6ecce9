/* Merges elementwise nodes with each other, then into the epilogue of the kernel before them or,
 * failing that, into the prologue of the kernel after them. */
#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "ops/conv.h"
#include "ops/elementwise.h"
#include "ops/resize.h"
#include "passes/rewrites.h"

enum { MAX_FUSED_INPUTS = 16 };

/* A node as it would be with one more expression merged in. */
typedef struct {
    cv_node node;
    cv_expression *expression; /* the node's prologue or epilogue */
    cv_step steps[CV_MAX_STEPS];
    cv_value *inputs[MAX_FUSED_INPUTS];
} fusion;

typedef struct {
    cv_graph *graph;
    const cv_target *target;
    int *depths; /* by value: the longest path from an input */
} fuser;

static bool start_fusion(fusion *fused, const cv_node *host, bool as_prologue) {
    if (host->input_count > MAX_FUSED_INPUTS)
        return false;
    fused->node = *host;
    fused->node.inputs =
        memcpy(fused->inputs, host->inputs, (size_t)host->input_count * sizeof(cv_value *));
    fused->expression = as_prologue ? &fused->node.prologue : &fused->node.epilogue;
    if (fused->expression->count > 0) {
        memcpy(fused->steps, fused->expression->steps,
               (size_t)fused->expression->count * sizeof(cv_step));
    } else {
        const cv_value *subject = as_prologue ? host->inputs[0] : host->outputs[0];
        fused->steps[0] = (cv_step){.function = CV_FN_SUBJECT, .type = subject->type};
        fused->expression->count = 1;
    }
    fused->expression->steps = fused->steps;
    return true;
}

/* The operand's index among the node's inputs, or -1 if there is no room. */
static int add_operand(cv_node *node, cv_value *operand) {
    for (int i = node->op == &cv_elementwise_op ? 0 : node->own_input_count; i < node->input_count;
         i++)
        if (node->inputs[i] == operand)
            return i;
    if (node->input_count == MAX_FUSED_INPUTS)
        return -1;
    node->inputs[node->input_count] = operand;
    return node->input_count++;
}

/* Appends `steps` of `guest`, with the expression's present result in place of `joint`, and the
 * step of number `subject` in place of theirs. */
static bool append_expression(fusion *fused, const cv_node *guest, const cv_expression *steps,
                              const cv_value *joint, int subject) {
    int result = fused->expression->count - 1, moved[CV_MAX_STEPS];
    for (int i = 0; i < steps->count; i++) {
        cv_step step = steps->steps[i];
        if (step.function == CV_FN_SUBJECT ||
            (step.function == CV_FN_INPUT && guest->inputs[step.input] == joint)) {
            moved[i] = step.function == CV_FN_SUBJECT ? subject : result;
            continue;
        }
        if (step.function == CV_FN_INPUT)
            step.input = add_operand(&fused->node, guest->inputs[step.input]);
        if (step.input < 0 || fused->expression->count == CV_MAX_STEPS)
            return false;
        for (int arg = 0; arg < cv_function_arity(step.function); arg++)
            step.args[arg] = moved[step.args[arg]];
        moved[i] = fused->expression->count++;
        fused->steps[moved[i]] = step;
    }
    return true;
}

static bool append_steps(fusion *fused, const cv_node *guest, const cv_value *joint) {
    return append_expression(fused, guest, &guest->epilogue, joint, fused->expression->count - 1);
}

static void count_uses(const cv_node *node, int change) {
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i])
            node->inputs[i]->user_count += change;
}

static cv_status replace_host(cv_graph *graph, fusion *fused, cv_node *host) {
    fused->node.inputs = cv_region_copy(&graph->region, fused->inputs,
                                        (size_t)fused->node.input_count * sizeof(cv_value *));
    fused->expression->steps = cv_region_copy(&graph->region, fused->steps,
                                              (size_t)fused->expression->count * sizeof(cv_step));
    CV_TRY_ALLOC(fused->node.inputs && fused->expression->steps);
    *host = fused->node;
    return CONVOLT_OK;
}

/* Makes `host` the fused node, and removes `guest`. */
static cv_status commit(cv_graph *graph, fusion *fused, cv_node *host, cv_node *guest) {
    count_uses(host, -1);
    count_uses(guest, -1);
    CV_TRY(replace_host(graph, fused, host));
    count_uses(host, 1);
    cv_graph_remove_node(graph, guest);
    return CONVOLT_OK;
}

static bool join_epilogues(fusion *fused, const cv_node *host, const cv_node *guest) {
    return start_fusion(fused, host, false) && append_steps(fused, guest, NULL);
}

bool cv_has_room_for_epilogue(const cv_node *host, const cv_node *guest) {
    fusion fused;
    return join_epilogues(&fused, host, guest);
}

cv_status cv_take_over_epilogue(cv_graph *graph, cv_node *host, cv_node *guest) {
    fusion fused;
    join_epilogues(&fused, host, guest);
    return commit(graph, &fused, host, guest);
}

static bool has_operand(const cv_node *node, const cv_expression *expression,
                        const cv_value *value) {
    for (int i = 0; i < expression->count; i++)
        if (expression->steps[i].function == CV_FN_INPUT &&
            node->inputs[expression->steps[i].input] == value)
            return true;
    return false;
}

static bool splice_epilogue(fusion *fused, const cv_node *reader, const cv_node *source) {
    cv_value *joint = source->outputs[0];
    bool is_subject = reader->inputs[0] == joint;
    bool in_prologue = is_subject || has_operand(reader, &reader->prologue, joint);
    if (!cv_shape_equal(&joint->shape,
                        &(in_prologue ? reader->inputs : reader->outputs)[0]->shape) ||
        (in_prologue && has_operand(reader, &reader->epilogue, joint)) ||
        !start_fusion(fused, reader, in_prologue))
        return false;
    fused->expression->count = 1; /* the subject */
    if (!is_subject)
        fused->steps[fused->expression->count++] =
            (cv_step){CV_FN_INPUT, joint->type, .input = add_operand(&fused->node, joint)};
    return append_steps(fused, source, NULL) &&
           append_expression(fused, reader, in_prologue ? &reader->prologue : &reader->epilogue,
                             joint, is_subject ? fused->expression->count - 1 : 0);
}

bool cv_can_repeat_epilogue(const cv_target *target, const cv_node *reader, const cv_node *source) {
    fusion fused;
    return splice_epilogue(&fused, reader, source) && target->accepts_fusion(target, &fused.node);
}

cv_status cv_repeat_epilogue(cv_graph *graph, cv_node *reader, const cv_node *source) {
    fusion fused;
    return splice_epilogue(&fused, reader, source) ? replace_host(graph, &fused, reader)
                                                   : CONVOLT_OK;
}

static bool is_used_only_by(const cv_value *value, const cv_node *node) {
    int uses = 0;
    for (int i = 0; i < node->input_count; i++)
        uses += node->inputs[i] == value;
    return uses == value->user_count && !value->is_output;
}

static bool offer_epilogue(const fuser *pass, fusion *fused, const cv_node *guest,
                           const cv_value *joint) {
    const cv_node *host = joint->producer;
    const cv_value *result = guest->outputs[0];
    bool keeps_type = joint->type == result->type || pass->target->spells_quantized_steps;
    if (!host || !cv_node_is_kernel(host) || host->output_count != 1 ||
        !is_used_only_by(joint, guest) || !cv_shape_equal(&joint->shape, &result->shape) ||
        (host->op != &cv_elementwise_op && !keeps_type))
        return false;
    if (!start_fusion(fused, host, false) || !append_steps(fused, guest, joint))
        return false;
    fused->node.outputs = guest->outputs;
    return pass->target->accepts_fusion(pass->target, &fused->node);
}

/* A resize counts as none beside a kernel that can read through it. So do several that are summed,
 * beside a convolution, which may then start a chain. */
static int depth_of(const fuser *pass, const cv_value *joint, const cv_node *guest) {
    const cv_node *resize = joint->producer;
    for (int i = 0; pass->target->reaches_through && i < guest->input_count; i++) {
        const cv_node *other = guest->inputs[i]->producer;
        if (other && other != resize &&
            (cv_can_read_through(other, joint) ||
             (resize->op == &cv_resize_op && resize->epilogue.count > 0 &&
              other->op == &cv_conv_op)))
            return 0;
    }
    return pass->depths[joint->index];
}

/* Of the inputs whose producer could take the node, the deepest does: the others are then free to
 * run beside it. Sets `*node` to the merged node, or to NULL if there is none. */
static cv_status merge_into_producer(const fuser *pass, cv_node **node) {
    cv_node *guest = *node;
    const cv_value *best = NULL;
    fusion fused;
    for (int i = 0; i < guest->input_count; i++) {
        const cv_value *joint = guest->inputs[i];
        if (joint->producer &&
            (!best || depth_of(pass, joint, guest) > depth_of(pass, best, guest)) &&
            offer_epilogue(pass, &fused, guest, joint))
            best = joint;
    }
    *node = NULL;
    if (!best)
        return CONVOLT_OK;
    *node = best->producer;
    cv_graph_move_node(pass->graph, *node, guest);
    offer_epilogue(pass, &fused, guest, best);
    guest->outputs[0]->producer = *node;
    return commit(pass->graph, &fused, *node, guest);
}

static cv_status merge_into_user(const fuser *pass, cv_node *host) {
    const cv_value *input = host->inputs[0];
    cv_node *guest = input->producer;
    if (!guest || guest->op != &cv_elementwise_op || !cv_is_used_once(input))
        return CONVOLT_OK;
    for (int i = 0; i < guest->input_count; i++) {
        cv_value *subject = guest->inputs[i];
        fusion fused;
        if (subject->constant || subject->type != input->type ||
            !cv_shape_equal(&subject->shape, &input->shape) || !start_fusion(&fused, host, true) ||
            !append_steps(&fused, guest, subject))
            continue;
        fused.inputs[0] = subject;
        if (pass->target->accepts_fusion(pass->target, &fused.node))
            return commit(pass->graph, &fused, host, guest);
    }
    return CONVOLT_OK;
}

/* Turns single-element constants into steps, and drops the inputs that they came from. */
static void inline_scalars(cv_node *node) {
    cv_value *kept[MAX_FUSED_INPUTS];
    cv_node compact = {.op = node->op, .inputs = kept};
    for (int i = 0; i < node->epilogue.count; i++) {
        cv_step *step = &node->epilogue.steps[i];
        if (step->function != CV_FN_INPUT)
            continue;
        const cv_tensor *constant = node->inputs[step->input]->constant;
        if (constant && cv_shape_count(&constant->shape) == 1 &&
            (cv_type_is_float(constant->type) || fabs(cv_tensor_real(constant, 0)) < 0x1p53))
            *step = (cv_step){CV_FN_CONSTANT, step->type, .alpha = cv_tensor_real(constant, 0)};
        else
            step->input = add_operand(&compact, node->inputs[step->input]);
    }
    count_uses(node, -1);
    memcpy(node->inputs, kept, (size_t)compact.input_count * sizeof(cv_value *));
    node->input_count = node->own_input_count = compact.input_count;
    count_uses(node, 1);
}

static void record_depth(const fuser *pass, const cv_node *node) {
    int64_t depth = 0;
    for (int i = 0; i < node->input_count; i++)
        depth = cv_max(depth, node->inputs[i] ? pass->depths[node->inputs[i]->index] : 0);
    for (int i = 0; i < node->output_count; i++)
        pass->depths[node->outputs[i]->index] = (int)depth + 1;
}

static cv_status fuse(const fuser *pass) {
    for (cv_node *node = pass->graph->first; node; node = node->next) {
        record_depth(pass, node);
        if (node->op == &cv_elementwise_op)
            inline_scalars(node);
        for (cv_node *merged = node; merged && merged->op == &cv_elementwise_op;)
            CV_TRY(merge_into_producer(pass, &merged));
    }
    for (cv_node *node = pass->graph->first; node; node = node->next)
        if (node->op != &cv_elementwise_op && cv_node_is_kernel(node))
            CV_TRY(merge_into_user(pass, node));
    return cv_graph_tidy(pass->graph);
}

cv_status cv_fuse_elementwise(cv_graph *graph, const cv_target *target) {
    if (!target->accepts_fusion)
        return CONVOLT_OK;
    fuser pass = {graph, target, cv_alloc((size_t)graph->value_count, sizeof(int))};
    CV_TRY_ALLOC(pass.depths);
    cv_status status = fuse(&pass);
    cv_free(pass.depths);
    return status;
}
