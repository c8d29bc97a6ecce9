// The software twin of kernels/intrinsics/bulk_copy.cuh.
#pragma once
#include "warp.h"
static_assert(HAS_BULK_COPY, "this tier lacks these instructions");

DEVICE int same_in_warp(int value) {
    return value;
}

DEVICE bool is_elected() {
    return threadIdx.x % 32 == 0;
}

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
