/* Gives each value a buffer and strides.
 *
 * Views and most reshapes become strides over their input's buffer, and a concat's producers write
 * straight into its buffer. A copy is added only where a kernel cannot use what it is given. */
#include "base/numbers.h"
#include "ops/axes.h"
#include "ops/concat.h"
#include "ops/conv.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/view.h"
#include "passes/passes.h"

enum { MAX_NESTING = 64 };

typedef struct {
    bool feeds_product;
    int output_port;               /* the first, if the value is an output */
    cv_value *copies[CV_ROWS + 1]; /* by arrangement */
    const cv_node *concat;         /* that it is a part of */
    int64_t start;                 /* along that concat's axis */
} value_facts;

typedef struct {
    cv_graph *graph;
    const cv_target *target;
    value_facts *facts; /* for the values that the pass starts with */
    int buffer_count;
} placer;

bool cv_node_is_kernel(const cv_node *node) {
    return node->op != &cv_view_op && node->op != &cv_reshape_op && node->op != &cv_concat_op;
}

static bool is_empty(const cv_value *value) {
    return cv_shape_count(&value->shape) == 0;
}

static int concat_axis(const cv_node *concat) {
    return ((const cv_concat_attrs *)concat->attrs)->axis;
}

/* Of a value's concats the last is chosen, since earlier ones are often parts of it, and then
 * become views. */
static void note_parts(placer *pass, const cv_node *concat) {
    int64_t start = 0;
    for (int i = 0; i < concat->input_count; i++) {
        value_facts *part = &pass->facts[concat->inputs[i]->index];
        if (!part->concat) {
            part->concat = concat;
            part->start = start;
        }
        start += concat->inputs[i]->shape.dims[concat_axis(concat)];
    }
}

static void gather_facts(placer *pass) {
    for (int port = pass->graph->output_count - 1; port >= 0; port--)
        pass->facts[pass->graph->outputs[port]->index].output_port = port;
    for (const cv_node *node = pass->graph->last; node; node = node->previous) {
        bool feeds = node->op == &cv_conv_op || node->op == &cv_matmul_op;
        for (int i = 0; i < node->output_count; i++)
            feeds |= pass->facts[node->outputs[i]->index].feeds_product;
        for (int i = 0; feeds && i < node->input_count; i++)
            if (node->inputs[i])
                pass->facts[node->inputs[i]->index].feeds_product = true;
        if (node->op == &cv_concat_op)
            note_parts(pass, node);
    }
}

static cv_type storage_for(const placer *pass, const cv_value *value) {
    if (pass->target->literal || (value->type != CV_FLOAT32 && value->type != CV_FLOAT16))
        return value->type;
    bool is_narrow =
        pass->facts[value->index].feeds_product || value->type == pass->target->narrow_storage;
    return is_narrow ? pass->target->narrow_storage : CV_FLOAT32;
}

static int64_t alignment_for(const placer *pass, cv_type storage) {
    return cv_max(1, pass->target->alignment / (int64_t)cv_type_size(storage));
}

static bool suits(const placer *pass, const cv_value *value, const cv_layout *layout,
                  cv_arrangement arrangement) {
    cv_type storage = storage_for(pass, value);
    return layout->buffer->storage == storage &&
           cv_layout_matches(layout, &value->shape, arrangement, alignment_for(pass, storage));
}

static cv_status add_buffer(placer *pass, cv_buffer buffer, const cv_shape *shape,
                            cv_arrangement arrangement, cv_layout *layout) {
    *layout = (cv_layout){0};
    int64_t alignment = alignment_for(pass, buffer.storage);
    int64_t span = cv_layout_arrange(layout, shape, arrangement, alignment);
    cv_buffer_note_rows(&buffer, shape, arrangement, alignment);
    buffer.bytes = (size_t)span * cv_type_size(buffer.storage);
    buffer.index = pass->buffer_count++;
    CV_TRY_ALLOC(layout->buffer = cv_region_copy(&pass->graph->region, &buffer, sizeof buffer));
    return CONVOLT_OK;
}

