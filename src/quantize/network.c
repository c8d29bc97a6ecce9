/* Reads the model, and finds its layers. */
#include "quantize/network.h"

#include <string.h>

#include "ops/axes.h"
#include "ops/conv.h"
#include "ops/gemm.h"
#include "ops/norms.h"
#include "ops/quantize.h"
#include "ops/rearrange.h"
#include "ops/reduction.h"
#include "ops/topk.h"
#include "passes/passes.h"
#include "passes/rewrites.h"

/* With fewer, a transposed convolution is quicker in float. */
enum { LEAST_TRANSPOSED_ROWS = 8 };
/* A smaller layer is no quicker in float8. */
enum { LEAST_FLOAT8_DEPTH = 64, LEAST_FLOAT8_ROWS = 32 };

static cv_status refuse_quantized(const cv_graph *graph) {
    for (const cv_node *node = graph->first; node; node = node->next)
        if (node->op == &cv_quantize_op || node->op == &cv_dynamic_quantize_op)
            return cv_fail(CONVOLT_INVALID_ARGUMENT, "the model is already quantised");
    return CONVOLT_OK;
}

cv_status cv_network_read(cv_network *network, const cv_model_source *source) {
    static const cv_target plain = {.narrow_storage = CV_FLOAT32, .product_operand = CV_FLOAT32};
    CV_TRY(cv_import(source, &network->model));
    if (strcmp(network->model.info.format, "onnx") != 0)
        return cv_fail(CONVOLT_UNSUPPORTED,
                       "only ONNX models can be quantised; use the one that this was made from");
    cv_graph *graph = network->model.graph;
    CV_TRY(cv_simplify(graph, NULL, &plain));
    CV_TRY(refuse_quantized(graph));
    network->signal_count = graph->value_count;
    CV_TRY_ALLOC(network->signals = cv_region_alloc(&network->region, (size_t)graph->value_count,
                                                    sizeof(cv_signal)));
    for (cv_value *value = graph->newest_value; value; value = value->older)
        cv_signal_of(network, value)->value = value;
    return cv_onnx_editor_create(source, &network->editor);
}

void cv_network_free(cv_network *network) {
    cv_onnx_editor_free(network->editor);
    cv_imported_free(&network->model);
    cv_region_free(&network->region);
}

static bool is_product_by_constant(const cv_node *node) {
    return (node->op == &cv_conv_op || node->op == &cv_gemm_op ||
            node->op == &cv_numpy_matmul_op) &&
           node->inputs[1]->constant;
}

/* A small error may change which elements such a node picks, and so all that follows it. */
static bool selects(const cv_node *node) {
    const cv_reduction_attrs *reduction = node->op == &cv_reduction_op ? node->attrs : NULL;
    return node->op == &cv_topk_by_op || node->op->evaluate_dynamic || node->op->runs_graphs ||
           (reduction &&
            (reduction->kind == CV_REDUCE_ARGMAX || reduction->kind == CV_REDUCE_ARGMIN));
}

static bool reads_elements(const cv_node *node, int input) {
    return node->inputs[input] && !cv_has_input_bit(node->op->shape_only_inputs, input);
}

static bool is_bias(const cv_value *value, int64_t rows, int most_axes) {
    const cv_shape *shape = &value->shape;
    return value->constant && value->type == CV_FLOAT32 && shape->rank >= 1 &&
           shape->rank <= most_axes && cv_shape_count(shape) == rows &&
           shape->dims[shape->rank - 1] == rows;
}

/* A MatMul's bias is the Add that follows it. */
static const cv_value *take_added_bias(const cv_network *network, cv_layer *layer) {
    const cv_value *product = layer->result->value;
    const cv_node *add = cv_value_only_user(product);
    if (!add || cv_function_of(add->outputs[0]) != CV_FN_ADD)
        return NULL;
    const cv_value *bias = add->inputs[add->inputs[0] == product];
    if (!is_bias(bias, layer->rows, product->shape.rank))
        return NULL;
    layer->result = cv_signal_of(network, add->outputs[0]);
    return bias;
}

static bool has_swapped_weights(const cv_node *node) {
    if (node->op == &cv_conv_op)
        return ((const cv_conv_attrs *)node->attrs)->transposed;
    return node->op == &cv_numpy_matmul_op || !((const cv_gemm_attrs *)node->attrs)->transpose_b;
}

/* A softmax's bins, weighed by their numbers, are how detectors decode a box's sides. That takes
 * no time to speak of, and rounding would move the boxes. */
