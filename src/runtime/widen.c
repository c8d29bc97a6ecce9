#include "runtime/widen.h"

#include <string.h>

#include "graph/builder.h"
#include "ops/concat.h"
#include "ops/interpolate.h"
#include "ops/rearrange.h"
#include "ops/reshape.h"

static cv_status lower_scale_first(cv_builder *builder, const cv_node *node, cv_value **results) {
    const cv_tensor *given = node->inputs[0]->constant;
    int64_t sizes[CV_MAX_RANK];
    memcpy(sizes, given->data, cv_tensor_bytes(given));
    sizes[0] = sizes[0] / *(const int64_t *)node->attrs * node->inputs[1]->shape.dims[0];
    results[0] = cv_build_integers(builder, sizes, (int)given->shape.dims[0]);
    return builder->status;
}

/* Inputs: a list of sizes, and a value whose rows the first size follows. The attribute is the
 * number of rows that the list is for. */
static const cv_op scale_first_op = {
    .name = "scale_first",
    .attrs_size = sizeof(int64_t),
    .required_inputs = 2,
    .deciding_inputs = CV_INPUT_BIT(0),
    .shape_only_inputs = CV_INPUT_BIT(1),
    .lower = lower_scale_first,
};

static cv_value *for_all_rows(cv_builder *builder, cv_value *sizes, int64_t rows) {
    const cv_tensor *list = sizes->constant;
    if (!list || list->type != CV_INT64 || list->shape.rank != 1 || list->shape.dims[0] < 1 ||
        list->shape.dims[0] > CV_MAX_RANK)
        return sizes;
    int64_t first = cv_tensor_integer(list, 0);
    if (first < 1 || first > CV_MAX_ELEMENTS || first % rows != 0)
        return sizes;
    return CV_BUILD(builder, &scale_first_op, &rows, sizes, builder->graph->inputs[0]);
}

/* As a class token must be. */
static cv_value *repeat_for_each_row(cv_builder *builder, cv_value *part) {
    static const int64_t ones[CV_MAX_RANK] = {1, 1, 1, 1, 1, 1, 1, 1};
    if (!part->constant || part->shape.rank < 2 || part->shape.dims[0] != 1)
        return part;
    cv_value *sizes = for_all_rows(builder, cv_build_integers(builder, ones, part->shape.rank), 1);
    return CV_BUILD(builder, &cv_expand_op, NULL, part, sizes);
}

static cv_status widen_graph(cv_graph *graph, int64_t rows) {
    for (cv_node *node = graph->first; node; node = node->next) {
        cv_builder builder = {.graph = graph, .before = node, .name = node->name};
        const cv_op *op = node->op;
        bool takes_shape =
            op == &cv_reshape_to_op || op == &cv_expand_op || op == &cv_interpolate_op;
        for (int i = 0; i < node->input_count; i++) {
            if (node->inputs[i] && op == &cv_concat_op && rows == 1)
                node->inputs[i] = repeat_for_each_row(&builder, node->inputs[i]);
            else if (node->inputs[i] && takes_shape && cv_has_input_bit(op->sizing_inputs, i))
                node->inputs[i] = for_all_rows(&builder, node->inputs[i], rows);
        }
        CV_TRY(builder.status);
    }
    return cv_graph_tidy(graph);
}

cv_status cv_widen(const cv_program *usual, int64_t rows, bool fixed_shapes, cv_program **result) {
    cv_graph *graph = NULL;
    cv_status status = cv_graph_copy(usual->graph, NULL, &graph);
    if (status == CONVOLT_OK && rows > 0)
        status = widen_graph(graph, rows);
    if (status == CONVOLT_OK)
        return cv_program_create(usual->device, graph, fixed_shapes, result);
    cv_graph_free(graph);
    return status;
}
