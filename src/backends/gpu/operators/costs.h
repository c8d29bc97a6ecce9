/* What the planner knows of a card's speed. */
#pragma once

#include "backends/gpu/drivers/gpu.h"
#include "graph/tensor.h"

/* From the data sheets: for one multiprocessor, in one clock cycle. */
typedef struct {
    double cycles_per_microsecond;
    double mma_flops; /* of mma.sync on fp16, with fp32 sums; TF32 has half */
    double warpgroup_flops;
    double fma_flops;
    double memory_bytes;
} cv_gpu_rates;

/* The cost models' coefficients, which bench/fit_costs.c fits to measured kernels. Each counts
 * clock cycles, unless its comment says otherwise. */
// clang-format off
#define CV_GPU_COEFFICIENTS(X)                                                                     \
    X(launch)                                                                                      \
    X(plain_kernel)           /* the least that a kernel with no cost model takes after that */    \
    X(cached_bytes)           /* in a cycle, for tensors that fit the L2 cache */                  \
    X(memory_share)           /* of the data sheet's bandwidth that kernels get */                 \
    X(memory_contention)      /* the share of computing or moving that the other does not hide */  \
    X(gemm_tensor)            /* a factor on the data sheet's time */                              \
    X(gemm_narrowest)         /* columns: fewer take no less time */                               \
    X(gemm_prologue_step)     /* this and the next five are for a slab of an M-tile */             \
    X(gemm_float_split)                                                                            \
    X(gemm_load)                                                                                   \
    X(gemm_strip_load) \
    X(gemm_staged_load)                                                                            \
    X(gemm_weight_read)       /* and for a column */                                               \
    X(gemm_weight_write)      /* for a slab of a column, by the threads */                         \
    X(gemm_tap_reuse)         /* taps that find a pixel in the L1 cache, at most */                \
    X(gemm_l2_bytes)          /* in a cycle */                                                     \
    X(gemm_contention)        /* the share of the other units' time that the busiest does not hide */\
    X(gemm_column)            /* this and the next two are for finishing a column of an M-tile */  \
    X(gemm_column_step)                                                                            \
    X(gemm_split_column)                                                                           \
    X(gemm_warpgroup)                                                                              \
    X(gemm_load_latency)                                                                           \
    X(gemm_crowded_latency)   /* where shared memory leaves little L1 cache */                     \
    X(gemm_resident_latency)  /* of a K-tile whose weights stay */                                 \
    X(gemm_streamed_latency)                                                                       \
    X(gemm_drain)             /* waiting for a K-tile's products */                                \
    X(gemm_first_load)                                                                             \
    X(gemm_column_latency)                                                                         \
    X(gemm_exchange)          /* of the sums of a split K */                                       \
    X(gemm_exchange_column)                                                                        \
    X(gemm_exchange_share)    /* for a column of each block's M-tiles */                           \
    X(gemm_wave)                                                                                   \
    X(gemm_first_weights)     /* bytes in a cycle */                                               \
    X(deep_tensor)            /* as gemm_tensor */                                                 \
    X(deep_k_tile)            /* the least for one */                                              \
    X(deep_latency)           /* of a copy, which the ring's stages share */                       \
    X(deep_l2_bytes)          /* in a cycle, with every multiprocessor busy */                     \
    X(deep_weight_share)      /* what a byte of weights counts for there: all blocks want the same */\
    X(deep_window_share)      /* and a byte of a window */                                         \
    X(deep_column)            /* the least for finishing a column of an M-tile */                  \
    X(deep_column_step)       /* this and the next two are for such a column too */                \
    X(deep_column_byte)                                                                            \
    X(deep_operand_byte)                                                                           \
    X(deep_operand_wait)      /* each time that the registers' operands run out */                 \
    X(deep_first_weights)     /* bytes in a cycle */                                               \
    X(deep_start)                                                                                  \
    X(deep_cluster)                                                                                \
    X(cascade_tensor)         /* as gemm_tensor */                                                 \
    X(cascade_k_tile)         /* the least for one of the head's */                                \
    X(cascade_finish_step)                                                                         \
    X(cascade_l2_bytes)                                                                            \
    X(cascade_tile)                                                                                \
    X(cascade_held_channel)                                                                        \
    X(cascade_normed_channel)                                                                      \
    X(cascade_step)                                                                                \
    X(cascade_refill)         /* for a step with no producer, shared by the ring's spare slots */  \
    X(cascade_chunk)                                                                               \
    X(band_tensor)            /* as gemm_tensor */                                                 \
    X(band_finish_channel)                                                                         \
    X(band_slab)                                                                                   \
    X(band_load)                                                                                   \
    X(band_load_slab)                                                                              \
    X(band_slide)             /* for each instruction of the window */                             \
    X(band_warpgroup)                                                                              \
    X(band_setup)                                                                                  \
    X(band_block)                                                                                  \
    X(band_k_tile_latency)                                                                         \
    X(band_slide_latency)     /* for each instruction of the window */                             \
    X(band_chunk_latency)                                                                          \
    X(tiled_issue)            /* for each instruction */                                           \
    X(tiled_shared)           /* for each access to shared memory */                               \
    X(tiled_l2_bytes)                                                                              \
    X(tiled_fetch)                                                                                 \
    X(tiled_block)
// clang-format on

#define CV_DECLARE_COEFFICIENT(name) double name;

typedef struct {
    const char *name;
    CV_GPU_COEFFICIENTS(CV_DECLARE_COEFFICIENT)
} cv_gpu_coefficients;

/* In cost_profiles.c: for Hopper's kernels, for those on mma.sync, and for Turing's. */
extern const cv_gpu_coefficients cv_wgmma_costs, cv_mma_costs, cv_turing_costs;

/* A card as the planner sees it. */
typedef struct {
    const cv_gpu_info *gpu;
    cv_gpu_rates rates;
    cv_gpu_coefficients costs;
    bool shapes_vary; /* in the plan that is being made */
} cv_gpu_traits;

/* Takes the card's own profile, unless CONVOLT_GPU_PROFILE names another architecture's. */
cv_status cv_describe_traits(const cv_gpu_info *gpu, cv_gpu_traits *traits);

/* Whether three TF32 products beat plain multiply-adds. */
bool cv_splits_floats(const cv_gpu_traits *traits);
/* The cycles that a slab of an M-tile keeps the tensor cores busy for each column, at their peak.
 */
double cv_tensor_cycles(const cv_gpu_traits *traits);
/* A multiprocessor's cycles for each multiply-add outside the tensor cores, with sums of this type.
 * With `in_words`, one takes four pairs of bytes. */
double cv_product_cycles(const cv_gpu_traits *traits, cv_type sum, bool in_words);
/* A launch, and a kernel that computes for `cycles` and moves `bytes` through memory. */
double cv_kernel_cycles(const cv_gpu_traits *traits, double cycles, double bytes);
