#include "ops/join.h"

#include <inttypes.h>
#include <stdio.h>

#include "backends/gpu/operators/operators.h"

static cv_status generate(cv_generator *generator, const cv_node *node) {
    cv_kernel *kernel = cv_kernel_begin(generator);
    CV_TRY_ALLOC(kernel);
    cv_space space = cv_channel_space(node->outputs[0]);
    for (int i = 0; i < node->input_count; i++) {
        char name[16];
        snprintf(name, sizeof name, "Part%d", i);
        cv_space part = cv_space_of(node->inputs[i], 1, space.width);
        cv_define_tensor(kernel, name, &part, node->inputs[i]);
    }
    cv_kernel_print(kernel, "#define EACH_PART(X)");
    int64_t start = 0;
    for (int i = 0; i < node->input_count; start += node->inputs[i++]->shape.dims[1])
        cv_kernel_print(kernel, " X(Part%d, %" PRId64 ", %" PRId64 ")", i, start,
                        node->inputs[i]->shape.dims[1]);
    cv_kernel_print(kernel, "\n");
    return cv_end_item_kernel(kernel, &space, node, NULL, 1, "join.cuh");
}

static cv_layout_rule layout_rule(const cv_node *node) {
    (void)node;
    return (cv_layout_rule){.output = CV_CHANNELS_LAST, .writes_any_layout = true};
}

const cv_gpu_operator cv_gpu_join = {
    .op = &cv_join_op, .layout_rule = layout_rule, .generate = generate};
