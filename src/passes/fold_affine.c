/* Moves BatchNorm, and scales and shifts by channel, into the convolution before them. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "ops/batch_norm.h"
#include "ops/conv.h"
#include "passes/rewrites.h"

enum { LANES = 8 };

typedef struct {
    cv_node *conv;
    cv_value *result; /* the last value folded in so far */
    int64_t channels;
    cv_affine *folded, *trial;          /* of each channel's sum of products */
    double least_scale, greatest_scale; /* bounds on the largest, to keep the weights in range */
    double greatest_shift;
} chain;

static cv_affine followed_by(cv_affine first, cv_affine second) {
    return (cv_affine){first.scale * second.scale, first.shift * second.scale + second.shift};
}

static bool try_batch_norm(chain *fold, const cv_node *node) {
    if (!cv_is_constant_batch_norm(node, fold->channels))
        return false;
    for (int64_t c = 0; c < fold->channels; c++)
        fold->trial[c] = followed_by(fold->folded[c], cv_batch_norm_channel(node, c));
    return true;
}

static bool varies_by_channel_only(const chain *fold, const cv_value *operand) {
    const cv_value *weights = fold->conv->inputs[1];
    int added_axes = weights->shape.rank - operand->shape.rank;
    if (!operand->constant || operand->type != weights->type || added_axes < 0)
        return false;
    for (int axis = 0; axis < operand->shape.rank; axis++) {
        int64_t size = operand->shape.dims[axis];
        if (size != 1 && (axis + added_axes != 1 || size != fold->channels))
            return false;
    }
    return true;
}

static bool try_arithmetic(chain *fold, const cv_node *node) {
    cv_function function = cv_function_of(node->outputs[0]);
    bool reversed = node->inputs[0] != fold->result;
    if (function != CV_FN_ADD && function != CV_FN_SUB && function != CV_FN_MUL &&
        (function != CV_FN_DIV || reversed))
        return false;
    const cv_value *operand = node->inputs[reversed ? 0 : 1];
    if (!varies_by_channel_only(fold, operand))
        return false;
    int64_t count = cv_shape_count(&operand->shape);
    for (int64_t c = 0; c < fold->channels; c++) {
        double k = cv_tensor_real(operand->constant, c % count);
        cv_affine step = {1, k};
        if (function == CV_FN_SUB)
            step = reversed ? (cv_affine){-1, k} : (cv_affine){1, -k};
        else if (function != CV_FN_ADD)
            step = (cv_affine){function == CV_FN_MUL ? k : 1 / k, 0};
        fold->trial[c] = followed_by(fold->folded[c], step);
    }
    return true;
}

static bool trial_is_in_range(const chain *fold) {
    bool large_enough = false;
    for (int64_t c = 0; c < fold->channels; c++) {
        double scale = fabs(fold->trial[c].scale);
        if (!(scale <= fold->greatest_scale && fabs(fold->trial[c].shift) <= fold->greatest_shift))
            return false;
        large_enough |= scale >= fold->least_scale;
    }
    return large_enough;
}

/* Weights that are stored as float16 must neither overflow nor fade into its subnormals. */
static void set_range(chain *fold, const cv_target *target) {
    const cv_tensor *weights = fold->conv->inputs[1]->constant;
    fold->least_scale = 0x1p-32;
    fold->greatest_scale = 0x1p32;
    fold->greatest_shift = weights->type == CV_FLOAT16 ? CV_LARGEST_HALF : FLT_MAX;
    if (weights->type == CV_FLOAT16 || target->narrow_storage == CV_FLOAT16) {
        double largest = cv_largest_magnitude(weights);
        fold->least_scale = fmin(1, CV_COMFORTABLE_HALF / largest);
        fold->greatest_scale = fmin(fmax(1, CV_LARGEST_HALF / largest), fold->greatest_scale);
    }
}