static cv_status add_arena_buffer(placer *pass, const cv_value *value, cv_arrangement arrangement,
                                  cv_layout *layout) {
    cv_buffer buffer = {.home = CV_IN_ARENA, .storage = storage_for(pass, value)};
    return add_buffer(pass, buffer, &value->shape, arrangement, layout);
}

static cv_status add_port_buffer(placer *pass, const cv_value *value, cv_home home, int port,
                                 cv_layout *layout) {
    cv_buffer buffer = {.home = home, .storage = value->type, .port = port};
    return add_buffer(pass, buffer, &value->shape, CV_DENSE, layout);
}

/* `copy` may be NULL. */
static cv_status add_copy(placer *pass, cv_node *before, cv_value *source, const cv_layout *layout,
                          cv_value **copy) {
    cv_node *node = cv_graph_add_node(pass->graph, before, &cv_elementwise_op, NULL, &source, 1, 1);
    CV_TRY_ALLOC(node);
    cv_step step = {.function = CV_FN_INPUT, .type = source->type};
    CV_TRY_ALLOC(node->epilogue.steps = cv_region_copy(&pass->graph->region, &step, sizeof step));
    node->epilogue.count = 1;
    node->name = node->outputs[0]->name = source->name;
    node->outputs[0]->type = source->type;
    node->outputs[0]->shape = source->shape;
    node->outputs[0]->layout = *layout;
    if (copy)
        *copy = node->outputs[0];
    return CONVOLT_OK;
}

static cv_arrangement input_arrangement(const cv_layout_rule *rule, const cv_node *node,
                                        int index) {
    bool is_own = node->op != &cv_elementwise_op && index < node->own_input_count;
    return is_own && index < CV_RULED_INPUTS ? rule->inputs[index] : rule->operands;
}

