#include "passes/placement.h"

#include "base/numbers.h"
#include "ops/axes.h"
#include "ops/view.h"
#include "passes/moves.h"

enum { MAX_NESTING = 64 };

/* Of a value's concats the last is chosen, since earlier ones are often parts of it, and then
 * become views. */
static void note_parts(cv_placer *pass, const cv_node *concat) {
    int64_t start = 0;
    for (int i = 0; i < concat->input_count; i++) {
        cv_value_facts *part = &pass->facts[concat->inputs[i]->index];
        if (!part->concat) {
            part->concat = concat;
            part->start = start;
        }
        start += concat->inputs[i]->shape.dims[cv_concat_axis(concat)];
    }
}

void cv_gather_facts(cv_placer *pass) {
    for (int port = pass->graph->output_count - 1; port >= 0; port--)
        pass->facts[pass->graph->outputs[port]->index].output_port = port;
    for (const cv_node *node = pass->graph->last; node; node = node->previous)
        if (node->op == &cv_concat_op)
            note_parts(pass, node);
}

int64_t cv_alignment_for(const cv_placer *pass, cv_type storage) {
    return cv_max(1, pass->target->alignment / (int64_t)cv_type_size(storage));
}

static bool suits(const cv_placer *pass, const cv_value *value, const cv_layout *layout,
                  cv_arrangement arrangement) {
    return layout->buffer->storage == value->storage &&
           cv_layout_matches(layout, &value->shape, arrangement,
                             cv_alignment_for(pass, value->storage));
}

cv_status cv_add_buffer(cv_placer *pass, cv_buffer buffer, const cv_shape *shape,
                        cv_arrangement arrangement, cv_layout *layout) {
    *layout = (cv_layout){0};
    int64_t alignment = cv_alignment_for(pass, buffer.storage);
    int64_t span = cv_layout_arrange(layout, shape, arrangement, alignment);
    cv_buffer_note_rows(&buffer, shape, arrangement, alignment);
    buffer.bytes = (size_t)span * cv_type_size(buffer.storage);
    buffer.index = pass->buffer_count++;
    CV_TRY_ALLOC(layout->buffer = cv_region_copy(&pass->graph->region, &buffer, sizeof buffer));
    return CONVOLT_OK;
}

cv_status cv_add_arena_buffer(cv_placer *pass, const cv_value *value, cv_arrangement arrangement,
                              cv_layout *layout) {
    cv_buffer buffer = {.home = CV_IN_ARENA, .storage = value->storage};
    return cv_add_buffer(pass, buffer, &value->shape, arrangement, layout);
}

cv_status cv_add_port_buffer(cv_placer *pass, const cv_value *value, cv_home home, int port,
                             cv_layout *layout) {
    cv_buffer buffer = {.home = home, .storage = value->type, .port = port};
    return cv_add_buffer(pass, buffer, &value->shape, CV_DENSE, layout);
}

/* What a writer can do besides the arrangement that it prefers. */
typedef enum { ONLY_THAT, ANY_ROWS, ANY_LAYOUT } freedom;

static cv_status place(cv_placer *pass, cv_value *value, cv_arrangement arrangement, freedom writer,
                       int nesting);

