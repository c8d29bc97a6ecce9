// The prelude for NVIDIA cards: all that portable kernels need from a vendor.
#pragma once

#define DEVICE __device__ __forceinline__
#define KERNEL(threads, blocks_per_sm)                                                             \
    extern "C" __global__ void __launch_bounds__(threads, blocks_per_sm) convolt_kernel

// Storage only: arithmetic is done in float.
struct half {
    unsigned short bits;
};

DEVICE float half_to_float(half value) {
    float result;
    asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(value.bits));
    return result;
}

DEVICE half float_to_half(float value) {
    half result;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
    return result;
}

// Two halves in one word, `low` at the lower address.
DEVICE unsigned pack_halves(float low, float high) {
#if HAS_PAIRED_MATH
    unsigned pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
#else
    return float_to_half(low).bits | (unsigned)float_to_half(high).bits << 16;
#endif
}

DEVICE void unpack_halves(unsigned pair, float &low, float &high) {
    asm("{ .reg .b16 l, h; mov.b32 {l, h}, %2; cvt.f32.f16 %0, l; cvt.f32.f16 %1, h; }"
        : "=f"(low), "=f"(high)
        : "r"(pair));
}

#if HAS_FP8_MMA
#define HAS_FLOAT8_CONVERSIONS 1

// See common/float8.cuh.
DEVICE unsigned short pack_float8s(float low, float high) {
    unsigned short pair;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    return pair;
}

DEVICE void unpack_float8s(unsigned short pair, float &low, float &high) {
    unsigned halves;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair));
    unpack_halves(halves, low, high);
}
#endif

// Unlike fmaxf and fminf, these give NaN if either argument is.
DEVICE float max_or_nan(float a, float b) {
#if HAS_PAIRED_MATH
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
#else
    return a > b || a != a ? a : b;
#endif
}

DEVICE float min_or_nan(float a, float b) {
#if HAS_PAIRED_MATH
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
#else
    return a < b || a != a ? a : b;
#endif
}

// Within two units in the last place; tiny results flush to zero.
DEVICE float quick_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

DEVICE float quick_reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// Within two units in the last place, over the whole range, and with no branch.
DEVICE float quick_divide(float a, float b) {
    asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

// common/bytes.cuh says what these do.
#if __CUDA_ARCH__ >= 720
#define HAS_BYTE_INSTRUCTIONS

DEVICE unsigned permute_bytes(unsigned first, unsigned second, unsigned selector) {
    return __byte_perm(first, second, selector);
}

DEVICE int dot_bytes(unsigned inputs, unsigned weights, int sum) {
    asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(inputs), "r"(weights));
    return sum;
}

DEVICE unsigned char round_to_byte(float x) {
    unsigned byte;
    asm("cvt.rni.sat.u8.f32 %0, %1;" : "=r"(byte) : "f"(x));
    __builtin_assume(byte < 256);
    return byte;
}

DEVICE unsigned pack_bytes(float a, float b, float c, float d) {
    unsigned word;
    asm("{ .reg .s32 a, b, c, d, high; cvt.rni.s32.f32 a, %1; cvt.rni.s32.f32 b, %2;"
        "cvt.rni.s32.f32 c, %3; cvt.rni.s32.f32 d, %4; cvt.pack.sat.u8.s32.b32 high, d, c, 0;"
        "cvt.pack.sat.u8.s32.b32 %0, b, a, high; }"
        : "=r"(word)
        : "f"(a), "f"(b), "f"(c), "f"(d));
    return word;
}

// A float of this size has no fraction. The additions are never joined to a product before them.
DEVICE float round_and_add(float x, float whole) {
    constexpr float ROUNDER = 0x1.8p23f;
    return __fadd_rn(__fadd_rn(x, ROUNDER), whole - ROUNDER);
}
#endif

// For memory that no kernel of the run writes. The load may be moved past stores.
template <class T>
DEVICE T load_constant(const T *address) {
    return __ldg(address);
}

// The block's dynamic shared memory.
DEVICE char *shared_memory() {
    extern __shared__ __align__(1024) char dynamic_shared[];
    return dynamic_shared;
}

// Lets the kernels that follow start, and fetch their constants while this one runs.
DEVICE void start_dependents() {
#if HAS_DEPENDENT_LAUNCH
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Until this returns, a thread may read constants only, and may not write device memory.
DEVICE void wait_for_inputs() {
#if HAS_DEPENDENT_LAUNCH
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
