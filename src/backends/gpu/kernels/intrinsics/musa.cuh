// The prelude for Moore Threads cards: the names of cuda.cuh, in plain C++ with no header.
#pragma once

#define DEVICE __device__ __forceinline__
// A request for resident blocks is tuned to NVIDIA's register file, so it is not passed on.
#define KERNEL(threads, blocks_per_sm)                                                             \
    extern "C" __global__ void __launch_bounds__(threads) convolt_kernel

struct half {
    unsigned short bits;
};

DEVICE float half_to_float(half value) {
    __fp16 stored;
    __builtin_memcpy(&stored, &value, sizeof stored);
    return stored;
}

DEVICE half float_to_half(float value) {
    __fp16 stored = value;
    half result;
    __builtin_memcpy(&result, &stored, sizeof result);
    return result;
}

DEVICE unsigned pack_halves(float low, float high) {
    return float_to_half(low).bits | (unsigned)float_to_half(high).bits << 16;
}

DEVICE void unpack_halves(unsigned pair, float &low, float &high) {
    low = half_to_float({(unsigned short)pair});
    high = half_to_float({(unsigned short)(pair >> 16)});
}

DEVICE float max_or_nan(float a, float b) {
    return a > b || a != a ? a : b;
}

DEVICE float min_or_nan(float a, float b) {
    return a < b || a != a ? a : b;
}

DEVICE float quick_exp2(float x) {
    return exp2f(x);
}

DEVICE float quick_reciprocal(float x) {
    return 1 / x;
}

DEVICE float quick_divide(float a, float b) {
    return a / b;
}

template <class T>
DEVICE T load_constant(const T *address) {
    return *address;
}

DEVICE char *shared_memory() {
    extern __shared__ __align__(16) char dynamic_shared[];
    return dynamic_shared;
}

// Kernels run strictly in order.
DEVICE void start_dependents() {}
DEVICE void wait_for_inputs() {}