static bool decodes_bins(const cv_layer *layer) {
    const cv_node *maker = layer->input->value->producer;
    if (maker && maker->op == &cv_transpose_op)
        maker = maker->inputs[0]->producer;
    return layer->rows == 1 && maker && maker->op == &cv_softmax_op;
}

/* Sets the sizes, and returns whether the node suits. */
static bool measure_layer(cv_layer *layer) {
    const cv_node *node = layer->node;
    const cv_shape *weights = &node->inputs[1]->shape;
    if (!layer->input->known || !layer->result->known || weights->rank < 2)
        return false;
    layer->is_swapped = has_swapped_weights(node);
    layer->rows = weights->dims[layer->is_swapped];
    layer->depth = weights->dims[!layer->is_swapped];
    layer->taps = cv_shape_span(weights, 2, weights->rank);
    layer->groups = 1;
    layer->tap_share = 1;
    if (node->op == &cv_conv_op) {
        const cv_conv_attrs *conv = node->attrs;
        layer->groups = conv->groups;
        for (int axis = 2; conv->transposed && axis < weights->rank; axis++)
            layer->tap_share /= (double)conv->window.stride[axis - 2];
        return !conv->transposed || (conv->groups == 1 && layer->rows >= LEAST_TRANSPOSED_ROWS);
    }
    const cv_gemm_attrs *gemm = node->op == &cv_gemm_op ? node->attrs : NULL;
    return weights->rank == 2 &&
           (!gemm || (gemm->alpha == 1 && gemm->beta == 1 && !gemm->transpose_a));
}

/* A signal has one axis of channels, which the first layer to meet it decides. */
static bool take_axis(const cv_layer *layer, cv_signal *signal) {
    int axis = layer->node->op == &cv_conv_op ? 1 : signal->value->shape.rank - 1;
    if (signal->channels && signal->axis != axis)
        return false;
    signal->axis = axis;
    signal->channels = signal->value->shape.dims[axis];
    return true;
}

/* What 8 bits save, where a multiply-add of a 1x1 layer saves 1. Being no measurements, these give
 * the same file on every machine of a kind. */
typedef struct {
    double depthwise, winograd; /* for a multiply-add of such a layer */
    double weight, element;
} savings;

static const savings on_cpu = {.depthwise = 2, .winograd = 0.2, .weight = 12, .element = 6};
/* Tensor cores do about 100 multiply-adds in the time that a byte takes, and 8 bits save half of
 * the one and all of the other. A batch shares the weights. */
static const savings on_gpu = {.depthwise = 0, .winograd = 1, .weight = 12, .element = 200};

static double estimate_saving(const cv_layer *layer, const savings *saved) {
    const cv_conv_attrs *conv = layer->node->op == &cv_conv_op ? layer->node->attrs : NULL;
    int64_t elements =
        cv_shape_count(&layer->result->value->shape) + cv_shape_count(&layer->input->value->shape);
    double for_product = 1;
    if (layer->depth == 1)
        for_product = saved->depthwise;
    else if (conv && layer->taps == 9 && conv->window.stride[0] == 1)
        for_product = saved->winograd;
    return for_product * cv_multiply_adds(layer) +
           saved->weight * (double)(layer->rows * layer->depth * layer->taps) +
           saved->element * (double)elements;
}

/* Only tensor cores gain from float8. */
static bool suits_float8(const cv_layer *layer) {
    bool is_transposed = layer->node->op == &cv_conv_op && layer->is_swapped;
    return layer->groups == 1 && !is_transposed && layer->depth >= LEAST_FLOAT8_DEPTH &&
           layer->rows >= LEAST_FLOAT8_ROWS;
}

void cv_swap_axes(void *target, const void *source, int64_t first, int64_t second, size_t size) {
    char *next = target;
    for (int64_t j = 0; j < second; j++)
        for (int64_t i = 0; i < first; i++, next += size)
            memcpy(next, (const char *)source + (size_t)(i * second + j) * size, size);
}

/* The graph is never run, so the layer takes over any weights that are its alone. */
static cv_status take_weights(cv_network *network, cv_layer *layer) {
    const cv_value *value = layer->node->inputs[1];
    const cv_tensor *weights = value->constant;
    size_t bytes = cv_tensor_bytes(weights);
    bool is_own = cv_value_only_user(value) && weights->references == 1 && !weights->data_owner;
    CV_TRY_ALLOC(layer->weights = is_own ? weights->data
                                         : cv_region_copy(&network->region, weights->data, bytes));
    if (!layer->is_swapped)
        return CONVOLT_OK;
    void *swapped = cv_alloc(1, bytes);
    CV_TRY_ALLOC(swapped);
    cv_swap_axes(swapped, layer->weights, layer->depth, layer->rows,
                 (size_t)layer->taps * sizeof(float));
    memcpy(layer->weights, swapped, bytes);
    cv_free(swapped);
    return CONVOLT_OK;
}

