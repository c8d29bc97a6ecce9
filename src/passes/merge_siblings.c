/* Joins 1x1 convolutions of one input into one, with their activation, and splits its channels. */
#include <string.h>

#include "ops/activation.h"
#include "ops/conv.h"
#include "ops/elementwise.h"
#include "ops/slice.h"
#include "passes/rewrites.h"

enum { MAX_SIBLINGS = 16 };

typedef struct {
    cv_node *conv, *activation; /* the activation may be NULL */
    int64_t channels;
} sibling;

typedef struct {
    sibling members[MAX_SIBLINGS];
    int count;
} family;

static bool is_scalar_or_absent(const cv_value *value) {
    return !value || (value->constant && value->shape.rank == 0);
}

static bool is_activation(const cv_node *node) {
    if (node->op == &cv_clip_op)
        return node->output_count == 1 && is_scalar_or_absent(cv_node_input(node, 1)) &&
               is_scalar_or_absent(cv_node_input(node, 2)) && node->input_count <= 3;
    cv_function function = cv_function_of(node->outputs[0]);
    return cv_function_arity(function) == 1 && function != CV_FN_CAST;
}

static bool describe_sibling(cv_node *node, const cv_value *input, sibling *member) {
    *member = (sibling){node, NULL, cv_rewritable_channels(node)};
    if (member->channels == 0 || node->inputs[0] != input)
        return false;
    const cv_conv_attrs *conv = node->attrs;
    const cv_shape *weights = &node->inputs[1]->shape;
    if (conv->transposed || conv->groups != 1 ||
        cv_shape_count(weights) != weights->dims[0] * weights->dims[1])
        return false;
    const cv_value *result = node->outputs[0];
    cv_node *user = cv_value_only_user(result);
    if (user && is_activation(user)) {
        member->activation = user;
        return true;
    }
    /* After a split, other arithmetic could not be this convolution's epilogue. */
    for (int i = 0; i < result->user_count; i++)
        if (result->users[i]->op == &cv_elementwise_op || result->users[i]->op == &cv_clip_op)
            return false;
    return true;
}

static bool same_scalar(const cv_value *a, const cv_value *b) {
    if (!a || !b)
        return a == b;
    return a->type == b->type && cv_tensor_real(a->constant, 0) == cv_tensor_real(b->constant, 0);
}

static bool same_activation(const cv_node *a, const cv_node *b) {
    if (!a || !b || a->op != b->op)
        return a == b;
    if (a->op == &cv_clip_op)
        return same_scalar(cv_node_input(a, 1), cv_node_input(b, 1)) &&
               same_scalar(cv_node_input(a, 2), cv_node_input(b, 2));
    const cv_elementwise_attrs *left = a->attrs, *right = b->attrs;
    return left->function == right->function && left->alpha == right->alpha &&
           left->beta == right->beta;
}

static bool are_alike(const sibling *a, const sibling *b) {
    const cv_value *left = a->conv->inputs[1], *right = b->conv->inputs[1];
    const cv_window *one = &((const cv_conv_attrs *)a->conv->attrs)->window;
    const cv_window *other = &((const cv_conv_attrs *)b->conv->attrs)->window;
    for (int axis = 0; axis < CV_MAX_SPATIAL; axis++)
        if (one->stride[axis] != other->stride[axis] ||
            one->pad_begin[axis] != other->pad_begin[axis] ||
            one->pad_end[axis] != other->pad_end[axis])
            return false;
    return one->auto_pad == other->auto_pad && left->type == right->type &&
           left->shape.rank == right->shape.rank && left->shape.dims[1] == right->shape.dims[1] &&
           same_activation(a->activation, b->activation);
}

/* One input of every member, joined along its first axis. An absent one is zeros. */
static cv_value *join_constants(cv_builder *builder, const family *group, int input,
                                cv_shape shape) {
    int64_t elements_per_channel = cv_shape_count(&shape) / shape.dims[0];
    shape.dims[0] = 0;
    for (int i = 0; i < group->count; i++)
        shape.dims[0] += group->members[i].channels;
    cv_value *joined = cv_build_blank(builder, group->members[0].conv->inputs[1]->type, &shape);
    if (!joined->constant)
        return joined;
    char *next = joined->constant->data;
    for (int i = 0; i < group->count; i++) {
        const cv_value *part = cv_node_input(group->members[i].conv, input);
        size_t bytes = (size_t)(group->members[i].channels * elements_per_channel) *
                       cv_type_size(joined->type);
        if (part)
            memcpy(next, part->constant->data, bytes);
        else
            memset(next, 0, bytes);
        next += bytes;
    }
    return joined;
}

