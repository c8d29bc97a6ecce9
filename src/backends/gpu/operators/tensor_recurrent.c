/* LSTM and GRU on the tensor cores. See kernels/tensor/recurrent.cuh. */
#include <math.h>

#include "backends/gpu/kernels/tensor/config.h"
#include "backends/gpu/operators/portable/portable.h"
#include "base/numbers.h"
#include "ops/recurrent.h"

enum {
    WARP_UNITS = 8,
    TILE_DEPTH = 16,
    TILE_REGISTERS = 8,
    TILE_WEIGHTS = 4 * WARP_UNITS * TILE_DEPTH,
    MOST_WARPS = 16,
    MOST_LONE_WARPS = 8, /* beyond these, more blocks gain more than their exchange costs */
    LARGEST_CLUSTER = 8,
    MOST_AHEAD = 4,
    PACKING_THREADS = 256,
};

static int largest_cluster(const cv_gpu_info *gpu) {
    return cv_gpu_has(gpu, CV_CLUSTERS) ? LARGEST_CLUSTER : 1;
}

static bool suits(const cv_gpu_traits *traits, const cv_node *node) {
    const cv_recurrent_attrs *recurrent = node->attrs;
    const cv_value *states = node->outputs[0];
    return node->types.operand == CV_FLOAT16 && cv_gpu_has(traits->gpu, CV_WARP_MMA) &&
           cv_is_single_variable(states) && node->inputs[CV_RECURRENT_WEIGHTS]->constant &&
           (recurrent->cell == CV_LSTM || recurrent->linear_before_reset) &&
           cv_ceil_div(states->shape.dims[2], WARP_UNITS) <=
               MOST_WARPS * (int64_t)largest_cluster(traits->gpu);
}

typedef struct {
    int cluster, items_each, ahead; /* sequences for each thread; steps fetched in advance */
    int64_t warps, count;           /* in a block; of teams */
    int64_t held_tiles;
} team;

static team complete(team t, int64_t batch, int64_t size) {
    t.warps = cv_ceil_div(size, WARP_UNITS * (int64_t)t.cluster);
    t.count = cv_ceil_div(batch, 4 * (int64_t)t.items_each);
    int64_t registers = cv_min(255, 512 / cv_ceil_div(t.warps, 4));
    int64_t others = 44 + t.items_each * (8 + 8 * t.ahead);
    t.held_tiles =
        cv_min(cv_max((registers - others) / TILE_REGISTERS, 1), cv_ceil_div(size, TILE_DEPTH));
    return t;
}

static bool holds_all(team t, int ahead, int64_t batch, int64_t size) {
    t.ahead = ahead;
    return complete(t, batch, size).held_tiles * TILE_DEPTH >= size;
}

/* Large clusters leave some multiprocessors idle. */
static bool fits_at_once(const cv_gpu_info *gpu, int64_t teams, int cluster) {
    return teams * cluster <= (cluster > 2 ? gpu->multiprocessors * 3 / 4 : gpu->multiprocessors);
}

/* A step's latency is all that counts, until the teams fill the card. */
static void list(const cv_gpu_traits *traits, const void *layer, cv_gpu_search *search) {
    const cv_gpu_info *gpu = traits->gpu;
    const int64_t *dims = cv_node_of(layer)->outputs[0]->shape.dims, batch = dims[1],
                  size = dims[2];
    team t = complete((team){.cluster = 1, .items_each = 2, .ahead = 1}, batch, size);
    bool is_spread = t.warps > MOST_LONE_WARPS;
    while (t.cluster < largest_cluster(gpu) &&
           (t.warps > MOST_WARPS || t.held_tiles * TILE_DEPTH < size * 2 / 3 ||
            (is_spread && t.warps > 4 && fits_at_once(gpu, t.count, t.cluster * 2)))) {
        t.cluster *= 2;
        t = complete(t, batch, size);
    }
    if (fits_at_once(gpu, cv_ceil_div(batch, 4), t.cluster))
        t.items_each = 1;
    while (t.ahead < MOST_AHEAD && holds_all(t, t.ahead * 2, batch, size))
        t.ahead *= 2;
    cv_try_tiling(search, CV_NUMBERS(t.cluster, t.items_each, t.ahead));
}

