/* A channel shuffle splits the axis that a concat has just joined. Concatenating along the outer of
 * the two new axes instead lets the layout pass send each input straight to its shuffled place. */
#include "ops/concat.h"
#include "ops/view.h"
#include "passes/rewrites.h"

enum { MOST_INPUTS = 8 };

/* Whether `reshape` splits the concat's axis in two, with one index of the outer for each input. */
static bool splits_by_input(const cv_node *concat, const cv_node *reshape) {
    int axis = ((const cv_concat_attrs *)concat->attrs)->axis;
    const cv_shape *piece = &concat->inputs[0]->shape, *split = &reshape->outputs[0]->shape;
    if (split->rank != piece->rank + 1 || split->dims[axis] != concat->input_count)
        return false;
    for (int i = 0; i < piece->rank; i++)
        if (split->dims[i + (i >= axis)] != piece->dims[i])
            return false;
    for (int i = 0; i < concat->input_count; i++)
        if (!cv_shape_equal(&concat->inputs[i]->shape, piece))
            return false;
    return true;
}

cv_status cv_interleave_concats(cv_graph *graph) {
    for (cv_node *node = graph->first; node; node = node->next) {
        if (node->op != &cv_concat_op || node->input_count > MOST_INPUTS)
            continue;
        cv_node *reshape = cv_value_only_user(node->outputs[0]);
        if (!reshape || reshape->op != &cv_reshape_op || !splits_by_input(node, reshape))
            continue;
        cv_builder builder = {graph, .specialising = true, .before = node, .name = node->name};
        cv_shape piece = reshape->outputs[0]->shape;
        piece.dims[((const cv_concat_attrs *)node->attrs)->axis] = 1;
        cv_value *pieces[MOST_INPUTS];
        for (int i = 0; i < node->input_count; i++)
            pieces[i] = cv_build_reshape(&builder, node->inputs[i], &piece);
        reshape->outputs[0]->replacement =
            cv_build_list(&builder, &cv_concat_op, node->attrs, pieces, node->input_count);
        CV_TRY(builder.status);
    }
    return cv_graph_tidy(graph);
}
