// The software twin of kernels/intrinsics/cuda.cuh.
#pragma once

#define DEVICE inline
#define KERNEL(threads, blocks_per_sm) DECLARE_KERNEL(threads, 1)

struct half {
    unsigned short bits;
};

DEVICE float half_to_float(half value) {
    return machine->half_to_float(value.bits);
}

DEVICE half float_to_half(float value) {
    return {machine->float_to_half(value)};
}

DEVICE unsigned pack_halves(float low, float high) {
    return float_to_half(low).bits | (unsigned)float_to_half(high).bits << 16;
}

DEVICE void unpack_halves(unsigned pair, float &low, float &high) {
    low = machine->half_to_float(pair & 0xffff);
    high = machine->half_to_float(pair >> 16);
}

DEVICE float max_or_nan(float a, float b) {
    return a > b || a != a ? a : b;
}

DEVICE float min_or_nan(float a, float b) {
    return a < b || a != a ? a : b;
}

DEVICE float flushed(float x) {
    return fabsf(x) < 0x1p-126f ? copysignf(0, x) : x;
}

DEVICE float quick_exp2(float x) {
    return flushed(exp2f(x));
}

// As inexact as the card may be.
DEVICE float quick_divide(float a, float b) {
    return a / b * (1 - 0x1p-23f);
}

DEVICE float quick_reciprocal(float x) {
    return flushed(1 / flushed(x));
}

template <class T>
DEVICE T load_constant(const T *address) {
    return *address;
}

DEVICE char *shared_memory() {
    return machine->dynamic_shared;
}

DEVICE void start_dependents() {}

DEVICE void wait_for_inputs() {
    machine->wait_for_inputs();
}
