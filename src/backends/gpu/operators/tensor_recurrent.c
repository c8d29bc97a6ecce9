/* LSTM and GRU on the tensor cores. See kernels/tensor/recurrent.cuh. */
#include "backends/gpu/operators/portable/portable.h"
#include "backends/gpu/operators/tuning.h"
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
    return traits->half_precision && cv_gpu_has(traits->gpu, CV_WARP_MMA) &&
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
static team form_team(const cv_gpu_info *gpu, int64_t batch, int64_t size) {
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
    team forced = t;
    if (cv_tuning_override("recurrent",
                           (int *[]){&forced.cluster, &forced.items_each, &forced.ahead}, 3) &&
        forced.cluster >= 1 && forced.cluster <= largest_cluster(gpu) &&
        (forced.items_each == 1 || forced.items_each == 2) && forced.ahead >= 1 &&
        complete(forced, batch, size).warps <= MOST_WARPS)
        t = forced;
    return complete(t, batch, size);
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

static cv_status generate(cv_generator *generator, const cv_node *node) {
    const int64_t *dims = node->outputs[0]->shape.dims;
    team t = form_team(generator->traits.gpu, dims[1], dims[2]);
    cv_address packed;
    CV_TRY(pack_gates(generator, node->inputs[CV_RECURRENT_WEIGHTS], &packed));

    cv_kernel *kernel = cv_kernel_begin(generator);
    CV_TRY_ALLOC(kernel);
    cv_kernel_name(kernel, "recurrent %d,%d,%d", t.cluster, t.items_each, t.ahead);
    cv_define_cells(kernel, node, true);
    cv_define_pointer(kernel, "WEIGHTS", packed, CV_FLOAT16);
    cv_define(kernel, "CLUSTER", t.cluster);
    cv_define(kernel, "ITEMS_EACH", t.items_each);
    cv_define(kernel, "AHEAD", t.ahead);
    cv_define(kernel, "HELD_TILES", t.held_tiles);
    kernel->cluster = (unsigned)t.cluster;
    /* Two states of 16 bytes for each unit, and their barriers. */
    kernel->shared_bytes = (unsigned)(32 * cv_round_up(t.cluster * t.warps * WARP_UNITS, 32) + 16);
    return cv_kernel_end(kernel, "tensor/recurrent.cuh", t.count, (int)t.warps * 32);
}

const cv_gpu_operator cv_gpu_tensor_recurrent = {&cv_recurrent_op, suits, .generate = generate};
