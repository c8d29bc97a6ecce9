// The software twin of kernels/intrinsics/clusters.cuh.
#pragma once
#include "bulk_copy.h"
static_assert(HAS_CLUSTERS, "this tier lacks these instructions");

#define CLUSTER_KERNEL(threads, blocks_per_sm, blocks) DECLARE_KERNEL(threads, blocks)

DEVICE void cluster_arrive() {
    machine->cluster_arrive();
}

DEVICE void cluster_wait() {
    machine->cluster_wait();
}

DEVICE void sync_cluster() {
    cluster_arrive();
    cluster_wait();
}

DEVICE void send_to_block(int rank, void *shared, const float *values, Barrier *barrier) {
    machine->send_to_block(rank, shared, values, 16, barrier);
}

DEVICE void arrive_in_block(int rank, Barrier *barrier) {
    machine->arrive_in_block(rank, barrier);
}

DEVICE void copy_to_blocks(int blocks, void *shared, const void *global, int bytes,
                           Barrier *barrier) {
    for (int rank = 0; rank < blocks; rank++)
        machine->send_to_block(rank, shared, global, bytes, barrier);
}
