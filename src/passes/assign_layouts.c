/* Gives each value a buffer and strides.
 *
 * Views and most reshapes become strides over their input's buffer, and a concat's producers write
 * straight into its buffer. A copy is added only where a kernel cannot use what it is given. */
#include "ops/elementwise.h"
#include "ops/view.h"
#include "passes/placement.h"

bool cv_is_view(const cv_node *node) {
    return node && (node->op == &cv_view_op || node->op == &cv_reshape_op);
}

bool cv_node_is_kernel(const cv_node *node) {
    return !cv_is_view(node) && node->op != &cv_concat_op;
}

/* `copy` may be NULL. */
static cv_status add_copy(cv_placer *pass, cv_node *before, cv_value *source,
                          const cv_layout *layout, cv_value **copy) {
    cv_node *node = cv_graph_add_node(pass->graph, before, &cv_elementwise_op, NULL, &source, 1, 1);
    CV_TRY_ALLOC(node);
    cv_step step = {.function = CV_FN_INPUT, .type = source->type};
    CV_TRY_ALLOC(node->epilogue.steps = cv_region_copy(&pass->graph->region, &step, sizeof step));
    node->epilogue.count = 1;
    node->name = node->outputs[0]->name = source->name;
    node->outputs[0]->type = source->type;
    node->outputs[0]->shape = source->shape;
    node->outputs[0]->storage = layout->buffer->storage;
    node->outputs[0]->layout = *layout;
    cv_assign_node_types(node, pass->target);
    if (copy)
        *copy = node->outputs[0];
    return CONVOLT_OK;
}

static bool same_place(const cv_layout *a, const cv_layout *b, const cv_shape *shape) {
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis] > 1 && a->strides[axis] != b->strides[axis])
            return false;
    return a->buffer == b->buffer && a->offset == b->offset;
}

static bool inputs_lie_in_order(const cv_node *concat) {
    cv_layout slice = concat->inputs[0]->layout;
    for (int i = 0; i < concat->input_count; i++) {
        const cv_value *input = concat->inputs[i];
        if (!same_place(&input->layout, &slice, &input->shape))
            return false;
        slice = cv_layout_advanced(slice, cv_concat_axis(concat),
                                   input->shape.dims[cv_concat_axis(concat)]);
    }
    return !cv_is_empty(concat->inputs[0]);
}

static cv_status lay_out_concat(cv_placer *pass, cv_node *node) {
    cv_value *whole = node->outputs[0];
    if (!whole->layout.buffer && inputs_lie_in_order(node))
        whole->layout = node->inputs[0]->layout;
    if (!whole->layout.buffer)
        CV_TRY(cv_place_copy(pass, whole, cv_like_largest_input(node)));
    cv_layout slice = whole->layout;
    for (int i = 0; i < node->input_count; i++) {
        cv_value *input = node->inputs[i];
        if (!cv_is_empty(input) && !same_place(&input->layout, &slice, &input->shape))
            CV_TRY(add_copy(pass, node, input, &slice, NULL));
        slice = cv_layout_advanced(slice, cv_concat_axis(node),
                                   input->shape.dims[cv_concat_axis(node)]);
    }
    return CONVOLT_OK;
}

/* Where strides will not do, the input is copied to the place that the output would like. */
static cv_status lay_out_reshape(cv_placer *pass, cv_node *node) {
    cv_value *input = node->inputs[0], *output = node->outputs[0];
    if (cv_layout_reshape(&input->layout, &input->shape, &output->shape, &output->layout))
        return CONVOLT_OK;
    cv_arrangement usual = input->layout.strides[1] == 1 || input->layout.strides[2] == 1
                               ? CV_CHANNELS_LAST
                               : CV_DENSE;
    CV_TRY(cv_place_copy(pass, output, output->shape.rank == 4 ? usual : CV_DENSE));
    cv_layout written;
    if (!cv_layout_reshape(&output->layout, &output->shape, &input->shape, &written)) {
        CV_TRY(cv_add_arena_buffer(pass, output, CV_DENSE, &output->layout));
        cv_layout_reshape(&output->layout, &output->shape, &input->shape, &written);
    }
    return add_copy(pass, node, input, &written, NULL);
}

