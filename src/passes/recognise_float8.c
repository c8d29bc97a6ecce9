#include "ops/conv.h"
#include "ops/elementwise.h"
#include "ops/gemm.h"
#include "ops/quantize.h"
#include "ops/rearrange.h"
#include "ops/view.h"
#include "passes/float8.h"
#include "passes/quantized.h"
#include "passes/rewrites.h"

static const cv_node *made_by(const cv_value *value, const cv_op *op) {
    return value->producer && value->producer->op == op ? value->producer : NULL;
}

static bool is_plain_type(cv_type type) {
    return type == CV_FLOAT32 || type == CV_FLOAT16;
}

/* Whether a Q or DQ does nothing but scale, by constants and in their type. */
static bool only_scales(const cv_node *node) {
    const cv_quantize_attrs *attrs = node->attrs;
    const cv_value *scale = node->inputs[1];
    int type = node->op == &cv_quantize_op ? attrs->division_type : attrs->output_type;
    return scale->constant && is_plain_type(scale->type) && attrs->block == 0 &&
           (type == CV_DEFAULT_TYPE || type == (int)scale->type) && cv_is_symmetric(node);
}

static const cv_node *quantizer_of(const cv_value *value) {
    const cv_node *node = made_by(value, &cv_quantize_op);
    return node && only_scales(node) && cv_quantized_type(node) == CV_FLOAT8 ? node : NULL;
}

static const cv_node *dequantizer_of(const cv_value *value) {
    const cv_node *node = made_by(value, &cv_dequantize_op);
    return node && only_scales(node) ? node : NULL;
}

static bool has_one_scale(const cv_node *node) {
    return cv_shape_count(&node->inputs[1]->shape) == 1;
}

static double scale_at(const cv_node *node, int64_t index) {
    return cv_tensor_real(node->inputs[1]->constant, has_one_scale(node) ? 0 : index);
}

static bool rounds_alike(const cv_node *a, const cv_node *b) {
    return quantizer_of(b->outputs[0]) && has_one_scale(a) && has_one_scale(b) &&
           scale_at(a, 0) == scale_at(b, 0) && a->inputs[1]->type == b->inputs[1]->type &&
           ((const cv_quantize_attrs *)a->attrs)->saturates ==
               ((const cv_quantize_attrs *)b->attrs)->saturates;
}

static cv_value *merge_twins(cv_builder *builder, cv_node *node) {
    (void)builder;
    return quantizer_of(node->outputs[0]) ? cv_find_twin(node, rounds_alike) : NULL;
}

typedef struct {
    const cv_node *x, *weights; /* the DQ of each */
    const cv_node *transpose;   /* of the weights after theirs, or NULL */
    const cv_shape *shape;      /* of the weights before that */
    int axis;                   /* of their columns */
} layer;

static bool swaps_two_axes(const cv_node *transpose) {
    const cv_integers *order = &((const cv_transpose_attrs *)transpose->attrs)->permutation;
    return order->count == 0 || (order->count == 2 && order->values[0] == 1);
}

/* Weights may also be floats that the graph quantises. */
static bool find_weights(const cv_value *factor, layer *found) {
    found->transpose = made_by(factor, &cv_transpose_op);
    found->weights = dequantizer_of(found->transpose ? found->transpose->inputs[0] : factor);
    if (!found->weights)
        return false;
    const cv_value *stored = found->weights->inputs[0];
    const cv_node *quantizer = quantizer_of(stored);
    const cv_value *given = quantizer ? quantizer->inputs[0] : stored;
    found->shape = &given->shape;
    return given->constant && (quantizer || given->type == CV_FLOAT8) &&
           (!found->transpose || (given->shape.rank == 2 && swaps_two_axes(found->transpose)));
}

