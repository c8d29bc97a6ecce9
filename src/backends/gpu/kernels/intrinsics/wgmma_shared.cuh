// Hopper's warpgroup products with both operands in shared memory, and what a kernel needs to give
// its warpgroups different jobs.
#pragma once
#include "intrinsics/wgmma.cuh"

// A warpgroup's threads each keep this many registers, a multiple of 8. Those that one gives up,
// another can take. Each job must be one branch of a single `if`.
template <int Registers>
DEVICE void give_up_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}

template <int Registers>
DEVICE void take_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}

// Follows a thread's stores to shared memory that wgmma will read, and comes before the barrier.
DEVICE void publish_to_products() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// clang-format off
#define NAMES_64 ", %64, %65, %66, %67, %68, %69, %70, %71" \
                 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define NAMES_80 ", %80, %81, %82, %83, %84, %85, %86, %87" \
                 ", %88, %89, %90, %91, %92, %93, %94, %95"
#define NAMES_96 ", %96, %97, %98, %99, %100, %101, %102, %103" \
                 ", %104, %105, %106, %107, %108, %109, %110, %111"
#define NAMES_112 ", %112, %113, %114, %115, %116, %117, %118, %119" \
                 ", %120, %121, %122, %123, %124, %125, %126, %127"
#define NAMES_OF_32 NAMES_0
#define NAMES_OF_64 NAMES_OF_32 NAMES_16
#define NAMES_OF_96 NAMES_OF_64 NAMES_32
#define NAMES_OF_128 NAMES_OF_96 NAMES_48
#define NAMES_OF_160 NAMES_OF_128 NAMES_64
#define NAMES_OF_192 NAMES_OF_160 NAMES_80
#define NAMES_OF_224 NAMES_OF_192 NAMES_96
#define NAMES_OF_256 NAMES_OF_224 NAMES_112
#define NAMES_OF_48 NAMES_OF_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define NAMES_OF_80 NAMES_OF_64 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define NAMES_OF_112 NAMES_OF_96 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define SUMS_OF_48(kind) SUMS_OF_32(kind), SUMS_4(kind, 16), SUMS_4(kind, 20)
#define SUMS_OF_80(kind) SUMS_OF_64(kind), SUMS_4(kind, 32), SUMS_4(kind, 36)
#define SUMS_OF_112(kind) SUMS_OF_96(kind), SUMS_4(kind, 48), SUMS_4(kind, 52)
#define SUMS_OF_96(kind) SUMS_OF_64(kind), SUMS_16(kind, 32)
#define SUMS_OF_160(kind) SUMS_OF_128(kind), SUMS_16(kind, 64)
#define SUMS_OF_192(kind) SUMS_OF_160(kind), SUMS_16(kind, 80)
#define SUMS_OF_224(kind) SUMS_OF_192(kind), SUMS_16(kind, 96)
#define SUMS_OF_256(kind) SUMS_OF_224(kind), SUMS_16(kind, 112)

#define SHARED_WGMMA(columns, matrices, flag, kind, types, options)                                \
    asm volatile("{ .reg .pred adds; setp.ne.b32 adds, " flag ", 0;\n"                             \
                 "wgmma.mma_async.sync.aligned.m64n" #columns types                                \
                 " {" NAMES_OF_##columns "}, " matrices ", adds" options "; }"                     \
                 : SUMS_OF_##columns(kind)                                                         \
                 : "l"(describe_matrix(a, a_offset)), "l"(describe_matrix(b, b_offset)),           \
                   "r"((int)adds))
#define SHARED_WGMMAS(columns, matrices, flag)                                                     \
    if constexpr (Columns == columns && sizeof(Element) == 2)                                      \
        SHARED_WGMMA(columns, matrices, flag, "+f", "k16.f32.f16.f16", ", 1, 1, 0, 0");            \
    else if constexpr (Columns == columns && Sum(0.5) == 0)                                        \
        SHARED_WGMMA(columns, matrices, flag, "+r", "k32.s32.u8.s8", "");                          \
    else if constexpr (Columns == columns)                                                         \
        SHARED_WGMMA(columns, matrices, flag, "+f", "k32.f32.e4m3.e4m3", ", 1, 1");

// As wgmma_f16, wgmma_u8 or wgmma_e4m3, with 64 rows at `a + a_offset` that lie as the columns do.
// They may start at any line of a swizzle pattern. Unless it `adds`, the product replaces the sums.
template <int Columns, class Element = half, class Sum>
DEVICE void wgmma_shared(Sum *sums, const void *a, int a_offset, const void *b, int b_offset,
                         bool adds) {
    static_assert(Columns % (Columns < 128 ? 16 : 32) == 0 && Columns >= 32 && Columns <= 256, "there is no such product");
    SHARED_WGMMAS(32, "%16, %17", "%18")
    SHARED_WGMMAS(48, "%24, %25", "%26")
    SHARED_WGMMAS(64, "%32, %33", "%34")
    SHARED_WGMMAS(80, "%40, %41", "%42")
    SHARED_WGMMAS(96, "%48, %49", "%50")
    SHARED_WGMMAS(112, "%56, %57", "%58")
    SHARED_WGMMAS(128, "%64, %65", "%66")
    SHARED_WGMMAS(160, "%80, %81", "%82")
    SHARED_WGMMAS(192, "%96, %97", "%98")
    SHARED_WGMMAS(224, "%112, %113", "%114")
    SHARED_WGMMAS(256, "%128, %129", "%130")
}
// clang-format on
