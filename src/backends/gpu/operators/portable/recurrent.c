#include "ops/recurrent.h"

#include "backends/gpu/operators/portable/portable.h"

#include "base/numbers.h"

enum {
    THREADS = 256,
    WIDTH = 4,
    STATE_VECTORS = 4,               /* h, the next h, c and the reset h */
    CACHED_WEIGHT_BYTES = 192 << 10, /* that one multiprocessor can keep near */
    CLUSTER = 8,
    MOST_ITEMS = 16,
};

/* See kernels/portable/recurrent.cuh. */
typedef struct {
    int64_t cluster, items, part_bytes, state_bytes;
} team;

static team form_team(const cv_gpu_info *gpu, int64_t batch, int64_t size, int64_t gates,
                      int64_t element) {
    bool is_large = size * size > CACHED_WEIGHT_BYTES / (gates * element);
    team t = {is_large && gpu->tier == CV_TIER_SM90 ? CLUSTER : 1, 1, element * THREADS * WIDTH,
              STATE_VECTORS * size * element};
    while (t.items < MOST_ITEMS && cv_ceil_div(batch, t.items) * t.cluster > gpu->multiprocessors &&
           2 * t.part_bytes <= cv_min(gpu->shared_bytes, 64 << 10)) {
        t.items *= 2;
        t.part_bytes *= 2;
        t.state_bytes *= 2;
    }
    return t;
}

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
    team t = form_team(generator->traits.gpu, batch, size, gates, (int64_t)cv_type_size(type));
    int64_t teams = cv_ceil_div(batch, t.items);
    int64_t units = cv_round_up(cv_ceil_div(size, t.cluster), WIDTH);
    bool is_shared =
        t.cluster == 1 && t.part_bytes + t.state_bytes <= generator->traits.gpu->shared_bytes;
    cv_address states =
        cv_generator_scratch(generator, is_shared ? 0 : (size_t)(teams * t.state_bytes));
    cv_define_result_type(kernel, weights);
    cv_define_matrices(kernel, &matrices, packed);
    define_operands(kernel, node);
    cv_define_pointer(kernel, "STATES", states, type);
    cv_define(kernel, "STATES_ARE_SHARED", is_shared);
    cv_define(kernel, "CLUSTER", t.cluster);
    cv_define(kernel, "ITEMS", t.items);
    cv_define(kernel, "UNITS", units);
    cv_define(kernel, "PASS_UNITS", cv_min(units, THREADS));
    cv_define_size(kernel, "BATCH", batch);
    cv_define_size(kernel, "STEPS", dims[0]);
    cv_define(kernel, "SIZE", size);
    cv_define(kernel, "PADDED_SIZE", cv_padded_columns(&matrices));
    cv_define(kernel, "GATES", gates);
    cv_define(kernel, "IS_LSTM", recurrent->cell == CV_LSTM);
    cv_define(kernel, "REVERSE", recurrent->reverse);
    cv_define(kernel, "LINEAR_BEFORE_RESET", recurrent->linear_before_reset);
    cv_define_real(kernel, "CLIP", recurrent->clip, false);
    kernel->cluster = (unsigned)t.cluster;
    kernel->shared_bytes = (unsigned)(t.part_bytes + (is_shared ? t.state_bytes : 0));
    return cv_kernel_end(kernel, "portable/recurrent.cuh", teams, THREADS);
}

const cv_gpu_operator cv_gpu_recurrent = {.op = &cv_recurrent_op, .generate = generate};
