// What a GPU compiler provides by itself. No standard header is read, which keeps compiling quick.
#pragma once
#include "machine.h"

#ifndef MACHINE_PLACE
#define MACHINE_PLACE
#endif
// Not zero, so that it stays out of .bss: all of that is the kernel's static shared memory.
static MACHINE_PLACE Machine *machine = (Machine *)1;

#define __device__
#define __host__
#define __global__
#define __grid_constant__
#define __constant__ static const
#define __shared__ static
#define __forceinline__ inline
#define __noinline__
#define __align__(bytes) __attribute__((aligned(bytes)))

#define threadIdx (machine->thread)
#define blockIdx (machine->block)
#define blockDim (machine->block_size)
#define gridDim (machine->grid_size)

// The limits of a launch are kept where the entry point can export them.
#define DECLARE_LIMITS(threads, cluster_blocks)                                                    \
    enum { KERNEL_MAX_THREADS = (threads), KERNEL_CLUSTER_BLOCKS = (cluster_blocks) };
#define DECLARE_KERNEL(threads, cluster_blocks)                                                    \
    DECLARE_LIMITS(threads, cluster_blocks) extern "C" void convolt_kernel

#ifdef __MUSA_ARCH__
#pragma GCC poison asm __asm __asm__
#define __launch_bounds__(threads)                                                                 \
    before_kernel();                                                                               \
    DECLARE_LIMITS(threads, 1) extern "C" void

// clang's storage type for halves.
#define __fp16 StoredHalf
struct StoredHalf {
    StoredHalf() = default;
    StoredHalf(float value) : bits(machine->float_to_half(value)) {}
    operator float() const {
        return machine->half_to_float(bits);
    }
    unsigned short bits;
};
#endif

typedef unsigned long size_t;

#define __syncthreads() machine->sync_threads()

inline void __threadfence() {}

// Only one thread runs at a time.
inline int atomicExch(int *address, int value) {
    int old = *address;
    *address = value;
    return old;
}

inline int atomicAdd(int *address, int value) {
    return atomicExch(address, *address + value);
}

inline int atomicMax(int *address, int value) {
    return atomicExch(address, value > *address ? value : *address);
}

#define DEFINE_VECTORS(name, type)                                                                 \
    struct __align__(2 * sizeof(type)) name##2 {                                                   \
        type x, y;                                                                                 \
    };                                                                                             \
    struct __align__(4 * sizeof(type)) name##4 {                                                   \
        type x, y, z, w;                                                                           \
    };                                                                                             \
    inline name##2 make_##name##2(type x, type y) {                                                \
        return {x, y};                                                                             \
    }                                                                                              \
    inline name##4 make_##name##4(type x, type y, type z, type w) {                                \
        return {x, y, z, w};                                                                       \
    }
DEFINE_VECTORS(uint, unsigned)
DEFINE_VECTORS(int, int)
DEFINE_VECTORS(float, float)

#define DEFINE_BIT_CAST(name, to, from)                                                            \
    inline to name(from value) {                                                                   \
        return __builtin_bit_cast(to, value);                                                      \
    }
DEFINE_BIT_CAST(__float_as_uint, unsigned, float)
DEFINE_BIT_CAST(__float_as_int, int, float)
DEFINE_BIT_CAST(__uint_as_float, float, unsigned)
DEFINE_BIT_CAST(__int_as_float, float, int)
DEFINE_BIT_CAST(__double_as_longlong, long long, double)
DEFINE_BIT_CAST(__longlong_as_double, double, long long)

#define DEFINE_MIN_MAX(result, first, second)                                                      \
    inline result min(first a, second b) {                                                         \
        return (result)a < (result)b || b != b ? a : b;                                            \
    }                                                                                              \
    inline result max(first a, second b) {                                                         \
        return (result)a > (result)b || b != b ? a : b;                                            \
    }
DEFINE_MIN_MAX(int, int, int)
DEFINE_MIN_MAX(unsigned, unsigned, unsigned)
DEFINE_MIN_MAX(unsigned, unsigned, int)
DEFINE_MIN_MAX(unsigned, int, unsigned)
DEFINE_MIN_MAX(long long, long long, long long)
DEFINE_MIN_MAX(unsigned long long, unsigned long long, unsigned long long)
DEFINE_MIN_MAX(float, float, float)
DEFINE_MIN_MAX(double, double, double)

inline unsigned __umulhi(unsigned a, unsigned b) {
    return (unsigned long long)a * b >> 32;
}

inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
    return (unsigned __int128)a * b >> 64;
}

template <class T>
inline T __ldg(const T *address) {
    return *address;
}

// Each has a form for double, an overload for float, and a form named with an f.
#define DEFINE_MATH(name, parameters, ...)                                                         \
    inline double name parameters(double) {                                                        \
        return __builtin_##name(__VA_ARGS__);                                                      \
    }                                                                                              \
    inline float name parameters(float) {                                                          \
        return __builtin_##name##f(__VA_ARGS__);                                                   \
    }                                                                                              \
    inline float name##f parameters(float) {                                                       \
        return __builtin_##name##f(__VA_ARGS__);                                                   \
    }
#define ONE_OF(type) (type a)
#define TWO_OF(type) (type a, type b)
#define THREE_OF(type) (type a, type b, type c)
#define UNARY(name) DEFINE_MATH(name, ONE_OF, a)
#define BINARY(name) DEFINE_MATH(name, TWO_OF, a, b)
// clang-format off
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint) UNARY(round) UNARY(nearbyint)
UNARY(sqrt) UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log1p) UNARY(erf)
UNARY(erfc) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh)
UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
BINARY(pow) BINARY(fmod) BINARY(fmax) BINARY(fmin) BINARY(copysign) BINARY(atan2)
DEFINE_MATH(fma, THREE_OF, a, b, c)
// clang-format on
#undef UNARY
#undef BINARY

#define isnan(x) __builtin_isnan(x)
#define isinf(x) __builtin_isinf(x)
#define isfinite(x) __builtin_isfinite(x)
#define signbit(x) __builtin_signbit(x)
#define memcpy __builtin_memcpy
#define __expf expf
#define __logf logf

                    inline int abs(int a) {
    return a < 0 ? -a : a;
}

inline long long llabs(long long a) {
    return a < 0 ? -a : a;
}

inline float rsqrtf(float a) {
    return 1 / sqrtf(a);
}

inline double rsqrt(double a) {
    return 1 / sqrt(a);
}

inline float __fdividef(float a, float b) {
    return a / b;
}

inline float __saturatef(float a) {
    return fminf(fmaxf(a, 0), 1);
}

// The compiler's sanitizer calls these. Each record starts with the place in the source.
struct SourcePlace {
    const char *file;
    int line;
};

extern "C" void __ubsan_handle_type_mismatch_v1(SourcePlace *place, void *) {
    machine->fault("misaligned address", place->file, place->line);
}

extern "C" void __ubsan_handle_out_of_bounds(SourcePlace *place, void *) {
    machine->fault("array index out of bounds", place->file, place->line);
}
