#include "ops/recurrent.h"

#include "backends/gpu/operators/portable/portable.h"

/* The state holds the gates, and then h, c and the reset h. */
enum { THREADS = 256, WIDTH = 4, OTHER_STATES = 3 };

static void define_operands(cv_kernel *kernel, const cv_node *node) {
    static const char *const inputs[CV_RECURRENT_INPUTS] = {
        [CV_RECURRENT_PROJECTED] = "PROJECTED", [CV_RECURRENT_HIDDEN] = "FIRST_HIDDEN",
        [CV_RECURRENT_CELL] = "FIRST_CELL",     [CV_RECURRENT_EXTRA] = "EXTRA",
        [CV_RECURRENT_LENGTHS] = "LENGTHS",
    };
    static const char *const outputs[] = {"EVERY_HIDDEN", "LAST_HIDDEN", "LAST_CELL"};
    for (int i = 0; i < CV_COUNT(inputs); i++)
        if (inputs[i] && cv_node_input(node, i))
            cv_define_strided(kernel, inputs[i], node->inputs[i]);
    for (int i = 0; i < CV_COUNT(outputs); i++)
        cv_define_strided(kernel, outputs[i], node->outputs[i]);
}

static cv_status generate(cv_generator *generator, const cv_node *node) {
    const cv_recurrent_attrs *recurrent = node->attrs;
    const cv_value *weights = node->inputs[CV_RECURRENT_WEIGHTS];
    const int64_t *dims = node->outputs[0]->shape.dims, *strides = weights->layout.strides;
    int64_t batch = dims[1], size = dims[2], gates = cv_cell_gates(recurrent->cell);
    cv_matrices matrices = {.weights = weights,
                            .groups = {1, {gates}},
                            .group_strides = {size * strides[0]},
                            .columns = size,
                            .channels = size,
                            .column_stride = strides[0],
                            .channel_stride = strides[1],
                            .padding = WIDTH};
    cv_address packed;
    CV_TRY(cv_pack_matrices(generator, &matrices, &packed));

    cv_kernel *kernel = cv_kernel_begin(generator);
    CV_TRY_ALLOC(kernel);
    cv_type type = cv_working_type(weights->type);
    int64_t state = (gates + OTHER_STATES) * cv_padded_columns(&matrices);
    cv_address states =
        cv_generator_scratch(generator, (size_t)(batch * state) * cv_type_size(type));
    cv_define_result_type(kernel, weights);
    cv_define_matrices(kernel, &matrices, packed);
    define_operands(kernel, node);
    cv_define_pointer(kernel, "STATES", states, type);
    cv_define_size(kernel, "STATE_SIZE", state);
    cv_define_size(kernel, "STEPS", dims[0]);
    cv_define(kernel, "SIZE", size);
    cv_define(kernel, "PADDED_SIZE", cv_padded_columns(&matrices));
    cv_define(kernel, "GATES", gates);
    cv_define(kernel, "IS_LSTM", recurrent->cell == CV_LSTM);
    cv_define(kernel, "REVERSE", recurrent->reverse);
    cv_define(kernel, "LINEAR_BEFORE_RESET", recurrent->linear_before_reset);
    cv_define_real(kernel, "CLIP", recurrent->clip, false);
    return cv_kernel_end(kernel, "portable/recurrent.cuh", batch, THREADS);
}

const cv_gpu_operator cv_gpu_recurrent = {.op = &cv_recurrent_op, .generate = generate};
