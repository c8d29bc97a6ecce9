/* A part of a channels-last concat that starts or ends within a vector is written as pieces of
 * memory sectors, each of which must first be read. For large images it is quicker to give the
 * parts buffers of their own, and join them in one more pass. That one pass also beats a copy for
 * each part, where no kernel makes any. */
#include "ops/join.h"
#include "passes/placement.h"

enum { MOST_PARTS = CV_RULED_INPUTS };

const cv_op cv_join_op = {.name = "join", .attrs_size = sizeof(cv_concat_attrs)};

static bool is_costly_to_place(const cv_placer *pass, const cv_node *concat) {
    const cv_value *whole = concat->outputs[0];
    if (cv_concat_axis(concat) != 1 || cv_needed_by_users(pass, whole) != CV_CHANNELS_LAST)
        return false;
    int64_t alignment = cv_alignment_for(pass, whole->storage), start = 0, loose_channels = 0;
    for (int i = 0; i < concat->input_count; i++) {
        const cv_value *part = concat->inputs[i];
        if (cv_has_many_loose_stores(pass, part, start, alignment))
            loose_channels += part->shape.dims[1];
        start += part->shape.dims[1];
    }
    /* A DenseNet would copy all of its channels for each few that it adds. */
    return 3 * loose_channels >= start;
}

static bool is_better_joined(const cv_placer *pass, const cv_node *concat) {
    bool are_all_copied = concat->input_count > 1;
    for (int i = 0; i < concat->input_count; i++) {
        if (cv_is_empty(concat->inputs[i]))
            return false;
        are_all_copied &= !concat->inputs[i]->producer && cv_type_is_float(concat->inputs[i]->type);
    }
    return concat->input_count <= MOST_PARTS &&
           (are_all_copied || is_costly_to_place(pass, concat));
}

void cv_join_costly_concats(const cv_placer *pass) {
    for (cv_node *node = pass->graph->first; node; node = node->next)
        if (node->op == &cv_concat_op && pass->target->joins_concats &&
            is_better_joined(pass, node))
            node->op = &cv_join_op;
}