static double fit(const cv_gpu_traits *traits, const void *layer, const int *numbers,
                  void *tiling) {
    const cv_node *node = cv_node_of(layer);
    team t = {.cluster = numbers[0], .items_each = numbers[1], .ahead = numbers[2]};
    if (t.cluster < 1 || t.cluster > largest_cluster(traits->gpu) || t.items_each < 1 ||
        t.items_each > 2 || t.ahead < 1)
        return INFINITY;
    t = complete(t, node->outputs[0]->shape.dims[1], node->outputs[0]->shape.dims[2]);
    /* There are two states of 16 bytes for each unit, and a barrier for each. */
    int rows = (int)cv_round_up(t.cluster * t.warps * WARP_UNITS, 32);
    *(cv_recurrent_config *)tiling = (cv_recurrent_config){.cluster = t.cluster,
                                                           .warps = (int)t.warps,
                                                           .sequences = t.items_each,
                                                           .ahead = t.ahead,
                                                           .held_tiles = (int)t.held_tiles,
                                                           .state_rows = rows,
                                                           .barriers_at = 32 * rows,
                                                           .shared_bytes = 32 * rows + 16};
    return t.warps <= MOST_WARPS ? cv_plain_cycles(traits, &node, 1) : INFINITY;
}

static cv_status pack_gates(cv_generator *generator, const cv_value *weights, cv_address *packed) {
    int64_t size = weights->shape.dims[1], depth_tiles = cv_ceil_div(size, TILE_DEPTH);
    int64_t count = cv_ceil_div(size, WARP_UNITS) * depth_tiles * TILE_WEIGHTS;
    cv_kernel *kernel = cv_kernel_begin_packing(generator, weights,
                                                (size_t)count * cv_type_size(CV_FLOAT16), packed);
    CV_TRY_ALLOC(kernel);
    cv_define_strided(kernel, "WEIGHTS", weights);
    cv_define_pointer(kernel, "PACKED", *packed, CV_FLOAT16);
    cv_define_size(kernel, "SIZE", size);
    cv_define_size(kernel, "GATES", weights->shape.dims[0] / size);
    cv_define_divisor(kernel, "DEPTH_TILES", depth_tiles);
    return cv_kernel_end(kernel, "tensor/pack_gates.cuh", count / PACKING_THREADS, PACKING_THREADS);
}

static cv_status emit(cv_generator *generator, const void *layer, const void *tiling) {
    const cv_node *node = cv_node_of(layer);
    const cv_recurrent_config *c = tiling;
    cv_address packed;
    CV_TRY(pack_gates(generator, node->inputs[CV_RECURRENT_WEIGHTS], &packed));

    cv_kernel *kernel = cv_kernel_begin(generator);
    CV_TRY_ALLOC(kernel);
    cv_kernel_name(kernel, "recurrent %d,%d,%d", c->cluster, c->sequences, c->ahead);
    CV_DEFINE_CONFIG(kernel, cv_recurrent_config, "CONFIG", c);
    cv_define_cells(kernel, node, true);
    cv_define_pointer(kernel, "WEIGHTS", packed, CV_FLOAT16);
    cv_kernel_set_cluster(kernel, c->cluster);
    kernel->shared_bytes = (unsigned)c->shared_bytes;
    int64_t teams = cv_ceil_div(node->outputs[0]->shape.dims[1], 4 * (int64_t)c->sequences);
    return cv_kernel_end(kernel, "tensor/recurrent.cuh", teams, c->warps * 32);
}

const cv_gpu_method cv_recurrent_method = {
    "recurrent", CV_METHOD_TYPES(cv_node_layer, cv_recurrent_config), cv_match_node, list, fit,
    .emit = emit};
const cv_gpu_operator cv_gpu_tensor_recurrent = {&cv_recurrent_op, suits,
                                                 .methods = {&cv_recurrent_method}};
