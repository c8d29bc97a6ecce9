// Hopper's warpgroup products.
#pragma once
#include "intrinsics/warp.cuh"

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

DEVICE void pin_register(int &sum) {
    asm volatile("" : "+r"(sum)::"memory");
}

// Describes a matrix whose columns are 128-byte lines with the 128-byte swizzle.
DEVICE unsigned long long describe_matrix(const void *shared, int offset) {
    const unsigned long long swizzle_128 = 1ull << 62, stride_1024 = 64ull << 32;
    return swizzle_128 | stride_1024 | (shared_address(shared) >> 4) + (1 << 16 | offset >> 4);
}

// As mma_f16 and its kin for each of four warps, over Columns / 8 groups of columns, with four
// sums for each. `b + offset` is 32 bytes of depth within column 0, as if there were no swizzle.
// A constant offset costs one addition.
template <int Columns>
DEVICE void wgmma_f16(float *sums, const unsigned (&a)[4], const void *b, int offset);
template <int Columns>
DEVICE void wgmma_tf32(float *sums, const unsigned (&a)[4], const void *b, int offset);
template <int Columns>
DEVICE void wgmma_u8(int *sums, const unsigned (&a)[4], const void *b, int offset);
template <int Columns>
DEVICE void wgmma_e4m3(float *sums, const unsigned (&a)[4], const void *b, int offset);

// clang-format off
#define SUMS_4(kind, i) kind(sums[i]), kind(sums[(i) + 1]), kind(sums[(i) + 2]), kind(sums[(i) + 3])
#define SUMS_16(kind, i) SUMS_4(kind, i), SUMS_4(kind, (i) + 4), SUMS_4(kind, (i) + 8), SUMS_4(kind, (i) + 12)
#define SUMS_OF_32(kind) SUMS_16(kind, 0)
#define SUMS_OF_64(kind) SUMS_OF_32(kind), SUMS_16(kind, 16)
#define SUMS_OF_128(kind) SUMS_OF_64(kind), SUMS_16(kind, 32), SUMS_16(kind, 48)
#define NAMES_0 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define NAMES_16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define NAMES_32 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define NAMES_48 ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"

#define DEFINE_WGMMA(name, Sum, kind, types, options, columns, sum_names, operand_names)           \
    template <>                                                                                    \
    DEVICE void name<columns>(Sum *sums, const unsigned (&a)[4], const void *b, int offset) {      \
        asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns types " {" sum_names "}, "       \
                     operand_names options                                                         \
                     : SUMS_OF_##columns(kind)                                                     \
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(describe_matrix(b, offset))); \
    }
#define DEFINE_WGMMAS(...)                                                                         \
    DEFINE_WGMMA(wgmma_f16, float, "+f", "k16.f32.f16.f16", ", 1, 1, 1, 0;", __VA_ARGS__)          \
    DEFINE_WGMMA(wgmma_tf32, float, "+f", "k8.f32.tf32.tf32", ", 1, 1, 1;", __VA_ARGS__)           \
    DEFINE_WGMMA(wgmma_u8, int, "+r", "k32.s32.u8.s8", ", 1;", __VA_ARGS__)                        \
    DEFINE_WGMMA(wgmma_e4m3, float, "+f", "k32.f32.e4m3.e4m3", ", 1, 1, 1;", __VA_ARGS__)

DEFINE_WGMMAS(32, NAMES_0, "{%16, %17, %18, %19}, %20")
DEFINE_WGMMAS(64, NAMES_0 NAMES_16, "{%32, %33, %34, %35}, %36")
DEFINE_WGMMAS(128, NAMES_0 NAMES_16 NAMES_32 NAMES_48, "{%64, %65, %66, %67}, %68")
// clang-format on