static cv_status provide_input(cv_placer *pass, cv_node *node, int index,
                               const cv_layout_rule *rule) {
    cv_arrangement arrangement = cv_input_arrangement(rule, node, index);
    cv_value *input = node->inputs[index];
    if (!input || input->constant || cv_is_empty(input) || arrangement == CV_ANY_LAYOUT ||
        cv_can_read(pass, input, arrangement, rule->reads_any_storage))
        return CONVOLT_OK;
    cv_value **copy = &pass->facts[input->index].copies[arrangement];
    if (!*copy) {
        cv_layout layout;
        CV_TRY(cv_add_arena_buffer(pass, input, arrangement, &layout));
        CV_TRY(add_copy(pass, node, input, &layout, copy));
    }
    node->inputs[index] = *copy;
    return CONVOLT_OK;
}

static cv_status lay_out_kernel(cv_placer *pass, cv_node *node) {
    cv_layout_rule rule = pass->target->layout_rule(pass->target, node);
    for (int i = 0; i < node->input_count; i++)
        CV_TRY(provide_input(pass, node, i, &rule));
    for (int i = 0; i < node->output_count; i++)
        CV_TRY(cv_place_result(pass, node, node->outputs[i], &rule));
    return CONVOLT_OK;
}

static cv_status lay_out_node(cv_placer *pass, cv_node *node) {
    if (node->op == &cv_view_op)
        node->outputs[0]->layout = cv_view_layout(node, &node->inputs[0]->layout);
    else if (node->op == &cv_reshape_op)
        CV_TRY(lay_out_reshape(pass, node));
    else if (node->op == &cv_concat_op)
        CV_TRY(lay_out_concat(pass, node));
    else
        return lay_out_kernel(pass, node);
    cv_graph_remove_node(pass->graph, node);
    return CONVOLT_OK;
}

static cv_status lay_out_sources(cv_placer *pass) {
    for (int port = 0; port < pass->graph->input_count; port++) {
        cv_value *input = pass->graph->inputs[port];
        CV_TRY(cv_add_port_buffer(pass, input, CV_IN_INPUT, port, &input->layout));
    }
    for (cv_value *value = pass->graph->newest_value; value; value = value->older) {
        cv_buffer buffer = {CV_IN_CONSTANT, value->type, .constant = value->constant};
        if (value->constant)
            CV_TRY(cv_add_buffer(pass, buffer, &value->shape, CV_DENSE, &value->layout));
    }
    return CONVOLT_OK;
}

static cv_status deliver_output(cv_placer *pass, int port) {
    cv_value **output = &pass->graph->outputs[port];
    const cv_buffer *buffer = (*output)->layout.buffer;
    if (cv_is_empty(*output) || (buffer->home == CV_IN_OUTPUT && buffer->port == port))
        return CONVOLT_OK;
    cv_layout layout;
    CV_TRY(cv_add_port_buffer(pass, *output, CV_IN_OUTPUT, port, &layout));
    return add_copy(pass, NULL, *output, &layout, output);
}

static cv_status assign(cv_placer *pass) {
    cv_join_costly_concats(pass);
    cv_gather_facts(pass);
    CV_TRY(lay_out_sources(pass));
    for (cv_node *node = pass->graph->first; node; node = node->next)
        CV_TRY(cv_node_context(lay_out_node(pass, node), node));
    for (int port = 0; port < pass->graph->output_count; port++)
        CV_TRY(deliver_output(pass, port));
    return CONVOLT_OK;
}

cv_status cv_assign_layouts(cv_graph *graph, const cv_target *target, int *buffer_count) {
    cv_placer pass = {graph, target, cv_alloc((size_t)graph->value_count, sizeof(cv_value_facts)),
                      0};
    CV_TRY_ALLOC(pass.facts);
    cv_status status = assign(&pass);
    cv_free(pass.facts);
    *buffer_count = pass.buffer_count;
    return status;
}
