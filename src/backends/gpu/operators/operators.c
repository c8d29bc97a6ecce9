#include "backends/gpu/operators/operators.h"

#include "base/numbers.h"
#include "ops/elementwise.h"
#include "ops/quantized.h"

static const cv_gpu_operator *const operators[] = {
    &cv_gpu_elementwise,
    &cv_gpu_join,
    &cv_gpu_reduce,
    &cv_gpu_normalize,
    &cv_gpu_normalize_groups,
    &cv_gpu_pool,
    &cv_gpu_depthwise,
    &cv_gpu_thin_conv,
    &cv_gpu_attention,
    &cv_gpu_stem,
    &cv_gpu_tensor_conv,
    &cv_gpu_tensor_matmul,
    &cv_gpu_tensor_recurrent,
    /* The portable kernels take whatever is left. */
    &cv_gpu_tiled_conv,
    &cv_gpu_direct_conv,
    &cv_gpu_tiled_matmul,
    &cv_gpu_direct_pool,
    &cv_gpu_pad,
    &cv_gpu_resize,
    &cv_gpu_grid_sample,
    &cv_gpu_roi_align,
    &cv_gpu_gather,
    &cv_gpu_scatter,
    &cv_gpu_cumsum,
    &cv_gpu_topk,
    &cv_gpu_best_boxes,
    &cv_gpu_recurrent,
};

const cv_gpu_operator *cv_gpu_find_operator(const cv_gpu_traits *traits, const cv_node *node) {
    for (int i = 0; i < CV_COUNT(operators); i++)
        if (operators[i]->op == cv_float_op(node) &&
            (!operators[i]->suits || operators[i]->suits(traits, node)))
            return operators[i];
    return NULL;
}

bool cv_is_single_variable(const cv_value *value) {
    return (value->type == CV_FLOAT32 || value->type == CV_FLOAT16) && !value->constant &&
           cv_shape_count(&value->shape) > 0;
}

bool cv_is_pointwise(const cv_geometry *geometry) {
    const cv_window *window = &geometry->window;
    for (int axis = 0; axis < CV_MAX_SPATIAL; axis++)
        if (window->kernel[axis] != 1 || window->stride[axis] != 1 ||
            window->pad_begin[axis] != 0 || geometry->in[axis] != geometry->out[axis])
            return false;
    return true;
}

cv_layout_rule cv_channels_last_rule(const cv_node *node) {
    (void)node;
    return (cv_layout_rule){
        .inputs = {CV_CHANNELS_LAST}, .output = CV_CHANNELS_LAST, .writes_any_layout = true};
}

bool cv_has_only_channel_operands(const cv_node *node, int axis) {
    cv_space space = cv_space_of(node->outputs[0], axis, 1);
    for (int i = 1; i < node->input_count; i++) {
        const cv_value *input = node->inputs[i];
        bool is_operand = i >= node->own_input_count || node->op == &cv_elementwise_op;
        if (input && (!input->constant || (is_operand && cv_varies_by_row(&space, input))))
            return false;
    }
    return true;
}

bool cv_match_node(const cv_gpu_traits *traits, cv_node *const *nodes, int count, void *layer) {
    (void)traits;
    ((cv_node_layer *)layer)->node = nodes[0];
    return count == 1;
}

static double value_bytes(const cv_value *value) {
    return (double)cv_shape_count(&value->shape) *
           (double)cv_type_size(value->layout.buffer->storage);
}

double cv_task_bytes(const cv_node *const *nodes, int count) {
    double bytes = value_bytes(nodes[0]->inputs[0]);
    for (int n = 0; n < count; n++) {
        const cv_node *node = nodes[n];
        for (int i = (int)cv_max(node->own_input_count, 1); i < node->input_count; i++)
            bytes += value_bytes(node->inputs[i]);
        if (n == count - 1 || node->outputs[0]->user_count > 1)
            bytes += value_bytes(node->outputs[0]);
    }
    return bytes;
}

double cv_plain_cycles(const cv_gpu_traits *traits, const cv_node *const *nodes, int count) {
    return cv_kernel_cycles(traits, traits->costs.plain_kernel, cv_task_bytes(nodes, count));
}