static void follow_chain(chain *fold, const cv_target *target) {
    for (const cv_node *node; (node = cv_value_only_user(fold->result));) {
        if (!(node->op == &cv_batch_norm_op ? try_batch_norm : try_arithmetic)(fold, node))
            return;
        if (fold->result->producer == fold->conv)
            set_range(fold, target);
        if (!trial_is_in_range(fold))
            return;
        memcpy(fold->folded, fold->trial, (size_t)fold->channels * sizeof(cv_affine));
        fold->result = node->outputs[0];
    }
}

static void scale_floats(float *target, const float *source, int64_t count, float scale) {
    typedef float lanes __attribute__((vector_size(LANES * sizeof(float)), aligned(4), may_alias));
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        *(lanes *)(target + i) = *(const lanes *)(source + i) * scale;
    for (; i < count; i++)
        target[i] = source[i] * scale;
}

static void scale_weights(const chain *fold, const cv_tensor *source, cv_tensor *target) {
    const cv_conv_attrs *conv = fold->conv->attrs;
    const int64_t *dims = source->shape.dims;
    int64_t runs = conv->transposed ? dims[0] * dims[1] : dims[0];
    int64_t length = cv_shape_count(&source->shape) / runs;
    for (int64_t run = 0; run < runs; run++) {
        int64_t channel = run, start = run * length;
        if (conv->transposed)
            channel = run / (runs / conv->groups) * dims[1] + run % dims[1];
        double scale = fold->folded[channel].scale;
        if (source->type == CV_FLOAT32)
            scale_floats((float *)target->data + start, (const float *)source->data + start, length,
                         (float)scale);
        else
            for (int64_t i = start; i < start + length; i++)
                cv_tensor_set_real(target, i, cv_tensor_real(source, i) * scale);
    }
}

static cv_status rewrite_weights(const chain *fold) {
    cv_value *weights = fold->conv->inputs[1];
    cv_tensor *source = weights->constant, *target = NULL;
    bool scaled = false;
    for (int64_t c = 0; c < fold->channels; c++)
        scaled |= fold->folded[c].scale != 1;
    if (!scaled)
        return CONVOLT_OK;
    CV_TRY(cv_tensor_to_overwrite(source, &target));
    scale_weights(fold, source, target);
    cv_value_set_constant(weights, target);
    cv_tensor_release(target);
    return CONVOLT_OK;
}

static cv_status replace_chain(cv_graph *graph, const chain *fold) {
    cv_node *conv = fold->conv;
    CV_TRY(rewrite_weights(fold));
    cv_builder builder = {.graph = graph, .before = conv, .name = conv->name};
    cv_value *bias =
        cv_build_blank(&builder, conv->inputs[1]->type, &(cv_shape){1, {fold->channels}});
    for (int64_t c = 0; bias->constant && c < fold->channels; c++)
        cv_tensor_set_real(bias->constant, c, fold->folded[c].shift);
    cv_value *result =
        CV_BUILD(&builder, &cv_conv_op, conv->attrs, conv->inputs[0], conv->inputs[1], bias);
    CV_TRY(builder.status);
    result->name = fold->result->name;
    fold->result->replacement = result;
    return CONVOLT_OK;
}

static cv_status fold_after(cv_graph *graph, cv_node *conv, int64_t channels,
                            const cv_target *target) {
    cv_affine *tables = cv_alloc(2 * (size_t)channels, sizeof *tables);
    CV_TRY_ALLOC(tables);
    chain fold = {conv, conv->outputs[0], channels, .folded = tables, .trial = tables + channels};
    const cv_value *bias = cv_node_input(conv, 2);
    for (int64_t c = 0; c < channels; c++)
        fold.folded[c] = (cv_affine){1, bias ? cv_tensor_real(bias->constant, c) : 0};
    follow_chain(&fold, target);
    cv_status status = fold.result == conv->outputs[0] ? CONVOLT_OK : replace_chain(graph, &fold);
    cv_free(tables);
    return status;
}

cv_status cv_fold_affine(cv_graph *graph, const cv_target *target) {
    for (cv_node *node = graph->first; node; node = node->next) {
        int64_t channels = cv_rewritable_channels(node);
        if (channels > 0)
            CV_TRY(fold_after(graph, node, channels, target));
    }
    return cv_graph_tidy(graph);
}
