/* Spells the layers and the rounded signals in ONNX, as changes to the source file. */
#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "ops/axes.h"
#include "ops/conv.h"
#include "ops/gemm.h"
#include "quantize/network.h"

/* The first opsets that have these. */
enum { CHANNEL_SCALES_OPSET = 13, FLOAT8_OPSET = 19 };

typedef struct {
    const cv_network *network;
    cv_encoder *out;
    cv_region region;
    void *swapped; /* room for any one layer's weights */
} speller;

/* Zeroed. NULL after a failure. */
static void *allocate(speller *spell, int64_t count, size_t size) {
    void *memory = cv_region_alloc(&spell->region, (size_t)count, size);
    if (!memory)
        spell->out->status = CONVOLT_OUT_OF_MEMORY;
    return memory;
}

static const char *name_for(speller *spell, const char *base, const char *suffix) {
    const char *name = cv_onnx_new_name(spell->network->editor, base, suffix, &spell->region);
    if (!name)
        spell->out->status = CONVOLT_OUT_OF_MEMORY;
    return name ? name : "";
}

static const char *add_constant(speller *spell, const char *base, const char *suffix, cv_type type,
                                const cv_shape *shape, void *data) {
    const char *name = name_for(spell, base, suffix);
    cv_encode_tensor(spell->out, GRAPH_INITIALIZER, name, &(cv_tensor){type, *shape, .data = data});
    return name;
}

static void add_node(speller *spell, const char *operation, const char *const *inputs,
                     const char *output) {
    cv_encode_close(spell->out, cv_encode_node(spell->out, operation, inputs, output));
}

static const char *float_name(speller *spell, const cv_signal *signal) {
    const char *name = signal->value->name;
    return signal->is_multiplied ? name_for(spell, name, "balanced") : name;
}

static const char *rounded_name(speller *spell, const cv_signal *signal) {
    return name_for(spell, signal->value->name, "dequantized");
}

static void spell_factors(speller *spell, const cv_signal *signal) {
    const char *name = signal->value->name;
    cv_shape shape = {signal->value->shape.rank - signal->axis, {signal->channels}};
    for (int axis = 1; axis < shape.rank; axis++)
        shape.dims[axis] = 1;
    const char *factors = add_constant(spell, name, "factors", CV_FLOAT32, &shape, signal->factors);
    add_node(spell, "Mul", CV_NAMES(name, factors), float_name(spell, signal));
}

static void spell_rounding(speller *spell, const cv_signal *signal) {
    const char *name = signal->value->name, *bytes = name_for(spell, name, "quantized");
    const cv_shape scalar = {0};
    const char *scale =
        add_constant(spell, name, "scale", CV_FLOAT32, &scalar, &(float){signal->scale});
    const char *zero = add_constant(spell, name, "zero_point",
                                    spell->network->type == CV_FLOAT8 ? CV_FLOAT8 : CV_UINT8,
                                    &scalar, &(uint8_t){signal->zero});
    add_node(spell, "QuantizeLinear", CV_NAMES(float_name(spell, signal), scale, zero), bytes);
    add_node(spell, "DequantizeLinear", CV_NAMES(bytes, scale, zero), rounded_name(spell, signal));
}

/* Numbers with a scale for each of the layer's rows, which lie along `axis`. */
static const char *add_scaled(speller *spell, const char *name, const cv_tensor *numbers, int axis,
                              float *scales) {
    const cv_shape *rows = CV_SHAPE(numbers->shape.dims[axis]);
    const char *const *inputs = CV_NAMES(
        add_constant(spell, name, "quantized", numbers->type, &numbers->shape, numbers->data),
        add_constant(spell, name, "scale", CV_FLOAT32, rows, scales),
        add_constant(spell, name, "zero_point", numbers->type, rows,
                     allocate(spell, rows->dims[0], sizeof(int32_t))));
    size_t node = cv_encode_node(spell->out, "DequantizeLinear", inputs, name);
    cv_encode_int_attribute(spell->out, "axis", axis);
    cv_encode_close(spell->out, node);
    return name;
}

static const char *add_weights(speller *spell, const cv_layer *layer) {
    const char *name = layer->result->value->name;
    void *rows = layer->quantized ? layer->rounded : layer->weights;
    cv_tensor weights = {layer->quantized ? spell->network->type : CV_FLOAT32,
                         layer->node->inputs[1]->shape, .data = rows};
    if (layer->is_swapped) {
        weights.data = spell->swapped;
        cv_swap_axes(weights.data, rows, layer->rows, layer->depth,
                     (size_t)layer->taps * cv_type_size(weights.type));
    }
    if (!layer->quantized)
        return add_constant(spell, name, "weight", CV_FLOAT32, &weights.shape, weights.data);
    return add_scaled(spell, name_for(spell, name, "weight"), &weights, layer->is_swapped,
                      layer->scales);
}

