/* Moves a LayerNorm's scale and shift into the linear layer after it, and makes each column of the
 * weights add up to zero. The mean of a row then cancels in the product, so a kernel may multiply
 * the rows as they are, and divide its results by their deviations. */
#include "ops/elementwise.h"
#include "ops/norms.h"
#include "ops/rearrange.h"
#include "passes/centre_weights.h"
#include "passes/rewrites.h"

static cv_status replace(cv_graph *graph, const cv_spelled_norm *norm, const cv_linear_layer *layer,
                         const double *bias) {
    cv_builder builder = {.graph = graph, .before = norm->result->producer};
    builder.name = builder.before->name;
    cv_layer_norm_attrs attrs = {-1, norm->epsilon, .mean_cancels = true};
    cv_value *standard = CV_BUILD(&builder, &cv_layer_norm_op, &attrs, norm->input);
    cv_node *product = builder.before = layer->product;
    builder.name = product->name;
    int64_t columns = layer->weights->shape.dims[1];
    cv_value *terms = cv_build_blank(&builder, layer->weights->type, CV_SHAPE(columns));
    cv_value *result =
        CV_BUILD(&builder, product->op, product->attrs, product->inputs[0], layer->weights);
    result = cv_build_binary(&builder, CV_FN_ADD, result, terms);
    CV_TRY(builder.status);
    cv_tensor_set_reals(terms->constant, columns, bias);
    result->name = layer->result->name;
    layer->result->replacement = result;
    norm->result->replacement = standard;
    return CONVOLT_OK;
}

static void read_vector(const cv_value *vector, double otherwise, int64_t count, double *values) {
    for (int64_t i = 0; i < count; i++)
        values[i] = vector ? cv_tensor_real(vector->constant, i) : otherwise;
}

static cv_status fold(cv_graph *graph, const cv_spelled_norm *norm, const cv_linear_layer *layer) {
    int64_t depth = layer->weights->shape.dims[0], columns = layer->weights->shape.dims[1];
    double *scale = cv_alloc((size_t)(2 * depth + columns), sizeof *scale);
    CV_TRY_ALLOC(scale);
    double *shift = scale + depth, *bias = shift + depth;
    read_vector(norm->scale, 1, depth, scale);
    read_vector(norm->shift, 0, depth, shift);
    read_vector(layer->bias, 0, columns, bias);
    cv_row_affine affine = {scale, shift};
    bool folds = cv_can_centre_weights(layer->weights->constant, affine, bias);
    cv_status status = folds ? cv_centre_weights(layer->weights, affine, bias) : CONVOLT_OK;
    if (folds && status == CONVOLT_OK)
        status = replace(graph, norm, layer, bias);
    cv_free(scale);
    return status;
}

static bool is_read_only_by(const cv_value *value, const cv_node *reader) {
    for (int u = 0; u < value->user_count; u++)
        if (value->users[u] != reader && value->users[u]->op->shape_only_inputs != CV_INPUT_BIT(0))
            return false;
    return !value->is_output;
}

static bool suits(const cv_value *vector, const cv_value *weights) {
    return !vector ||
           (cv_is_channel_vector(vector, weights->shape.dims[0]) && vector->type == weights->type);
}

/* The value that the product's rows are, perhaps in another order. */
static cv_value *rows_of(const cv_node *product, const cv_node **reader) {
    cv_value *input = product->inputs[0];
    const cv_node *transpose = input->producer;
    *reader = product;
    if (!transpose || transpose->op != &cv_transpose_op || !is_read_only_by(input, product))
        return input;
    const cv_integers *order = &((const cv_transpose_attrs *)transpose->attrs)->permutation;
    if (order->count == 0 || order->values[order->count - 1] != order->count - 1)
        return input;
    *reader = transpose;
    return transpose->inputs[0];
}

cv_status cv_fold_layer_norms(cv_graph *graph) {
    for (cv_node *node = graph->first; node; node = node->next) {
        cv_linear_layer layer;
        cv_spelled_norm norm;
        const cv_node *reader = NULL;
        cv_value *rows = cv_find_linear_layer(node, &layer) ? rows_of(node, &reader) : NULL;
        if (!rows || !is_read_only_by(rows, reader) || !cv_find_spelled_norm(rows, &norm))
            continue;
        if (suits(norm.scale, layer.weights) && suits(norm.shift, layer.weights))
            CV_TRY(fold(graph, &norm, &layer));
    }
    return cv_graph_tidy(graph);
}