static cv_status copy_bias(cv_network *network, cv_layer *layer, const cv_value *bias) {
    CV_TRY_ALLOC(layer->bias =
                     cv_region_alloc(&network->region, (size_t)layer->rows, sizeof(float)));
    if (bias)
        memcpy(layer->bias, bias->constant->data, (size_t)layer->rows * sizeof(float));
    layer->has_bias = bias || layer->node->op != &cv_numpy_matmul_op;
    return CONVOLT_OK;
}

static cv_status add_product(cv_network *network, const cv_node *node, bool follows_selection) {
    cv_layer layer = {node, cv_signal_of(network, node->inputs[0]),
                      .result = cv_signal_of(network, node->outputs[0])};
    bool suits = !follows_selection && measure_layer(&layer) && !decodes_bins(&layer) &&
                 (network->type != CV_FLOAT8 || suits_float8(&layer));
    const cv_value *bias = suits && node->op == &cv_numpy_matmul_op
                               ? take_added_bias(network, &layer)
                               : cv_node_input(node, 2);
    if (!suits || !layer.result->known || (bias && !is_bias(bias, layer.rows, CV_MAX_RANK)) ||
        !take_axis(&layer, layer.input) || !take_axis(&layer, layer.result)) {
        network->unsuited[network->unsuited_count++] = node;
        return CONVOLT_OK;
    }
    layer.saving = estimate_saving(&layer, network->is_for_gpu ? &on_gpu : &on_cpu);
    CV_TRY(take_weights(network, &layer));
    CV_TRY(copy_bias(network, &layer, bias));
    layer.result->layer = &network->layers[network->layer_count];
    network->layers[network->layer_count++] = layer;
    return CONVOLT_OK;
}

static cv_status add_products(cv_network *network, bool *selected) {
    for (const cv_node *node = network->model.graph->first; node; node = node->next) {
        bool follows_selection = selects(node);
        for (int i = 0; i < node->input_count; i++)
            follows_selection |= reads_elements(node, i) && selected[node->inputs[i]->index];
        for (int i = 0; i < node->output_count; i++)
            selected[node->outputs[i]->index] = follows_selection;
        if (is_product_by_constant(node))
            CV_TRY(add_product(network, node, follows_selection));
    }
    return CONVOLT_OK;
}

static void find_heads(cv_network *network, bool *leads_to_layer) {
    for (int i = 0; i < network->layer_count; i++)
        leads_to_layer[network->layers[i].input->value->index] = true;
    for (const cv_node *node = network->model.graph->last; node; node = node->previous) {
        bool leads = false;
        for (int i = 0; i < node->output_count; i++)
            leads |= leads_to_layer[node->outputs[i]->index];
        for (int i = 0; leads && i < node->input_count; i++)
            if (reads_elements(node, i))
                leads_to_layer[node->inputs[i]->index] = true;
    }
    for (int i = 0; i < network->layer_count; i++) {
        cv_signal *result = network->layers[i].result;
        result->is_head = !leads_to_layer[result->value->index];
    }
}

cv_status cv_find_layers(cv_network *network) {
    cv_region *region = &network->region;
    size_t nodes = (size_t)network->model.graph->node_count;
    bool *selected = cv_region_alloc(region, (size_t)network->signal_count, sizeof(bool));
    bool *leads_to_layer = cv_region_alloc(region, (size_t)network->signal_count, sizeof(bool));
    network->layers = cv_region_alloc(region, nodes, sizeof(cv_layer));
    network->unsuited = (const cv_node **)cv_region_alloc(region, nodes, sizeof(cv_node *));
    CV_TRY_ALLOC(selected && leads_to_layer && network->layers && network->unsuited);
    CV_TRY(add_products(network, selected));
    if (network->layer_count == 0)
        return cv_fail(CONVOLT_UNSUPPORTED,
                       "the model has nothing to quantise: no Conv, Gemm or MatMul with constant "
                       "float32 weights%s",
                       network->type == CV_FLOAT8
                           ? ", one group, and at least 64 input and 32 output channels"
                           : "");
    find_heads(network, leads_to_layer);
    for (cv_signal *signal = network->signals; signal < network->signals + network->signal_count;
         signal++) {
        if (signal->known && !signal->channels) {
            signal->axis = 1;
            signal->channels = signal->value->shape.dims[1];
        }
    }
    return CONVOLT_OK;
}
