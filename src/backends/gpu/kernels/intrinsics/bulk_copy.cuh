// The copy engine (TMA), and the barriers that count its bytes.
#pragma once
#include "intrinsics/warp.cuh"

// Shows the compiler that a warp's threads agree, so that addresses stay in uniform registers.
DEVICE int same_in_warp(int value) {
    return __shfl_sync(0xffffffffu, value, 0);
}

// True for one thread of a whole warp. The instructions here are a warp's, so unless the compiler
// knows that one thread runs them, it wraps each in a loop over the threads.
DEVICE bool is_elected() {
    unsigned elected;
    asm volatile("{ .reg .pred one; elect.sync _|one, 0xffffffff; selp.b32 %0, 1, 0, one; }"
                 : "=r"(elected));
    return elected;
}

// A barrier in shared memory. A phase ends when all arrivals and all expected bytes have come.
typedef unsigned long long Barrier;

DEVICE void init_barrier(Barrier *barrier, int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)),
                 "r"(arrivals)
                 : "memory");
}

// Follows init_barrier, so that the copy engine and the cluster see the barriers.
DEVICE void publish_barriers() {
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

DEVICE void arrive(Barrier *barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier))
                 : "memory");
}

DEVICE void arrive_expecting(Barrier *barrier, int bytes) {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)),
        "r"(bytes)
        : "memory");
}

// Waits for the end of the phase whose number has this parity. Phases count from 0.
DEVICE void wait_for_phase(Barrier *barrier, int parity) {
    asm volatile("{ .reg .pred done;\n"
                 "retry: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
                 "@!done bra retry; }" ::"r"(shared_address(barrier)),
                 "r"(parity)
                 : "memory");
}

// One thread has the copy engine (TMA) move `bytes`, a multiple of 16, and count them on `barrier`.
DEVICE void copy_bulk(void *shared, const void *global, int bytes, Barrier *barrier) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1], %2, [%3];" ::"r"(shared_address(shared)),
                 "l"(global), "r"(bytes), "r"(shared_address(barrier))
                 : "memory");
}
