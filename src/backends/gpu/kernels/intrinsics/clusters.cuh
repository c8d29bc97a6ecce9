// Blocks that run together, and write to each other's shared memory.
#pragma once
#include "intrinsics/bulk_copy.cuh"

// A kernel whose clusters are `blocks` consecutive blocks along z.
#define CLUSTER_KERNEL(threads, blocks_per_sm, blocks)                                             \
    extern "C" __global__ void __cluster_dims__(1, 1, blocks)                                      \
        __launch_bounds__(threads, blocks_per_sm) convolt_kernel

// The two halves of a barrier for every thread of the cluster. It orders no memory.
DEVICE void cluster_arrive() {
    asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}

DEVICE void cluster_wait() {
    asm volatile("barrier.cluster.wait;" ::: "memory");
}

// As __syncthreads, for the whole cluster and its writes to device memory.
DEVICE void sync_cluster() {
    asm volatile("barrier.cluster.arrive.release; barrier.cluster.wait.acquire;" ::: "memory");
}

// Stores 16 bytes in the shared memory of the cluster's block `rank`, and counts them on its
// barrier. Both pointers name the place in the caller's own block.
DEVICE void send_to_block(int rank, void *shared, const float *values, Barrier *barrier) {
    asm volatile("{ .reg .b32 target, counter;\n"
                 "mapa.shared::cluster.u32 target, %0, %2;\n"
                 "mapa.shared::cluster.u32 counter, %1, %2;\n"
                 "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32"
                 " [target], {%3, %4, %5, %6}, [counter]; }" ::"r"(shared_address(shared)),
                 "r"(shared_address(barrier)), "r"(rank), "f"(values[0]), "f"(values[1]),
                 "f"(values[2]), "f"(values[3])
                 : "memory");
}

DEVICE void arrive_in_block(int rank, Barrier *barrier) {
    asm volatile(
        "{ .reg .b32 counter;\n"
        "mapa.shared::cluster.u32 counter, %0, %1;\n"
        "mbarrier.arrive.shared::cluster.b64 _, [counter]; }" ::"r"(shared_address(barrier)),
        "r"(rank)
        : "memory");
}

// As copy_bulk, to the same place in each of the cluster's first `blocks`, from one read.
DEVICE void copy_to_blocks(int blocks, void *shared, const void *global, int bytes,
                           Barrier *barrier) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".multicast::cluster [%0], [%1], %2, [%3], %4;" ::"r"(shared_address(shared)),
                 "l"(global), "r"(bytes), "r"(shared_address(barrier)),
                 "h"((unsigned short)((1 << blocks) - 1))
                 : "memory");
}
