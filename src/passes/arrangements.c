/* The arrangement that a value's users need, or that follows from its producer's inputs. */
#include "ops/elementwise.h"
#include "passes/placement.h"

cv_arrangement cv_input_arrangement(const cv_layout_rule *rule, const cv_node *node, int index) {
    bool is_own = node->op != &cv_elementwise_op && index < node->own_input_count;
    return is_own && index < CV_RULED_INPUTS ? rule->inputs[index] : rule->operands;
}

cv_arrangement cv_needed_by_users(const cv_placer *pass, const cv_value *value) {
    for (int u = 0; u < value->user_count; u++) {
        const cv_node *user = value->users[u];
        if (!cv_node_is_kernel(user))
            continue;
        cv_layout_rule rule = pass->target->layout_rule(pass->target, user);
        for (int i = 0; i < user->input_count; i++)
            if (user->inputs[i] == value && cv_input_arrangement(&rule, user, i) != CV_ANY_LAYOUT)
                return cv_input_arrangement(&rule, user, i);
    }
    return CV_ANY_LAYOUT;
}

/* The last of the axes, from axis 1, that are channels and lie innermost; 0 if there are none.
 * There are several where a channels-last image has been split into groups. */
static int last_channel_axis(const cv_value *value) {
    const cv_shape *shape = &value->shape;
    for (int axis = 1; axis < shape->rank - 1; axis++)
        if (shape->dims[axis] > 1 && value->layout.strides[axis] == 1)
            return axis == 1 || value->layout.strides[1] < value->layout.strides[shape->rank - 1] ||
                           shape->dims[1] == 1
                       ? axis
                       : 0;
    return 0;
}

cv_arrangement cv_natural_arrangement(const cv_placer *pass, const cv_value *value,
                                      cv_arrangement otherwise) {
    cv_arrangement needed = cv_needed_by_users(pass, value);
    return needed != CV_ANY_LAYOUT ? needed : otherwise;
}

int cv_channel_axis_of_largest_input(const cv_node *node) {
    const cv_value *largest = NULL;
    for (int i = 0; i < node->input_count; i++) {
        const cv_value *input = node->inputs[i];
        if (input && !input->constant &&
            (!largest || cv_shape_count(&input->shape) > cv_shape_count(&largest->shape)))
            largest = input;
    }
    bool alike = largest && largest->shape.rank == node->outputs[0]->shape.rank;
    return alike ? last_channel_axis(largest) : 0;
}

cv_arrangement cv_like_largest_input(const cv_node *node) {
    return cv_channel_axis_of_largest_input(node) == 1 ? CV_CHANNELS_LAST : CV_DENSE;
}
