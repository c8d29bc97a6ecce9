// The elementwise functions of graph/expression.h, under the names that the host prints.
#pragma once
#include "common/float8.cuh"
#if HAS_WARP_MMA
#include "intrinsics/warp.cuh"
#endif

template <class T>
constexpr bool is_real = T(0.5) != T(0) && T(0.5) != T(1);

template <class T>
DEVICE T extreme(bool highest) {
    if constexpr (is_real<T>) {
        return (T)double_from_bits(highest ? 0x7ffull << 52 : 0xfffull << 52);
    } else {
        constexpr bool is_signed = T(-1) < T(0);
        T most = is_signed ? T((1ull << (8 * sizeof(T) - 1)) - 1) : T(-1);
        return highest ? most : is_signed ? T(-most - 1) : T(0);
    }
}

DEVICE float negative_infinity() {
    return __uint_as_float(0xff800000u);
}

#define UNARY(name, result)                                                                        \
    template <class T>                                                                             \
    DEVICE auto fn_##name(T x) {                                                                   \
        return result;                                                                             \
    }
#define BINARY(name, result)                                                                       \
    template <class T>                                                                             \
    DEVICE auto fn_##name(T a, T b) {                                                              \
        return result;                                                                             \
    }
// Floats keep their own precision, and every other type goes through double.
#define FROM_LIBRARY(name, function)                                                               \
    DEVICE float fn_##name(float x) {                                                              \
        return function##f(x);                                                                     \
    }                                                                                              \
    UNARY(name, function((double)x))

// clang-format off
FROM_LIBRARY(floor, floor) FROM_LIBRARY(ceil, ceil) FROM_LIBRARY(round, rint)
FROM_LIBRARY(sqrt, sqrt) FROM_LIBRARY(exp, exp) FROM_LIBRARY(log, log) FROM_LIBRARY(erf, erf)
FROM_LIBRARY(sin, sin) FROM_LIBRARY(cos, cos) FROM_LIBRARY(tan, tan)
FROM_LIBRARY(asin, asin) FROM_LIBRARY(acos, acos) FROM_LIBRARY(atan, atan)
FROM_LIBRARY(sinh, sinh) FROM_LIBRARY(cosh, cosh) FROM_LIBRARY(tanh, tanh)
FROM_LIBRARY(asinh, asinh) FROM_LIBRARY(acosh, acosh) FROM_LIBRARY(atanh, atanh)
FROM_LIBRARY(expm1, expm1) FROM_LIBRARY(log1p, log1p)
    // clang-format on

    DEVICE float fn_max(float a, float b) {
    return max_or_nan(a, b);
}

DEVICE float fn_min(float a, float b) {
    return min_or_nan(a, b);
}

BINARY(max, a > b || a != a ? a : b)
BINARY(min, a < b || a != a ? a : b)
BINARY(add, a + b)
BINARY(sub, a - b)
BINARY(mul, (a * b))
BINARY(prelu, a < 0 ? a * b : a)
BINARY(equal, a == b)
BINARY(less, a < b)
BINARY(less_equal, a <= b)
BINARY(and, T(a &b))
BINARY(or, T(a | b))
BINARY(xor, T(a ^ b))

UNARY(neg, -x)
UNARY(abs, x <= 0 ? T(0) - x : x)
UNARY(sign, x != x ? x : T((x > 0) - (x < 0)))
UNARY(reciprocal, T(1) / x)
UNARY(is_nan, x != x)
UNARY(not, !x)
UNARY(relu, fn_max(x, T(0)))

DEVICE float fn_fma(float a, float b, float c) {
    return fmaf(a, b, c);
}

template <class T>
DEVICE T fn_where(bool condition, T a, T b) {
    return condition ? a : b;
}

template <class T>
DEVICE long long to_integer(T x) {
    if constexpr (is_real<T>) {
        if (!(fn_abs(x) < T(0x1p63)))
            return x != x ? 0 : x < 0 ? -0x7fffffffffffffffll - 1 : 0x7fffffffffffffffll;
    }
    return (long long)x;
}

// The upper half of a float. It is only loaded, stored and cast.
struct Bfloat {
    unsigned short bits;

    DEVICE operator float() const {
        return __uint_as_float((unsigned)bits << 16);
    }
    DEVICE void operator=(float value) {
        unsigned word = __float_as_uint(value);
        bits = value != value ? 0x7fc0 : (word + 0x7fff + (word >> 16 & 1)) >> 16;
    }
};

DEVICE float round_to_bfloat(float x) {
    Bfloat rounded;
    rounded = x;
    return rounded;
}

template <class T>
DEVICE unsigned long long to_unsigned(T x) {
    if constexpr (is_real<T>) {
        if (x >= T(0x1p63))
            return x < T(0x1p64) ? (unsigned long long)x : ~0ull;
    }
    return to_integer(x);
}

#define CAST(name, Type, result)                                                                   \
    template <class T>                                                                             \
    DEVICE Type cast_to_##name(T x) {                                                              \
        return (Type)(result);                                                                     \
    }