static const char *add_bias(speller *spell, const cv_layer *layer) {
    const char *name = layer->result->value->name;
    const cv_shape *rows = CV_SHAPE(layer->rows);
    if (!layer->quantized || layer->node->op == &cv_numpy_matmul_op ||
        spell->network->type == CV_FLOAT8)
        return add_constant(spell, name, "bias", CV_FLOAT32, rows,
                            layer->quantized ? layer->rounded_bias : layer->bias);
    int32_t *steps = allocate(spell, layer->rows, sizeof *steps);
    float *scales = allocate(spell, layer->rows, sizeof *scales);
    for (int64_t row = 0; steps && scales && row < layer->rows; row++) {
        scales[row] = layer->input->scale * layer->scales[row];
        steps[row] = (int32_t)lrint((double)layer->rounded_bias[row] / scales[row]);
    }
    return add_scaled(spell, name_for(spell, name, "bias"),
                      &(cv_tensor){CV_INT32, *rows, .data = steps}, 0, scales);
}

static void spell_window(cv_encoder *out, const cv_layer *layer) {
    const cv_conv_attrs *conv = layer->node->attrs;
    const cv_window *window = &conv->window;
    const cv_shape *weights = &layer->node->inputs[1]->shape;
    int rank = weights->rank - 2;
    int64_t pads[2 * CV_MAX_SPATIAL];
    memcpy(pads, window->pad_begin, (size_t)rank * sizeof *pads);
    memcpy(pads + rank, window->pad_end, (size_t)rank * sizeof *pads);
    cv_encode_int_attribute(out, "group", layer->groups);
    cv_encode_ints_attribute(out, "kernel_shape", weights->dims + 2, rank);
    cv_encode_ints_attribute(out, "strides", window->stride, rank);
    cv_encode_ints_attribute(out, "dilations", window->dilation, rank);
    if (conv->transposed)
        cv_encode_ints_attribute(out, "output_padding", conv->output_padding, rank);
    if (conv->output_size[0])
        cv_encode_ints_attribute(out, "output_shape", conv->output_size, rank);
    if (window->auto_pad == CV_PAD_EXPLICIT)
        cv_encode_ints_attribute(out, "pads", pads, 2 * rank);
    else
        cv_encode_string_attribute(
            out, "auto_pad", window->auto_pad == CV_PAD_SAME_UPPER ? "SAME_UPPER" : "SAME_LOWER");
}

static void spell_layer(speller *spell, const cv_layer *layer) {
    const cv_op *op = layer->node->op;
    const char *result = layer->result->value->name;
    const char *x = (layer->quantized ? rounded_name : float_name)(spell, layer->input);
    const char *weights = add_weights(spell, layer);
    const char *bias = layer->has_bias ? add_bias(spell, layer) : NULL;
    if (op == &cv_numpy_matmul_op && bias) {
        const char *product = name_for(spell, result, "product");
        add_node(spell, "Add", CV_NAMES(product, bias), result);
        result = product;
        bias = NULL;
    }
    const char *operation = op == &cv_gemm_op ? "Gemm" : "MatMul";
    if (op == &cv_conv_op)
        operation = layer->is_swapped ? "ConvTranspose" : "Conv";
    size_t node = cv_encode_node(spell->out, operation, CV_NAMES(x, weights, bias), result);
    cv_encode_string(spell->out, NODE_NAME, layer->node->name);
    if (op == &cv_conv_op)
        spell_window(spell->out, layer);
    else if (op == &cv_gemm_op)
        cv_encode_int_attribute(spell->out, "transB", !layer->is_swapped);
    cv_encode_close(spell->out, node);
}

static void spell_network(speller *spell, cv_onnx_changes *changes) {
    const cv_network *network = spell->network;
    bool *rounded = allocate(spell, network->signal_count, sizeof(bool));
    cv_onnx_substitution *substitutions =
        allocate(spell, network->signal_count, sizeof *substitutions);
    int64_t most_weights = 1;
    for (int i = 0; i < network->layer_count; i++)
        most_weights =
            cv_max(most_weights, cv_shape_count(&network->layers[i].node->inputs[1]->shape));
    spell->swapped = allocate(spell, most_weights, sizeof(float));
    if (!rounded || !substitutions || !spell->swapped)
        return;
    changes->substitutions = substitutions;
    cv_find_rounded(network, rounded);
    for (int i = 0; i < network->signal_count; i++) {
        const cv_signal *signal = &network->signals[i];
        if (signal->is_multiplied)
            spell_factors(spell, signal);
        if (rounded[i])
            spell_rounding(spell, signal);
        if (signal->is_multiplied || (rounded[i] && network->type == CV_INT8))
            substitutions[changes->substitution_count++] = (cv_onnx_substitution){
                signal->value->name, (rounded[i] ? rounded_name : float_name)(spell, signal)};
    }
    for (int i = 0; i < network->layer_count; i++)
        spell_layer(spell, &network->layers[i]);
}

cv_status cv_write_quantized(const cv_network *network, cv_onnx_changes changes, cv_encoder *out) {
    speller spell = {network, .out = &changes.added};
    changes.least_opset = network->type == CV_FLOAT8 ? FLOAT8_OPSET : CHANNEL_SCALES_OPSET;
    spell_network(&spell, &changes);
    cv_status status = cv_onnx_write(network->editor, &changes, out);
    cv_encoder_free(&changes.added);
    cv_region_free(&spell.region);
    return status;
}
