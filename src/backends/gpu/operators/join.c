#include "ops/join.h"

#include <stdio.h>

#include "backends/gpu/operators/operators.h"

static cv_status generate(cv_generator *generator, const cv_node *node) {
    cv_kernel *kernel = cv_kernel_begin(generator);
    CV_TRY_ALLOC(kernel);
    const cv_value *whole = node->outputs[0];
    int axis = ((const cv_concat_attrs *)node->attrs)->axis;
    cv_space space = cv_space_of(
        whole, axis, cv_vector_width(whole->shape.dims[axis], whole->layout.buffer->storage));
    for (int i = 0; i < node->input_count; i++) {
        char name[16];
        snprintf(name, sizeof name, "Part%d", i);
        cv_space part = cv_space_of(node->inputs[i], axis, space.width);
        cv_define_tensor(kernel, name, &part, node->inputs[i]);
    }
    cv_kernel_print(kernel, "#define EACH_PART(X)");
    int64_t start = 0;
    for (int i = 0; i < node->input_count; start += node->inputs[i++]->shape.dims[axis]) {
        cv_kernel_print(kernel, " X(Part%d, %d, ", i, (int)(start % space.width));
        cv_print_size(kernel, start);
        cv_kernel_print(kernel, ", ");
        cv_print_size(kernel, node->inputs[i]->shape.dims[axis]);
        cv_kernel_print(kernel, ")");
    }
    cv_kernel_print(kernel, "\n");
    return cv_end_item_kernel(kernel, &space, node, NULL, 1, "join.cuh");
}

const cv_gpu_operator cv_gpu_join = {.op = &cv_join_op, .generate = generate};