static cv_value *result_of(const sibling *member) {
    return (member->activation ? member->activation : member->conv)->outputs[0];
}

static cv_status merge(cv_graph *graph, const family *group, cv_node *earliest) {
    cv_builder builder = {.graph = graph, .before = earliest, .name = earliest->name};
    cv_value *weights = join_constants(&builder, group, 1, earliest->inputs[1]->shape);
    cv_value *bias = join_constants(&builder, group, 2, (cv_shape){1, {1}});
    cv_value *whole =
        CV_BUILD(&builder, &cv_conv_op, earliest->attrs, earliest->inputs[0], weights, bias);
    const cv_node *activation = group->members[0].activation;
    if (activation) {
        cv_value *inputs[] = {whole, cv_node_input(activation, 1), cv_node_input(activation, 2)};
        whole = cv_build_list(&builder, activation->op, activation->attrs, inputs,
                              activation->input_count);
    }
    int64_t sizes[MAX_SIBLINGS];
    for (int i = 0; i < group->count; i++)
        sizes[i] = group->members[i].channels;
    cv_value *inputs[] = {whole, cv_build_integers(&builder, sizes, group->count)};
    cv_value *slices[MAX_SIBLINGS];
    cv_build_node(&builder, &cv_split_op, &(cv_split_attrs){.axis = 1}, inputs, 2, slices,
                  group->count);
    CV_TRY(builder.status);
    for (int i = 0; i < group->count; i++) {
        cv_value *result = result_of(&group->members[i]);
        slices[i]->name = result->name;
        result->replacement = slices[i];
    }
    return CONVOLT_OK;
}

/* Takes the first candidate and those like it out of `candidates`. One of an odd size can go last.
 */
static family take_alike(family *candidates) {
    family group = {0};
    sibling first = candidates->members[0], odd = {0};
    int left = 0;
    for (int i = 0; i < candidates->count; i++) {
        sibling member = candidates->members[i];
        bool aligned = member.channels % CV_SLICE_ALIGNMENT == 0;
        if ((i > 0 && !are_alike(&first, &member)) || (!aligned && odd.conv))
            candidates->members[left++] = member;
        else if (aligned)
            group.members[group.count++] = member;
        else
            odd = member;
    }
    candidates->count = left;
    if (odd.conv)
        group.members[group.count++] = odd;
    return group;
}

/* One of an odd size must stay last. */
static void face_concat(family *group) {
    if (group->members[group->count - 1].channels % CV_SLICE_ALIGNMENT != 0)
        return;
    for (int i = 0; i < group->count; i++) {
        sibling member = group->members[i];
        int place = cv_place_facing_concat(result_of(&member), group->count);
        if (place < 0)
            continue;
        group->members[i] = group->members[place];
        group->members[place] = member;
        return;
    }
}

static cv_status merge_users(cv_graph *graph, const cv_value *input) {
    for (int next = 0; next < input->user_count;) {
        family candidates = {0};
        for (; next < input->user_count && candidates.count < MAX_SIBLINGS; next++)
            candidates.count +=
                describe_sibling(input->users[next], input, &candidates.members[candidates.count]);
        while (candidates.count > 1) {
            cv_node *earliest = candidates.members[0].conv;
            family group = take_alike(&candidates);
            face_concat(&group);
            if (group.count > 1)
                CV_TRY(merge(graph, &group, earliest));
        }
    }
    return CONVOLT_OK;
}

cv_status cv_merge_siblings(cv_graph *graph) {
    for (const cv_value *value = graph->newest_value; value; value = value->older)
        if (value->user_count > 1)
            CV_TRY(merge_users(graph, value));
    return cv_graph_tidy(graph);
}
