// Hopper's warpgroup products, bulk copies, barriers and clusters.
#pragma once
#include "intrinsics/sm80.cuh"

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

// Products of a warpgroup run in the background between these calls.
DEVICE void begin_products() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

DEVICE void end_product_group() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int PENDING>
DEVICE void wait_for_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Keeps the compiler from moving a use of `sum` across the calls above.
DEVICE void pin_register(float &sum) {
    asm volatile("" : "+f"(sum)::"memory");
}

// Describes a matrix whose columns are 128-byte lines with the 128-byte swizzle.
DEVICE unsigned long long describe_matrix(const void *shared, int offset) {
    const unsigned long long swizzle_128 = 1ull << 62, stride_1024 = 64ull << 32;
    return swizzle_128 | stride_1024 | (shared_address(shared) >> 4) + (1 << 16 | offset >> 4);
}

// As mma_f16 and mma_tf32 for each of four warps, over Columns / 8 groups of columns, with four
// sums for each. `b + offset` is 32 bytes of depth within column 0, as if there were no swizzle.
// A constant offset costs one addition.
template <int Columns>
DEVICE void wgmma_f16(float *sums, const unsigned (&a)[4], const void *b, int offset);
template <int Columns>
DEVICE void wgmma_tf32(float *sums, const unsigned (&a)[4], const void *b, int offset);

// clang-format off
#define SUMS_4(i) "+f"(sums[i]), "+f"(sums[(i) + 1]), "+f"(sums[(i) + 2]), "+f"(sums[(i) + 3])
#define SUMS_16(i) SUMS_4(i), SUMS_4((i) + 4), SUMS_4((i) + 8), SUMS_4((i) + 12)
#define NAMES_0 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define NAMES_16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define NAMES_32 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define NAMES_48 ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"

#define DEFINE_WGMMA(name, columns, types, options, sum_names, operand_names, ...)                 \
    template <>                                                                                    \
    DEVICE void name<columns>(float *sums, const unsigned (&a)[4], const void *b, int offset) {                \
        asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns types " {" sum_names "}, "       \
                     operand_names options                                                         \
                     : __VA_ARGS__                                                                 \
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(describe_matrix(b, offset)));       \
    }
#define DEFINE_WGMMAS(columns, ...)                                                                \
    DEFINE_WGMMA(wgmma_f16, columns, "k16.f32.f16.f16", ", 1, 1, 1, 0;", __VA_ARGS__)              \
    DEFINE_WGMMA(wgmma_tf32, columns, "k8.f32.tf32.tf32", ", 1, 1, 1;", __VA_ARGS__)

DEFINE_WGMMAS(32, NAMES_0, "{%16, %17, %18, %19}, %20", SUMS_16(0))
DEFINE_WGMMAS(64, NAMES_0 NAMES_16, "{%32, %33, %34, %35}, %36", SUMS_16(0), SUMS_16(16))
DEFINE_WGMMAS(128, NAMES_0 NAMES_16 NAMES_32 NAMES_48, "{%64, %65, %66, %67}, %68",
              SUMS_16(0), SUMS_16(16), SUMS_16(32), SUMS_16(48))
// clang-format on
