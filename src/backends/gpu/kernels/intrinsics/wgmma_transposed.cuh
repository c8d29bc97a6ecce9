// Hopper's warpgroup product with a right operand that lies by rows, as attention's values do.
#pragma once
#include "intrinsics/wgmma_shared.cuh"

// clang-format off
#define TRANSPOSED_WGMMA(columns, operands)                                                        \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32.f16.f16"                    \
                 " {" NAMES_OF_##columns "}, " operands ", 1, 1, 1, 1;"                            \
                 : SUMS_OF_##columns("+f")                                                         \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(describe_matrix(b, offset)))
// clang-format on

// As wgmma_f16, where each of 16 swizzled lines at `b + offset` holds the columns for one depth.
template <int Columns>
DEVICE void wgmma_transposed(float *sums, const unsigned (&a)[4], const void *b, int offset) {
    static_assert(Columns == 32 || Columns == 64, "there is no such product");
    if constexpr (Columns == 32)
        TRANSPOSED_WGMMA(32, "{%16, %17, %18, %19}, %20");
    else
        TRANSPOSED_WGMMA(64, "{%32, %33, %34, %35}, %36");
}

DEVICE void pin_register(unsigned &word) {
    asm volatile("" : "+r"(word)::"memory");
}

DEVICE bool any_in_warp(bool holds) {
    return __any_sync(0xffffffffu, holds);
}