bool cv_undo_view(const cv_node *node, cv_layout *layout) {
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

/* As a detector does, before it joins its scales. */
static bool joins_pixels(const cv_node *node) {
    const cv_shape *from = &node->inputs[0]->shape, *to = &node->outputs[0]->shape;
    return node->op == &cv_reshape_op && from->rank > 3 && to->rank == 3 &&
           from->dims[0] == to->dims[0] && from->dims[1] == to->dims[1];
}

/* Where the value's elements would otherwise be copied to: the caller's output or a slice of a
 * concat, perhaps by way of reshapes and transposes. Leaves no buffer if there is no such place. */
static cv_status find_destination(cv_placer *pass, const cv_value *value,
                                  cv_arrangement arrangement, int nesting, cv_layout *layout) {
    const cv_value_facts *facts = &pass->facts[value->index];
    const cv_node *user = cv_value_only_user(value);
    if (value->is_output)
        return cv_add_port_buffer(pass, value, CV_IN_OUTPUT, facts->output_port, layout);
    if (nesting >= MAX_NESTING)
        return CONVOLT_OK;
    if (facts->concat) {
        cv_value *whole = facts->concat->outputs[0];
        if (!whole->layout.buffer)
            CV_TRY(place(pass, whole, cv_natural_arrangement(pass, whole, arrangement), ANY_LAYOUT,
                         nesting + 1));
        *layout = cv_layout_advanced(whole->layout, cv_concat_axis(facts->concat), facts->start);
    } else if (cv_is_move(user)) {
        cv_arrangement after =
            arrangement == CV_CHANNELS_LAST && joins_pixels(user) ? arrangement : CV_DENSE;
        CV_TRY(find_destination(pass, user->outputs[0], after, nesting + 1, layout));
        if (!layout->buffer && pass->target->scatters_cheaply && cv_ends_shuffle(user)) {
            CV_TRY(cv_place_shuffled(pass, user->outputs[0]));
            *layout = user->outputs[0]->layout;
        }
        if (layout->buffer && !cv_undo_view(user, layout))
            layout->buffer = NULL;
    }
    return CONVOLT_OK;
}

static bool can_write(freedom writer, const cv_value *value, const cv_layout *layout) {
    return writer == ANY_LAYOUT ||
           (writer == ANY_ROWS && layout->buffer->storage == value->storage &&
            layout->strides[value->shape.rank - 1] == 1);
}

/* Finds a place for a value that a kernel will write: its destination, or else a buffer of its own.
 */
static cv_status place(cv_placer *pass, cv_value *value, cv_arrangement arrangement, freedom writer,
                       int nesting) {
    if (cv_needed_by_users(pass, value) != CV_ANY_LAYOUT)
        writer = ONLY_THAT;
    cv_layout offered = {0};
    CV_TRY(find_destination(pass, value, arrangement, nesting, &offered));
    if (!offered.buffer && writer != ONLY_THAT && arrangement == CV_ROWS)
        CV_TRY(cv_find_joined_rows(pass, value, &offered));
    if (!offered.buffer ||
        !(can_write(writer, value, &offered) || suits(pass, value, &offered, arrangement)))
        return cv_add_arena_buffer(pass, value, arrangement, &value->layout);
    value->layout = offered;
    return CONVOLT_OK;
}

/* As the channels-last image that it would be with axes 1 to `axis` joined again. */
static cv_status place_grouped(cv_placer *pass, cv_value *value, int axis) {
    const cv_shape *shape = &value->shape;
    cv_value image = *value;
    image.shape = *CV_SHAPE(shape->dims[0], cv_shape_span(shape, 1, axis + 1),
                            cv_shape_span(shape, axis + 1, shape->rank));
    CV_TRY(cv_add_arena_buffer(pass, &image, CV_CHANNELS_LAST, &value->layout));
    cv_layout_reshape(&value->layout, &image.shape, shape, &value->layout);
    return CONVOLT_OK;
}

static bool is_free_to_place(const cv_placer *pass, const cv_value *value) {
    return cv_needed_by_users(pass, value) == CV_ANY_LAYOUT && !value->is_output &&
           !pass->facts[value->index].concat && !cv_is_empty(value);
}

/* Each aligned piece of a vector is a store of its own. */
bool cv_has_many_loose_stores(const cv_placer *pass, const cv_value *value, int64_t offset,
                              int64_t alignment) {
    int64_t piece = INT64_C(1) << __builtin_ctzll((uint64_t)(offset | alignment));
    return 2 * piece < alignment &&
           cv_shape_count(&value->shape) / piece > pass->target->most_loose_stores;
}

static bool is_costly_to_write(const cv_placer *pass, const cv_value *value) {
    const cv_layout *layout = &value->layout;
    return pass->facts[value->index].concat && layout->strides[1] == 1 &&
           cv_has_many_loose_stores(pass, value, layout->offset,
                                    cv_alignment_for(pass, layout->buffer->storage));
}

cv_status cv_place_result(cv_placer *pass, const cv_node *node, cv_value *value,
                          const cv_layout_rule *rule) {
    freedom writer = rule->writes_any_layout ? ANY_LAYOUT
                     : rule->writes_any_rows ? ANY_ROWS
                                             : ONLY_THAT;
    if (rule->output != CV_ANY_LAYOUT) {
        CV_TRY(place(pass, value, rule->output, writer, 0));
        return rule->minds_alignment && is_costly_to_write(pass, value)
                   ? cv_add_arena_buffer(pass, value, rule->output, &value->layout)
                   : CONVOLT_OK;
    }
    int axis = cv_channel_axis_of_largest_input(node);
    if (axis > 1 && pass->target->scatters_cheaply && is_free_to_place(pass, value))
        return place_grouped(pass, value, axis);
    return place(pass, value, cv_natural_arrangement(pass, value, cv_like_largest_input(node)),
                 writer, 0);
}

cv_status cv_place_copy(cv_placer *pass, cv_value *value, cv_arrangement usual) {
    return place(pass, value, cv_natural_arrangement(pass, value, usual), ANY_LAYOUT, 0);
}

bool cv_can_read(const cv_placer *pass, const cv_value *value, cv_arrangement arrangement,
                 bool any_storage) {
    const cv_layout *layout = &value->layout;
    return any_storage ? cv_layout_matches(layout, &value->shape, arrangement,
                                           cv_alignment_for(pass, layout->buffer->storage))
                       : suits(pass, value, layout, arrangement);
}
