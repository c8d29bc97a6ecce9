/* Operators that work along axes: reductions, normalisations and matrix products. */
#include "formats/mnn/importer.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/gemm.h"
#include "ops/lrn.h"
#include "ops/magnitudes.h"
#include "ops/norms.h"
#include "ops/rearrange.h"
#include "ops/reduction.h"
#include "ops/topk.h"
#include "ops/view.h"

cv_value *cv_mnn_reduction(cv_mnn_op *op) {
    enum { OPERATION, AXES, KEEPS_AXES = 3 };
    enum { ANY = 7 };
    static const cv_reduction_attrs operations[] = {
        {.kind = CV_REDUCE_SUM},     {.form = CV_SUM_OF_MAGNITUDES},  {.form = CV_SUM_OF_SQUARES},
        {.kind = CV_REDUCE_MEAN},    {.kind = CV_REDUCE_MAX},         {.kind = CV_REDUCE_MIN},
        {.kind = CV_REDUCE_PRODUCT}, [ANY] = {.kind = CV_REDUCE_MAX}, {.kind = CV_REDUCE_MIN},
    };
    int code = cv_flat_byte(op->params, OPERATION, 0);
    if (code >= CV_COUNT(operations))
        return cv_mnn_refuse(op, "operation %d is not supported", code);
    cv_reduction_attrs attrs = operations[code];
    attrs.keep_axes = cv_flat_byte(op->params, KEEPS_AXES, 0);
    cv_value *x = op->inputs[0], *axes = cv_mnn_integers(op, AXES);
    if (code >= ANY)
        x = cv_build_cast(op->builder, cv_build_cast(op->builder, x, CV_BOOL),
                          op->output_tags->type);
    return CV_BUILD(op->builder, &cv_reduction_op, &attrs, x, axes ? axes : op->inputs[1]);
}

cv_value *cv_mnn_arg_extreme(cv_mnn_op *op) {
    enum { AXIS = 2 };
    if (op->input_tags[0].layout == CV_MNN_PACKED)
        return cv_mnn_refuse(op, "Caffe's form of it is not supported");
    op->output_tags->type = CV_INT32;
    cv_reduction_attrs attrs = {.kind = (cv_reduce_kind)op->variant};
    cv_value *axis = cv_mnn_axis(op, AXIS);
    cv_value *positions = CV_BUILD(op->builder, &cv_reduction_op, &attrs, op->inputs[0], axis);
    return cv_build_cast(op->builder, positions, CV_INT32);
}

cv_value *cv_mnn_top_k(cv_mnn_op *op) {
    enum { LARGEST = 2 };
    cv_topk_attrs attrs = {.axis = -1, .largest = cv_flat_byte(op->params, LARGEST, 1)};
    CV_MNN_TRY(op, cv_mnn_read_axis(op->inputs[2], &attrs.axis));
    cv_value *results[2];
    cv_build_node(op->builder, &cv_topk_by_op, &attrs, op->inputs, 2, results, 2);
    if (op->output_count > 1) {
        op->outputs[1] = cv_build_cast(op->builder, results[1], CV_INT32);
        op->output_tags[1].type = CV_INT32;
    }
    return results[0];
}

cv_value *cv_mnn_softmax(cv_mnn_op *op) {
    cv_softmax_attrs attrs = {.kind = CV_SOFTMAX, .axis = cv_flat_int(op->params, 0, 0)};
    return CV_BUILD(op->builder, &cv_softmax_op, &attrs, op->inputs[0]);
}

typedef struct {
    cv_integers axes;
    int64_t groups;
    double epsilon;
    bool keeps_mean; /* it divides by the root mean square */
} layer_norm_attrs;

static cv_value *build_rms_norm(cv_builder *builder, cv_value *const *inputs,
                                cv_rms_norm_attrs attrs) {
    cv_value *scale = inputs[1] ? inputs[1] : cv_build_scalar(builder, CV_FLOAT32, 1);
    cv_value *y = CV_BUILD(builder, &cv_rms_norm_op, &attrs, inputs[0], scale);
    return inputs[2] ? cv_build_binary(builder, CV_FN_ADD, y, inputs[2]) : y;
}

