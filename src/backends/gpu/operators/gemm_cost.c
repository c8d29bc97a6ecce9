/* The cost model of kernels/tensor/gemm.cuh, in clock cycles. */
#include <math.h>

#include "backends/gpu/operators/gemm_tiling.h"
#include "base/numbers.h"

enum { SLAB_BYTES = 64 * 64, CROWDED_SHARED_BYTES = 160000 };

typedef struct {
    const cv_gpu_traits *traits;
    const cv_gpu_coefficients *costs;
    const cv_gemm *gemm;
    const cv_gemm_config *c;
    bool is_staged, has_strips, is_single;
} model;

/* These two are for a K-tile of one warpgroup. */
static double tensor_cycles(const model *m) {
    return m->costs->gemm_tensor * cv_tensor_cycles(m->traits) * m->c->m_tiles * m->gemm->slabs *
           fmax(m->c->columns, m->costs->gemm_narrowest) * (m->is_single ? 3 : 1);
}

/* Of the instructions that apply a prologue, or split floats. */
static double preparing_cycles(const model *m) {
    int steps = m->gemm->node->prologue.count;
    return m->c->m_tiles * m->gemm->slabs *
           ((steps > 0 ? m->costs->gemm_prologue_step * (steps + 2) : 0) +
            (m->is_single ? m->costs->gemm_float_split : 0));
}

/* wgmma reads the weights for each product, and a warp once for all of them. */
static double l1_cycles(const model *m) {
    const cv_gemm_config *c = m->c;
    double parts = m->is_single ? 2 : 1;
    double reads =
        cv_gpu_has(m->traits->gpu, CV_WARPGROUP_MMA) ? c->m_tiles * (2 * parts - 1) : parts;
    double writes = c->keeps_weights ? 0 : parts / c->warpgroups;
    double loads = m->has_strips ? m->costs->gemm_strip_load * (c->m_tiles + 1) / 3
                                 : c->m_tiles * (m->is_staged ? m->costs->gemm_staged_load
                                                              : m->costs->gemm_load);
    return m->gemm->slabs * (loads + c->columns * (reads * m->costs->gemm_weight_read +
                                                   writes * m->costs->gemm_weight_write));
}

/* What one block takes of a busy multiprocessor, whose limit may be its tensor cores, its L1 and
 * shared memory, L2, or its instructions. */
static double busy_cycles(const model *m) {
    const cv_gpu_coefficients *costs = m->costs;
    const cv_gemm_config *c = m->c;
    double input = c->m_tiles * m->gemm->slabs * SLAB_BYTES /
                   fmin((double)m->gemm->taps, costs->gemm_tap_reuse);
    double l2 = (input + (c->keeps_weights ? 0 : (double)c->ring.slot_bytes / c->warpgroups)) /
                costs->gemm_l2_bytes;
    double tensor = tensor_cycles(m), preparing = preparing_cycles(m), l1 = l1_cycles(m);
    double busiest = fmax(fmax(tensor, preparing), fmax(l1, l2));
    double k_tile = busiest + costs->gemm_contention * (tensor + preparing + l1 + l2 - busiest);
    double column = costs->gemm_column + costs->gemm_column_step * m->gemm->node->epilogue.count +
                    (c->split > 1 ? costs->gemm_split_column * (1 - 5.0 / 6 / c->split) : 0);
    return c->warpgroups *
           (c->k_tiles * k_tile + c->m_tiles * c->columns * column + costs->gemm_warpgroup);
}

/* What one block takes on an idle multiprocessor, where nothing hides its latencies. */
static double alone_cycles(const model *m) {
    const cv_gpu_coefficients *costs = m->costs;
    const cv_gemm_config *c = m->c;
    bool crowds_l1 = c->shared_bytes * c->blocks_per_sm > CROWDED_SHARED_BYTES;
    double load =
        c->ahead >= c->k_tiles || m->is_staged
            ? 0
            : (crowds_l1 ? costs->gemm_crowded_latency : costs->gemm_load_latency) / c->ahead;
    double k_tile = hypot(tensor_cycles(m) + preparing_cycles(m),
                          c->ring.stages < c->k_tiles ? costs->gemm_streamed_latency
                                                      : costs->gemm_resident_latency) +
                    (c->overlaps ? 0 : costs->gemm_drain);
    double exchange =
        costs->gemm_exchange + c->columns * (costs->gemm_exchange_column * c->warpgroups +
                                             costs->gemm_exchange_share * c->split * c->m_tiles);
    return c->k_tiles * fmax(k_tile, load) + (m->is_staged ? 0 : costs->gemm_first_load) +
           costs->gemm_column_latency * c->m_tiles * c->columns + (c->split > 1 ? exchange : 0);
}

double cv_gemm_cycles(const cv_gpu_traits *traits, const cv_gemm *gemm,
                      const cv_gemm_tiling *tiling) {
    const cv_gpu_info *gpu = traits->gpu;
    const cv_gemm_config *c = &tiling->config;
    model m = {traits,
               &traits->costs,
               gemm,
               c,
               tiling->route.staged_tiles > 0,
               tiling->route.has_strips,
               gemm->storage == CV_FLOAT32};
    /* A cluster stays within one group of multiprocessors, so large ones leave some idle. */
    int64_t usable = c->split > 2 && cv_gpu_has(gpu, CV_CLUSTERS)
                         ? cv_max(1, gpu->multiprocessors * 10 / 11)
                         : gpu->multiprocessors;
    cv_gemm_rows rows = cv_divide_rows(gemm, tiling);
    int64_t blocks = cv_ceil_div(rows.blocks * c->column_tiles * gemm->groups * c->split, usable);
    double rounds = (double)cv_ceil_div(rows.tiles, rows.blocks);
    double waves = (double)cv_ceil_div(blocks, c->blocks_per_sm);
    double throughput = rounds * (double)blocks * busy_cycles(&m);
    double latency = rounds * waves * alone_cycles(&m) + m.costs->gemm_wave * (waves - 1);
    /* Where no block can start early, the first weights are waited for. */
    bool starts_early = cv_gpu_has(gpu, CV_DEPENDENT_LAUNCH);
    double first_blocks = !starts_early               ? (double)cv_min(blocks, c->blocks_per_sm)
                          : blocks < c->blocks_per_sm ? 0
                                                      : (double)blocks;
    return cbrt(throughput * throughput * throughput + latency * latency * latency) +
           first_blocks * c->ring.stages * c->ring.slot_bytes / m.costs->gemm_first_weights;
}
