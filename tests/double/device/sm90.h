// The software twin of kernels/intrinsics/sm90.cuh.
#pragma once
#include "sm80.h"
static_assert(__CUDA_ARCH__ == 900, "these instructions need sm_90a");

typedef unsigned long long Barrier;

DEVICE void init_barrier(Barrier *barrier, int arrivals) {
    machine->init_barrier(barrier, arrivals);
}

DEVICE void publish_barriers() {}

DEVICE void arrive(Barrier *barrier) {
    machine->arrive(barrier, 0);
}

DEVICE void arrive_expecting(Barrier *barrier, int bytes) {
    machine->arrive(barrier, bytes);
}

DEVICE void wait_for_phase(Barrier *barrier, int parity) {
    machine->wait_for_phase(barrier, parity);
}

DEVICE void copy_bulk(void *shared, const void *global, int bytes, Barrier *barrier) {
    machine->copy_bulk(shared, global, bytes, barrier);
}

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
    machine->send_to_block(rank, shared, values, barrier);
}

DEVICE void begin_products() {
    machine->sync_warp();
}

DEVICE void end_product_group() {
    machine->end_product_group();
}

template <int PENDING>
DEVICE void wait_for_products() {
    machine->wait_for_products(PENDING);
}

DEVICE void pin_register(float &) {}

template <int Columns>
DEVICE void wgmma_f16(float *sums, const unsigned (&a)[4], const void *b, int offset) {
    machine->wgmma(Operand::F16, Columns, sums, a, (const char *)b + offset);
}

template <int Columns>
DEVICE void wgmma_tf32(float *sums, const unsigned (&a)[4], const void *b, int offset) {
    machine->wgmma(Operand::TF32, Columns, sums, a, (const char *)b + offset);
}
