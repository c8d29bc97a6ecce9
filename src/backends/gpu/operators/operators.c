#include "backends/gpu/operators/operators.h"

static const cv_gpu_operator *const operators[] = {
    &cv_gpu_elementwise, &cv_gpu_reduce,      &cv_gpu_normalize,     &cv_gpu_pool,
    &cv_gpu_depthwise,   &cv_gpu_tensor_conv, &cv_gpu_tensor_matmul,
};

const cv_gpu_operator *cv_gpu_find_operator(const cv_gpu_traits *traits, const cv_node *node) {
    for (int i = 0; i < CV_COUNT(operators); i++)
        if (operators[i]->op == node->op &&
            (!operators[i]->suits || operators[i]->suits(traits, node)))
            return operators[i];
    return NULL;
}

int cv_gpu_chain_length(const cv_gpu_traits *traits, cv_node *const *nodes, int count) {
    (void)traits, (void)nodes, (void)count;
    return 1;
}

cv_status cv_gpu_generate(cv_generator *generator, const cv_plan_task *task) {
    const cv_node *node = task->nodes[0];
    const cv_gpu_operator *entry = cv_gpu_find_operator(&generator->traits, node);
    if (!entry)
        return cv_fail(CONVOLT_UNSUPPORTED, "no GPU kernel runs it on %s",
                       cv_type_name(node->inputs[0]->type));
    return entry->generate(generator, node);
}

bool cv_is_single_variable(const cv_value *value) {
    return (value->type == CV_FLOAT32 || value->type == CV_FLOAT16) && !value->constant &&
           cv_shape_count(&value->shape) > 0;
}

cv_layout_rule cv_channels_last_rule(const cv_node *node) {
    (void)node;
    return (cv_layout_rule){
        .inputs = {CV_CHANNELS_LAST}, .output = CV_CHANNELS_LAST, .writes_any_layout = true};
}