/* Inputs: x, and an optional scale and bias, each a vector as long as a normalised run. */
static cv_status lower_layer_norm(cv_builder *builder, const cv_node *node, cv_value **results) {
    layer_norm_attrs attrs = *(const layer_norm_attrs *)node->attrs;
    cv_value *inputs[] = {node->inputs[0], node->inputs[1], node->inputs[2]};
    cv_shape whole = inputs[0]->shape, run = {0};
    int first = whole.rank - attrs.axes.count;
    unsigned axes;
    CV_TRY(cv_resolve_axes(&attrs.axes, whole.rank, &axes));
    if (attrs.groups > 1) {
        int64_t size = cv_shape_span(&whole, 1, whole.rank);
        CV_REQUIRE(whole.rank > 1 && size % attrs.groups == 0, "the groups are not of equal size");
        inputs[0] = cv_build_reshape(builder, inputs[0],
                                     CV_SHAPE(whole.dims[0], attrs.groups, size / attrs.groups));
        first = 2;
    } else if (!axes || axes != cv_axis_range(first, whole.rank)) {
        return cv_fail(CONVOLT_UNSUPPORTED, "only the last axes can be normalised");
    }
    CV_TRY(builder->status);
    CV_TRY(cv_shape_append(&run, &inputs[0]->shape, first, inputs[0]->shape.rank));
    for (int i = 1; i < 3; i++) {
        CV_TRY(cv_require_count(inputs[i], cv_shape_count(&run), "the scale and the bias"));
        inputs[i] = inputs[i] ? cv_build_reshape(builder, inputs[i], &run) : NULL;
    }
    cv_value *normal =
        attrs.keeps_mean
            ? build_rms_norm(builder, inputs, (cv_rms_norm_attrs){first, attrs.epsilon})
            : cv_build_list(builder, &cv_layer_norm_op,
                            &(cv_layer_norm_attrs){first, .epsilon = attrs.epsilon}, inputs, 3);
    results[0] = cv_build_reshape(builder, normal, &whole);
    return CONVOLT_OK;
}

static const cv_op layer_norm_op = {
    .name = "layer_norm",
    .attrs_size = sizeof(layer_norm_attrs),
    .required_inputs = 1,
    .lower = lower_layer_norm,
};

cv_value *cv_mnn_layer_norm(cv_mnn_op *op) {
    enum { AXES, EPSILON, SCALE, BIAS, GROUPS, EXTERNAL, KEEPS_MEAN };
    if (op->input_count > 1)
        return cv_mnn_refuse(op, "its fused form is not supported");
    layer_norm_attrs attrs = {.groups = cv_flat_int(op->params, GROUPS, 1),
                              .epsilon = cv_flat_float(op->params, EPSILON, 0),
                              .keeps_mean = cv_flat_byte(op->params, KEEPS_MEAN, 0)};
    CV_MNN_TRY(op, cv_mnn_read_integers(op->params, AXES, &attrs.axes));
    cv_value *scale = cv_mnn_floats(op, SCALE, EXTERNAL, 0);
    cv_value *bias = cv_mnn_floats(op, BIAS, EXTERNAL, 1);
    return CV_BUILD(op->builder, &layer_norm_op, &attrs, op->inputs[0], scale, bias);
}

cv_value *cv_mnn_lrn(cv_mnn_op *op) {
    enum { WITHIN_CHANNELS, SIZE, ALPHA, BETA, BIAS };
    CV_MNN_TRY(op, cv_mnn_check_channels_first(op));
    if (cv_flat_int(op->params, WITHIN_CHANNELS, 0))
        return cv_mnn_refuse(op, "only a window across channels is supported");
    cv_lrn_attrs attrs = {cv_flat_int(op->params, SIZE, 0), cv_flat_float(op->params, ALPHA, 0),
                          cv_flat_float(op->params, BETA, 0), cv_flat_float(op->params, BIAS, 1)};
    return CV_BUILD(op->builder, &cv_lrn_op, &attrs, op->inputs[0]);
}

/* The variant is the slot of the first of its two flags. */
cv_value *cv_mnn_matmul(cv_mnn_op *op) {
    cv_value *a = op->inputs[0], *b = op->inputs[1], *bias = op->inputs[2];
    if (cv_flat_byte(op->params, op->variant, 0))
        a = cv_build_move_axis(op->builder, a, -1, -2);
    if (cv_flat_byte(op->params, op->variant + 1, 0))
        b = cv_build_move_axis(op->builder, b, -1, -2);
    cv_value *product = CV_BUILD(op->builder, &cv_numpy_matmul_op, NULL, a, b);
    return bias ? cv_build_binary(op->builder, CV_FN_ADD, product, bias) : product;
}