CAST(float32, float, x)
CAST(float64, double, x)
CAST(float16, float, half_to_float(float_to_half((float)x)))
CAST(int64, long long, to_integer(x))
CAST(int32, int, to_integer(x))
CAST(int8, signed char, to_integer(x))
CAST(uint8, unsigned char, to_integer(x))
CAST(bfloat16, float, round_to_bfloat((float)x))
CAST(float8e4m3fn, float, fn_round_float8((float)x))
CAST(int16, short, to_integer(x))
CAST(uint16, unsigned short, to_integer(x))
CAST(uint32, unsigned, to_integer(x))
CAST(uint64, unsigned long long, to_unsigned(x))
CAST(int4, signed char, ((to_integer(x) & 15) ^ 8) - 8)
CAST(uint4, unsigned char, to_integer(x) & 15)
CAST(bool, bool, x != 0)

template <class T>
DEVICE T fn_div(T a, T b) {
    if constexpr (is_real<T>)
        return a / b;
    else
        return b == 0 ? 0 : b < 0 && b == T(-1) ? T(0ull - a) : a / b;
}

template <class T>
DEVICE T fn_fmod(T a, T b) {
    if constexpr (is_real<T>)
        return (T)fmod((double)a, (double)b);
    else
        return b == 0 || (b < 0 && b == T(-1)) ? 0 : a % b;
}

template <class T>
DEVICE T fn_mod(T a, T b) {
    T rest = fn_fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

template <class T, class Exponent>
DEVICE T fn_pow(T base, Exponent exponent) {
    if (exponent == 2)
        return base * base;
    if constexpr (is_real<T> && sizeof(T) == 4) {
        return powf(base, (float)exponent);
    } else if constexpr (is_real<T>) {
        return pow(base, (double)exponent);
    } else {
        if (is_real<Exponent> || exponent < 0)
            return (T)to_integer(pow((double)base, (double)exponent));
        unsigned long long result = 1, square = base;
        for (long long rest = exponent; rest > 0; rest /= 2, square *= square)
            result *= rest % 2 ? square : 1;
        return (T)result;
    }
}

template <class T>
DEVICE T fn_clamp(T x, double low, double high) {
    if constexpr (is_real<T>) {
        return fn_min(fn_max(x, (T)low), (T)high);
    } else {
        long long raised = fn_max((long long)x, to_integer(low));
        return (T)fn_min(raised, to_integer(high));
    }
}

template <class T>
DEVICE T fn_leaky_relu(T x, double slope, double) {
    return x < 0 ? (T)slope * x : x;
}

template <class T>
DEVICE T fn_elu(T x, double scale, double) {
    return x < 0 ? (T)scale * fn_expm1(x) : x;
}

template <class T>
DEVICE T fn_hard_sigmoid(T x, double slope, double shift) {
    return fn_clamp((T)slope * x + (T)shift, 0, 1);
}

DEVICE float fn_sigmoid(float x) {
    return quick_reciprocal(1 + quick_exp2(-1.44269504f * x));
}

UNARY(sigmoid, 1 / (1 + fn_exp(-x)))
UNARY(silu, (x * fn_sigmoid(x)))
UNARY(hard_swish, (x * fn_hard_sigmoid(x, 1.0 / 6, 0.5)))
UNARY(softplus, fn_relu(x) + fn_log1p(fn_exp(-fn_abs(x))))
UNARY(gelu, T(0.5) * x * (1 + fn_erf(x * T(0.7071067811865476))))
UNARY(gelu_tanh, (x * fn_sigmoid(x * (T(1.5957691216057308) + T(0.07135481627260025) * x * x))))

// For results that are stored as halves.
#if HAS_WARP_MMA
DEVICE float times_logistic(float x, float half_logit) {
    return 0.5f * x * rough_tanh(half_logit) + 0.5f * x;
}
#else
DEVICE float times_logistic(float x, float half_logit) {
    return x * fn_sigmoid(2 * half_logit);
}

DEVICE float rough_tanh(float x) {
    return fn_tanh(x);
}
#endif

DEVICE float rough_exp(float x) {
    return quick_exp2(1.44269504f * x);
}

// The correction makes whole quotients exact, for a Floor that follows.
DEVICE float rough_div(float a, float b) {
    float first = quick_divide(a, b), correction = quick_divide(fmaf(-first, b, a), b);
    return fn_abs(correction) < fn_abs(first) ? first + correction : first;
}

DEVICE float rough_silu(float x) {
    return times_logistic(x, 0.5f * x);
}

DEVICE float rough_gelu_tanh(float x) {
    return times_logistic(x, x * (0.79788456f + 0.03567741f * x * x));
}

// A minimax fit to the erf form, within 3e-5 of it.
DEVICE float rough_gelu(float x) {
    float square = fminf(x * x, 49);
    return times_logistic(x, x * (0.7974455f + square * (0.03708202f - 0.00036545f * square)));
}
