#include "ops/recurrent.h"

#include "backends/gpu/operators/portable/portable.h"

#include "base/numbers.h"

enum {
    WIDTH = 4,
    STATE_VECTORS = 4,               /* h, the next h, c and the reset h */
    CACHED_WEIGHT_BYTES = 192 << 10, /* that one multiprocessor can keep near */
    CLUSTER = 8,
    MOST_ITEMS = 20,
    MOST_PASS_UNITS = 256,
    MOST_SHARES = 8,
    SHORTEST_SHARE = 8,
    OTHER_REGISTERS = 72,
};

/* See kernels/portable/recurrent.cuh. */
typedef struct {
    int64_t cluster, items, units, pass_units, shares, threads;
    int64_t part_bytes, state_bytes;
    bool holds_weights; /* in registers */
} team;

static team form_team(const cv_gpu_info *gpu, int64_t batch, int64_t size, int64_t gates,
                      int64_t element) {
    bool is_large = size * size > CACHED_WEIGHT_BYTES / (gates * element);
    team t = {.cluster = is_large && cv_gpu_has(gpu, CV_CLUSTERS) ? CLUSTER : 1};
    t.units = cv_round_up(cv_ceil_div(size, t.cluster), WIDTH);
    t.pass_units = cv_min(t.units, MOST_PASS_UNITS);
    int64_t fours = gates * t.pass_units / WIDTH, item_bytes = fours * WIDTH * element;

    /* Clusters leave some multiprocessors idle, and a second wave of teams would double the time.
     */
    int64_t most_teams =
        t.cluster > 1 ? gpu->multiprocessors / (t.cluster + 1) : gpu->multiprocessors;
    t.items = cv_min(cv_ceil_div(batch, cv_max(most_teams, 1)), MOST_ITEMS);
    t.items =
        cv_min(t.items > 2 ? cv_round_up(t.items, WIDTH) : t.items, gpu->shared_bytes / item_bytes);
    t.items -= t.items > WIDTH ? t.items % WIDTH : t.items == 3;

    int64_t most_threads = t.items <= 8 && element == sizeof(float) ? 512 : 256;
    t.shares = cv_min(cv_min(MOST_SHARES, cv_ceil_div(size, SHORTEST_SHARE)),
                      cv_min(most_threads / fours, gpu->shared_bytes / (item_bytes * t.items)));
    t.threads =
        cv_min(most_threads, cv_round_up(cv_max(fours * t.shares, t.pass_units * t.items), 32));
    t.part_bytes = t.shares * t.items * item_bytes;
    t.state_bytes = STATE_VECTORS * size * t.items * element;
    int64_t registers = (cv_ceil_div(size, t.shares) + t.items) * element + OTHER_REGISTERS;
    t.holds_weights = cv_gpu_has(gpu, CV_WARP_MMA) && t.units == t.pass_units &&
                      registers <= cv_min(255, 65536 / cv_round_up(t.threads, 128));
    return t;
}

void cv_define_cells(cv_kernel *kernel, const cv_node *node, bool is_rough) {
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

    const cv_recurrent_attrs *recurrent = node->attrs;
    const int64_t *dims = node->outputs[0]->shape.dims;
    cv_define_result_type(kernel, node->outputs[0]->type);
    cv_kernel_print(kernel, "typedef %s StoredProjected;\n",
                    cv_stored_type(node->inputs[CV_RECURRENT_PROJECTED]->layout.buffer->storage));
    cv_define_size(kernel, "STEPS", dims[0]);
    cv_define_size(kernel, "BATCH", dims[1]);
    cv_define(kernel, "SIZE", dims[2]);
    cv_define(kernel, "GATES", cv_cell_gates(recurrent->cell));
    cv_define(kernel, "IS_LSTM", recurrent->cell == CV_LSTM);
    cv_define(kernel, "REVERSE", recurrent->reverse);
    cv_define(kernel, "LINEAR_BEFORE_RESET", recurrent->linear_before_reset);
    cv_define(kernel, "IS_ROUGH", is_rough);
    cv_define_real(kernel, "CLIP", recurrent->clip, false);
}

static cv_status generate(cv_generator *generator, const cv_node *node) {
    const cv_recurrent_attrs *recurrent = node->attrs;
    const cv_value *weights = node->inputs[CV_RECURRENT_WEIGHTS];
    const int64_t *dims = node->outputs[0]->shape.dims, *strides = weights->layout.strides;
    int64_t batch = dims[1], size = dims[2], gates = cv_cell_gates(recurrent->cell);
    cv_matrices matrices = {.weights = weights,
                            .type = cv_working_type(weights->type),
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
    bool is_shared =
        t.cluster == 1 && t.part_bytes + t.state_bytes <= generator->traits.gpu->shared_bytes;
    cv_address states =
        cv_generator_scratch(generator, is_shared ? 0 : (size_t)(teams * t.state_bytes));
    cv_define_matrices(kernel, &matrices, packed);
    cv_define_cells(kernel, node, cv_may_be_rough(node->outputs[0]));
    cv_define_pointer(kernel, "STATES", states, type);
    cv_define(kernel, "STATES_ARE_SHARED", is_shared);
    cv_define(kernel, "HOLDS_WEIGHTS", t.holds_weights);
    cv_define(kernel, "CLUSTER", t.cluster);
    cv_define(kernel, "ITEMS", t.items);
    cv_define(kernel, "UNITS", t.units);
    cv_define(kernel, "PASS_UNITS", t.pass_units);
    cv_define(kernel, "SHARES", t.shares);
    cv_define(kernel, "PADDED_SIZE", cv_padded_columns(&matrices));
    cv_kernel_set_cluster(kernel, t.cluster);
    kernel->shared_bytes = (unsigned)(t.part_bytes + (is_shared ? t.state_bytes : 0));
    return cv_kernel_end(kernel, "portable/recurrent.cuh", teams, (int)t.threads);
}

const cv_gpu_operator cv_gpu_recurrent = {.op = &cv_recurrent_op, .generate = generate};