/* The axis of the second factor that numbers the result's columns, or -1 if the node is unusual. */
static int column_axis(const cv_node *node, int rank) {
    if (node->op == &cv_conv_op) {
        const cv_conv_attrs *conv = node->attrs;
        return rank > 2 && conv->groups == 1 && !conv->transposed ? 0 : -1;
    }
    const cv_gemm_attrs *gemm = node->op == &cv_gemm_op ? node->attrs : NULL;
    if (rank != 2 || (gemm && (gemm->alpha != 1 || gemm->beta != 1)))
        return -1;
    return !(gemm && gemm->transpose_b);
}

static bool scales_columns(const layer *found) {
    int64_t axis = ((const cv_quantize_attrs *)found->weights->attrs)->axis;
    return has_one_scale(found->weights) ||
           ((axis == found->axis || axis == found->axis - found->shape->rank) &&
            cv_shape_equal(&found->weights->inputs[1]->shape,
                           CV_SHAPE(found->shape->dims[found->axis])));
}

static bool find_layer(const cv_node *node, layer *found) {
    if (node->op != &cv_conv_op && node->op != &cv_gemm_op && node->op != &cv_numpy_matmul_op)
        return false;
    found->x = dequantizer_of(node->inputs[0]);
    const cv_node *quantizer = found->x ? quantizer_of(found->x->inputs[0]) : NULL;
    if (!quantizer || quantizer->inputs[0]->constant || !has_one_scale(found->x) ||
        !find_weights(node->inputs[1], found))
        return false;
    int axis = column_axis(node, found->shape->rank);
    cv_type type = quantizer->inputs[1]->type;
    found->axis = found->transpose ? !axis : axis;
    return axis >= 0 && scales_columns(found) && found->x->inputs[1]->type == type &&
           found->weights->inputs[1]->type == type;
}

/* The shape in which one number for each column broadcasts to the result. */
static cv_shape shape_of_columns(const layer *found) {
    cv_shape shape = {found->shape->rank - 1, {found->shape->dims[found->axis]}};
    for (int axis = 1; axis < shape.rank; axis++)
        shape.dims[axis] = 1;
    return shape;
}

/* In float16 the product of two scales would underflow, so there they stay apart. */
static cv_value *build_scaled(cv_builder *builder, cv_value *sums, const layer *found) {
    cv_type type = found->x->inputs[1]->type;
    cv_shape shape = shape_of_columns(found);
    double scale = scale_at(found->x, 0);
    cv_value *scales = cv_build_blank(builder, type, &shape);
    for (int64_t i = 0; scales->constant && i < shape.dims[0]; i++)
        cv_tensor_set_real(scales->constant, i,
                           scale_at(found->weights, i) * (type == CV_FLOAT16 ? 1 : scale));
    cv_value *y = cv_build_binary(builder, CV_FN_MUL, sums, scales);
    return type == CV_FLOAT16
               ? cv_build_binary(builder, CV_FN_MUL, y, cv_build_scalar(builder, type, scale))
               : y;
}

static cv_value *scale_afterwards(cv_builder *builder, cv_node *node) {
    layer found;
    if (!find_layer(node, &found))
        return NULL;
    cv_value *weights = found.weights->inputs[0], *bias = cv_node_input(node, 2);
    if (found.transpose)
        weights = CV_BUILD(builder, &cv_transpose_op, found.transpose->attrs, weights);
    cv_value *y = build_scaled(
        builder, CV_BUILD(builder, node->op, node->attrs, found.x->inputs[0], weights), &found);
    if (bias && node->op == &cv_conv_op) {
        cv_shape shape = shape_of_columns(&found);
        bias = cv_build_reshape(builder, bias, &shape);
    }
    return bias ? cv_build_binary(builder, CV_FN_ADD, y, bias) : y;
}

cv_status cv_recognise_float8(cv_graph *graph, const cv_target *target) {
    static const cv_rule rules[] = {merge_twins, scale_afterwards};
    return cv_apply_rules(graph, target, false, rules, CV_COUNT(rules));
}
