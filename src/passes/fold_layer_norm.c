/* Moves a LayerNorm's scale and shift into the linear layer after it, and makes each column of the
 * weights add up to zero. The mean of a row then cancels in the product, so a kernel may multiply
 * the rows as they are, and divide its results by their deviations. */
#include "ops/axes.h"
#include "ops/elementwise.h"
#include "ops/norms.h"
#include "passes/centre_weights.h"
#include "passes/rewrites.h"
#include "passes/row_moves.h"

/* Where the norm has other users, the layer gets one of its own. */
static cv_status replace(cv_graph *graph, const cv_spelled_norm *norm, const cv_linear_layer *layer,
                         bool is_shared, const double *bias) {
    const cv_node *old = norm->result->producer;
    cv_builder builder = {.graph = graph,
                          .before = is_shared ? layer->product : norm->result->producer,
                          .name = old->name};
    cv_layer_norm_attrs attrs = {-1, norm->epsilon, .mean_cancels = true};
    cv_value *standard = CV_BUILD(&builder, &cv_layer_norm_op, &attrs, norm->input);
    *(is_shared ? &layer->product->inputs[0] : &norm->result->replacement) = standard;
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
    return CONVOLT_OK;
}

static void read_vector(const cv_value *vector, double otherwise, int64_t count, double *values) {
    for (int64_t i = 0; i < count; i++)
        values[i] = vector ? cv_tensor_real(vector->constant, i) : otherwise;
}

static cv_status fold(cv_graph *graph, const cv_spelled_norm *norm, const cv_linear_layer *layer,
                      bool is_shared) {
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
        status = replace(graph, norm, layer, is_shared, bias);
    cv_free(scale);
    return status;
}

static bool suits(const cv_value *vector, const cv_value *weights) {
    return !vector ||
           (cv_is_channel_vector(vector, weights->shape.dims[0]) && vector->type == weights->type);
}

/* Whether the norm follows a sum, and its other users need no kernel of it either: they are more
 * layers, or sums. See read_through_norms.c. */
static bool may_be_repeated(const cv_spelled_norm *norm, const cv_node *product) {
    for (int u = 0; u < norm->result->user_count; u++) {
        const cv_node *user = norm->result->users[u];
        if (!cv_reads_only_shape(user) && user->op != product->op &&
            cv_function_of(user->outputs[0]) != CV_FN_ADD)
            return false;
    }
    return !norm->result->is_output && cv_function_of(norm->input) == CV_FN_ADD;
}

cv_status cv_fold_layer_norms(cv_graph *graph) {
    for (cv_node *node = graph->first; node; node = node->next) {
        cv_linear_layer layer;
        cv_spelled_norm norm;
        bool is_reshaped = false;
        if (!cv_find_linear_layer(node, &layer))
            continue;
        cv_value *rows = cv_source_of_rows(node, layer.weights->shape.dims[0], &is_reshaped);
        /* The scale's length is that of the norm's rows. */
        if (cv_find_spelled_norm(rows ? rows : node->inputs[0], &norm) &&
            (rows ? norm.scale || !is_reshaped : may_be_repeated(&norm, node)) &&
            suits(norm.scale, layer.weights) && suits(norm.shift, layer.weights))
            CV_TRY(fold(graph, &norm, &layer, !rows));
    }
    return cv_graph_tidy(graph);
}
