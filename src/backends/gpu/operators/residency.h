/* What the blocks of a tensor-core kernel can have of a multiprocessor. */
#pragma once

#include "backends/gpu/drivers/gpu.h"
#include "base/numbers.h"

#define CV_RESERVED_SHARED_BYTES 1024 /* the driver's, in each block */

/* The shared memory that each block can have, with this many on a multiprocessor. */
static inline int cv_shared_bytes_each(const cv_gpu_info *gpu, int blocks_per_sm) {
    return (gpu->shared_bytes + CV_RESERVED_SHARED_BYTES) / blocks_per_sm -
           CV_RESERVED_SHARED_BYTES;
}

/* Takes `bytes` after the `used` ones, and returns where they start. */
static inline int cv_take_shared(int *used, int64_t bytes) {
    int at = *used;
    *used += (int)cv_round_up(bytes, 128);
    return at;
}

/* The rest is about the ring of kernels/tensor/weight_stream.cuh. */

static inline bool cv_ring_uses_registers(const cv_gpu_info *gpu) {
    return !cv_gpu_has(gpu, CV_BULK_COPY) && !cv_gpu_has(gpu, CV_ASYNC_COPY);
}

/* A ring through registers gains nothing from more, unless it then holds every step. */
static inline int cv_fewest_stages(const cv_gpu_info *gpu, int steps) {
    return (int)cv_min(steps, cv_ring_uses_registers(gpu) ? 2 : 3);
}

/* For each thread of a block that streams its weights. */
static inline int cv_ring_registers(const cv_gpu_info *gpu, int slot_bytes, int warpgroups) {
    return cv_ring_uses_registers(gpu)
               ? 4 * (int)cv_ceil_div(slot_bytes, 2048 * (int64_t)warpgroups)
               : 0;
}

/* Enough for the deepest ring, and for one barrier more at the end. */
static inline int cv_barrier_bytes(const cv_gpu_info *gpu) {
    return cv_gpu_has(gpu, CV_BULK_COPY) ? 1024 : 0;
}