static cv_arrangement needed_by_users(const placer *pass, const cv_value *value) {
    for (int u = 0; u < value->user_count; u++) {
        const cv_node *user = value->users[u];
        if (!cv_node_is_kernel(user))
            continue;
        cv_layout_rule rule = pass->target->layout_rule(pass->target, user);
        for (int i = 0; i < user->input_count; i++)
            if (user->inputs[i] == value && input_arrangement(&rule, user, i) != CV_ANY_LAYOUT)
                return input_arrangement(&rule, user, i);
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

/* For a value that could have any arrangement. */
static cv_arrangement natural_arrangement(const placer *pass, const cv_value *value,
                                          cv_arrangement otherwise) {
    cv_arrangement needed = needed_by_users(pass, value);
    return needed != CV_ANY_LAYOUT ? needed : otherwise;
}

static int channel_axis_of_largest_input(const cv_node *node) {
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

static cv_arrangement like_largest_input(const cv_node *node) {
    return channel_axis_of_largest_input(node) == 1 ? CV_CHANNELS_LAST : CV_DENSE;
}

static cv_layout advanced(cv_layout layout, int axis, int64_t steps) {
    layout.offset += steps * layout.strides[axis];
    return layout;
}

static cv_status place(placer *pass, cv_value *value, cv_arrangement arrangement, bool flexible,
                       int nesting);

/* The layout of a reshape's or a transpose's input that gives its output `layout`. */
static bool undo_view(const cv_node *node, cv_layout *layout) {
    const cv_shape *from = &node->inputs[0]->shape;
    int inverse[CV_MAX_RANK];
    if (node->op == &cv_reshape_op)
        return cv_layout_reshape(layout, &node->outputs[0]->shape, from, layout);
    cv_layout viewed = *layout;
    cv_find_inverse_permutation(node, inverse);
    for (int axis = 0; axis < from->rank; axis++)
        layout->strides[axis] = viewed.strides[inverse[axis]];
    return true;
}

/* Whether the node is the reshape back to an image, after a concat and a transpose. */
static bool ends_shuffle(const cv_node *node) {
    const cv_node *transpose = node->inputs[0]->producer;
    const cv_node *concat = transpose->op == &cv_view_op ? transpose->inputs[0]->producer : NULL;
    return node->op == &cv_reshape_op && node->outputs[0]->shape.rank == 4 && concat &&
           concat->op == &cv_concat_op;
}

/* Its writers scatter anyway, so its pixels may start wherever aligns the slice that is read. */
static cv_status place_shuffled(placer *pass, cv_value *value) {
    cv_value widened = *value;
    int64_t alignment = alignment_for(pass, storage_for(pass, value)), lead = 0;
    for (int u = 0; needed_by_users(pass, value) == CV_ANY_LAYOUT && u < value->user_count; u++) {
        const cv_node *user = value->users[u];
        if (user->op == &cv_view_op &&
            needed_by_users(pass, user->outputs[0]) == CV_CHANNELS_LAST) {
            int64_t start = ((const cv_view_attrs *)user->attrs)->start[1];
            lead = cv_round_up(start, alignment) - start;
        }
    }
    widened.shape.dims[1] += lead;
    CV_TRY(add_arena_buffer(pass, &widened, CV_CHANNELS_LAST, &value->layout));
    value->layout.offset = lead;
    return CONVOLT_OK;
}

/* Where the value's elements would otherwise be copied to: the caller's output or a slice of a
 * concat, perhaps by way of reshapes and transposes. Leaves no buffer if there is no such place. */
static cv_status find_destination(placer *pass, const cv_value *value, cv_arrangement arrangement,
                                  int nesting, cv_layout *layout) {
    const value_facts *facts = &pass->facts[value->index];
    const cv_node *user = cv_value_only_user(value);
    int inverse[CV_MAX_RANK];
    if (value->is_output)
        return add_port_buffer(pass, value, CV_IN_OUTPUT, facts->output_port, layout);
    if (nesting >= MAX_NESTING)
        return CONVOLT_OK;
    if (facts->concat) {
        cv_value *whole = facts->concat->outputs[0];
        if (!whole->layout.buffer)
            CV_TRY(place(pass, whole, natural_arrangement(pass, whole, arrangement), true,
                         nesting + 1));
        *layout = advanced(whole->layout, concat_axis(facts->concat), facts->start);
    } else if (user && (user->op == &cv_reshape_op || cv_find_inverse_permutation(user, inverse))) {
        CV_TRY(find_destination(pass, user->outputs[0], CV_DENSE, nesting + 1, layout));
        if (!layout->buffer && pass->target->scatters_cheaply && ends_shuffle(user)) {
            CV_TRY(place_shuffled(pass, user->outputs[0]));
            *layout = user->outputs[0]->layout;
        }
        if (layout->buffer && !undo_view(user, layout))
            layout->buffer = NULL;
    }
    return CONVOLT_OK;
}

/* Attention's heads are transposed and then joined into rows, which would take a copy. */
static cv_status find_joined_rows(placer *pass, const cv_value *value, cv_layout *layout) {
    const cv_node *transpose = cv_value_only_user(value);
    int inverse[CV_MAX_RANK], last = value->shape.rank - 1;
    if (!transpose || !cv_find_inverse_permutation(transpose, inverse) || inverse[last] != last)
        return CONVOLT_OK;
    const cv_node *reshape = cv_value_only_user(transpose->outputs[0]);
    if (!reshape || reshape->op != &cv_reshape_op ||
        needed_by_users(pass, reshape->outputs[0]) != CV_ROWS)
        return CONVOLT_OK;
    CV_TRY(add_arena_buffer(pass, reshape->outputs[0], CV_ROWS, layout));
    if (!undo_view(reshape, layout) || !undo_view(transpose, layout))
        layout->buffer = NULL;
    return CONVOLT_OK;
}

/* Finds a place for a value that a kernel will write: its destination, or else a buffer of its own.
 * A `flexible` writer treats `arrangement` as a preference. */
static cv_status place(placer *pass, cv_value *value, cv_arrangement arrangement, bool flexible,
                       int nesting) {
    bool anywhere = flexible && needed_by_users(pass, value) == CV_ANY_LAYOUT;
    cv_layout offered = {0};
    CV_TRY(find_destination(pass, value, arrangement, nesting, &offered));
    if (!offered.buffer && anywhere && arrangement == CV_ROWS && pass->target->scatters_cheaply)
        CV_TRY(find_joined_rows(pass, value, &offered));
    if (!offered.buffer || !(anywhere || suits(pass, value, &offered, arrangement)))
        return add_arena_buffer(pass, value, arrangement, &value->layout);
    value->layout = offered;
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
        slice = advanced(slice, concat_axis(concat), input->shape.dims[concat_axis(concat)]);
    }
    return !is_empty(concat->inputs[0]);
}

static cv_status lay_out_concat(placer *pass, cv_node *node) {
    cv_value *whole = node->outputs[0];
    if (!whole->layout.buffer && inputs_lie_in_order(node))
        whole->layout = node->inputs[0]->layout;
    if (!whole->layout.buffer)
        CV_TRY(place(pass, whole, natural_arrangement(pass, whole, like_largest_input(node)), true,
                     0));
    cv_layout slice = whole->layout;
    for (int i = 0; i < node->input_count; i++) {
        cv_value *input = node->inputs[i];
        if (!is_empty(input) && !same_place(&input->layout, &slice, &input->shape))
            CV_TRY(add_copy(pass, node, input, &slice, NULL));
        slice = advanced(slice, concat_axis(node), input->shape.dims[concat_axis(node)]);
    }
    return CONVOLT_OK;
}

/* Where strides will not do, the input is copied to the place that the output would like. */
static cv_status lay_out_reshape(placer *pass, cv_node *node) {
    cv_value *input = node->inputs[0], *output = node->outputs[0];
    if (cv_layout_reshape(&input->layout, &input->shape, &output->shape, &output->layout))
        return CONVOLT_OK;
    cv_arrangement usual = input->layout.strides[1] == 1 || input->layout.strides[2] == 1
                               ? CV_CHANNELS_LAST
                               : CV_DENSE;
    CV_TRY(place(pass, output,
                 natural_arrangement(pass, output, output->shape.rank == 4 ? usual : CV_DENSE),
                 true, 0));
    cv_layout written;
    if (!cv_layout_reshape(&output->layout, &output->shape, &input->shape, &written)) {
        CV_TRY(add_arena_buffer(pass, output, CV_DENSE, &output->layout));
        cv_layout_reshape(&output->layout, &output->shape, &input->shape, &written);
    }
    return add_copy(pass, node, input, &written, NULL);
}

static cv_status provide_input(placer *pass, cv_node *node, int index, const cv_layout_rule *rule) {
    cv_arrangement arrangement = input_arrangement(rule, node, index);
    cv_value *input = node->inputs[index];
    if (!input || input->constant || is_empty(input) || arrangement == CV_ANY_LAYOUT ||
        suits(pass, input, &input->layout, arrangement))
        return CONVOLT_OK;
    if (rule->reads_any_storage &&
        cv_layout_matches(&input->layout, &input->shape, arrangement,
                          alignment_for(pass, input->layout.buffer->storage)))
        return CONVOLT_OK;
    cv_value **copy = &pass->facts[input->index].copies[arrangement];
    if (!*copy) {
        cv_layout layout;
        CV_TRY(add_arena_buffer(pass, input, arrangement, &layout));
        CV_TRY(add_copy(pass, node, input, &layout, copy));
    }
    node->inputs[index] = *copy;
    return CONVOLT_OK;
}

/* As the channels-last image that it would be with axes 1 to `axis` joined again. */
static cv_status place_grouped(placer *pass, cv_value *value, int axis) {
    const cv_shape *shape = &value->shape;
    cv_value image = *value;
    image.shape = *CV_SHAPE(shape->dims[0], cv_shape_span(shape, 1, axis + 1),
                            cv_shape_span(shape, axis + 1, shape->rank));
    CV_TRY(add_arena_buffer(pass, &image, CV_CHANNELS_LAST, &value->layout));
    cv_layout_reshape(&value->layout, &image.shape, shape, &value->layout);
    return CONVOLT_OK;
}

static bool is_free_to_place(const placer *pass, const cv_value *value) {
    return needed_by_users(pass, value) == CV_ANY_LAYOUT && !value->is_output &&
           !pass->facts[value->index].concat && !is_empty(value);
}

static cv_status lay_out_kernel(placer *pass, cv_node *node) {
    cv_layout_rule rule = pass->target->layout_rule(pass->target, node);
    for (int i = 0; i < node->input_count; i++)
        CV_TRY(provide_input(pass, node, i, &rule));
    for (int i = 0; i < node->output_count; i++) {
        cv_value *output = node->outputs[i];
        cv_arrangement arrangement = rule.output;
        if (arrangement == CV_ANY_LAYOUT) {
            int axis = channel_axis_of_largest_input(node);
            if (axis > 1 && pass->target->scatters_cheaply && is_free_to_place(pass, output)) {
                CV_TRY(place_grouped(pass, output, axis));
                continue;
            }
            arrangement = natural_arrangement(pass, output, like_largest_input(node));
        }
        CV_TRY(place(pass, output, arrangement, rule.writes_any_layout, 0));
    }
    return CONVOLT_OK;
}

static cv_status lay_out_node(placer *pass, cv_node *node) {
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

static cv_status lay_out_sources(placer *pass) {
    for (int port = 0; port < pass->graph->input_count; port++) {
        cv_value *input = pass->graph->inputs[port];
        CV_TRY(add_port_buffer(pass, input, CV_IN_INPUT, port, &input->layout));
    }
    for (cv_value *value = pass->graph->newest_value; value; value = value->older) {
        cv_buffer buffer = {CV_IN_CONSTANT, value->type, .constant = value->constant};
        if (value->constant)
            CV_TRY(add_buffer(pass, buffer, &value->shape, CV_DENSE, &value->layout));
    }
    return CONVOLT_OK;
}

static cv_status deliver_output(placer *pass, int port) {
    cv_value **output = &pass->graph->outputs[port];
    const cv_buffer *buffer = (*output)->layout.buffer;
    if (is_empty(*output) || (buffer->home == CV_IN_OUTPUT && buffer->port == port))
        return CONVOLT_OK;
    cv_layout layout;
    CV_TRY(add_port_buffer(pass, *output, CV_IN_OUTPUT, port, &layout));
    return add_copy(pass, NULL, *output, &layout, output);
}

static cv_status assign(placer *pass) {
    gather_facts(pass);
    CV_TRY(lay_out_sources(pass));
    for (cv_node *node = pass->graph->first; node; node = node->next)
        CV_TRY(cv_node_context(lay_out_node(pass, node), node));
    for (int port = 0; port < pass->graph->output_count; port++)
        CV_TRY(deliver_output(pass, port));
    return CONVOLT_OK;
}

cv_status cv_assign_layouts(cv_graph *graph, const cv_target *target, int *buffer_count) {
    placer pass = {graph, target, cv_alloc((size_t)graph->value_count, sizeof(value_facts)), 0};
    CV_TRY_ALLOC(pass.facts);
    cv_status status = assign(&pass);
    cv_free(pass.facts);
    *buffer_count = pass.buffer_count;
    return status;
}
