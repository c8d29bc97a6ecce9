/* Joins the linear layers that make attention's queries, keys and values from one input, and
 * splits their columns. */
#include <string.h>

#include "ops/elementwise.h"
#include "ops/rearrange.h"
#include "ops/reshape.h"
#include "ops/slice.h"
#include "passes/rewrites.h"

enum { MOST_PROJECTIONS = 3 };

static int64_t columns_of(const cv_linear_layer *p) {
    return p->weights->shape.dims[1];
}

/* Shapes are not known yet. Heads that are an axis of their own, beside the batch's, are just
 * strides over a slice; joined with the batch they would take a copy. */
static bool is_parted_into_heads(const cv_value *value) {
    const cv_node *reshape = cv_value_only_user(value);
    if (!reshape || reshape->op != &cv_reshape_to_op || reshape->output_count != 1)
        return false;
    const cv_node *transpose = cv_value_only_user(reshape->outputs[0]);
    return transpose && transpose->op == &cv_transpose_op &&
           ((const cv_transpose_attrs *)transpose->attrs)->permutation.count == 4;
}

static bool describe(cv_node *node, const cv_value *input, cv_linear_layer *p) {
    return cv_find_linear_layer(node, p) && node->inputs[0] == input &&
           columns_of(p) % CV_SLICE_ALIGNMENT == 0 && is_parted_into_heads(p->result);
}

static void copy_columns(const cv_value *from, cv_value *to, int64_t first) {
    size_t size = cv_type_size(to->type);
    size_t bytes = (size_t)from->shape.dims[from->shape.rank - 1] * size;
    size_t pitch = (size_t)to->shape.dims[to->shape.rank - 1] * size;
    char *start = (char *)to->constant->data + (size_t)first * size;
    for (size_t row = 0; row < cv_tensor_bytes(from->constant) / bytes; row++)
        memcpy(start + row * pitch, (const char *)from->constant->data + row * bytes, bytes);
}

static cv_status merge(cv_graph *graph, const cv_linear_layer *members, int count) {
    cv_node *first = members[0].product;
    cv_builder builder = {.graph = graph, .before = first, .name = first->name};
    int64_t sizes[MOST_PROJECTIONS], columns = 0;
    for (int i = 0; i < count; i++)
        columns += sizes[i] = columns_of(&members[i]);
    const cv_value *like = members[0].weights;
    cv_value *weights =
        cv_build_blank(&builder, like->type, &(cv_shape){2, {like->shape.dims[0], columns}});
    cv_type type = cv_linear_type(&members[0]);
    cv_value *scales = members[0].scales ? cv_build_blank(&builder, type, CV_SHAPE(columns)) : NULL;
    cv_value *bias = cv_build_blank(&builder, type, CV_SHAPE(columns));
    CV_TRY(builder.status);
    memset(bias->constant->data, 0, cv_tensor_bytes(bias->constant));
    for (int64_t i = 0, start = 0; i < count; start += sizes[i++]) {
        copy_columns(members[i].weights, weights, start);
        if (scales)
            copy_columns(members[i].scales, scales, start);
        if (members[i].bias)
            copy_columns(members[i].bias, bias, start);
    }
    cv_value *whole = CV_BUILD(&builder, first->op, first->attrs, first->inputs[0], weights);
    if (scales)
        whole = cv_build_binary(&builder, CV_FN_MUL, whole, scales);
    cv_value *inputs[] = {cv_build_binary(&builder, CV_FN_ADD, whole, bias),
                          cv_build_integers(&builder, sizes, count)};
    cv_value *slices[MOST_PROJECTIONS];
    cv_build_node(&builder, &cv_split_op, &(cv_split_attrs){.axis = -1}, inputs, 2, slices, count);
    CV_TRY(builder.status);
    for (int i = 0; i < count; i++) {
        slices[i]->name = members[i].result->name;
        members[i].result->replacement = slices[i];
    }
    return CONVOLT_OK;
}

static bool are_alike(const cv_linear_layer *a, const cv_linear_layer *b) {
    return a->weights->type == b->weights->type && cv_linear_type(a) == cv_linear_type(b) &&
           a->weights->shape.dims[0] == b->weights->shape.dims[0];
}

cv_status cv_merge_projections(cv_graph *graph) {
    for (const cv_value *value = graph->newest_value; value; value = value->older) {
        cv_linear_layer members[MOST_PROJECTIONS];
        int count = 0;
        for (int i = 0; i < value->user_count && count < MOST_PROJECTIONS; i++)
            count += describe(value->users[i], value, &members[count]) &&
                     are_alike(&members[0], &members[count]);
        if (count > 1)
            CV_TRY(merge(graph, members, count));
    }
    return cv_graph_tidy(graph);
}
