/* Activations on vectors. The polynomials are minimax fits, good to about 1e-7. */
#pragma once

#include <math.h>

#include "backends/cpu/kernels/vector.h"

#define ROUNDING_SHIFT 12582912.0f /* adding 1.5 * 2^23 leaves no bits for a fraction */
#define LOG2_E 1.44269504f

#ifndef HAS_SCALE
INLINE vec limit_power(vec x) {
    return clamp(x, splat(-200), splat(200));
}

/* For |x| up to 2^22. */
INLINE vec small_floor(vec x) {
    vec nearest = (x + ROUNDING_SHIFT) - ROUNDING_SHIFT;
    return nearest - (vec)((nearest > x) & (bits)splat(1));
}

INLINE vec fraction(vec x) {
    return x - small_floor(x);
}

/* x * 2^floor(exponent). In two steps, so that results overflow and underflow as they should. */
INLINE vec scale_by_power_of_two(vec x, vec exponent) {
    vec whole = small_floor(exponent);
    typedef uint32_t words __attribute__((vector_size(sizeof(vec))));
    bits power = (bits)((words)(whole + ROUNDING_SHIFT) - (words)splat(ROUNDING_SHIFT));
    bits half = power >> 1;
    return x * (vec)((words)(half + 127) << 23) * (vec)((words)(power - half + 127) << 23);
}
#endif

/* `terms` start with the highest power. */
INLINE vec polynomial(vec x, const float *terms, int count) {
    vec sum = splat(terms[0]);
    UNROLL
    for (int i = 1; i < count; i++)
        sum = multiply_add(sum, x, splat(terms[i]));
    return sum;
}

INLINE vec power_of_two(vec x) {
    static const float terms[] = {0.00186713102f, 0.00901702829f, 0.0557999146f,
                                  0.24016445f,    0.693151312f,   1};
    x = limit_power(x);
    return scale_by_power_of_two(polynomial(fraction(x), terms, 6), x);
}

/* For |x| up to ln(2) / 2. */
INLINE vec small_exp_minus_one(vec x) {
    static const float terms[] = {0.00829030833f, 0.0418979658f, 0.166676365f, 0.499991493f,
                                  0.999999707f};
    return x * polynomial(x, terms, 5);
}

INLINE vec exponential(vec x) {
    x = clamp(x, splat(-110), splat(90));
    vec whole = multiply_add(x, splat(LOG2_E), splat(ROUNDING_SHIFT)) - ROUNDING_SHIFT;
    vec rest = multiply_add(whole, splat(-0.693359375f), x); /* ln(2), in two parts */
    rest = multiply_add(whole, splat(2.12194440e-4f), rest);
    return scale_by_power_of_two(small_exp_minus_one(rest) + 1, whole);
}

INLINE vec exp_minus_one(vec x) {
    return choose(magnitude(x) < 0.34f, small_exp_minus_one(x), exponential(x) - 1);
}

/* numerator * sigmoid(x) */
INLINE vec times_sigmoid(vec numerator, vec x) {
    return numerator / (1 + power_of_two(x * -LOG2_E));
}

INLINE vec hyperbolic_tangent(vec x) {
    vec grown = exp_minus_one(2 * at_most(magnitude(x), splat(10)));
    return with_sign_of(grown / (grown + 2), x);
}

/* The normal distribution's mass beyond `distance`, which is from 0 to 16, where the result is 0.
 */
INLINE vec normal_tail(vec distance) {
    static const float log2_terms[] = {2.38760225e-05f,
                                       -0.000689435425f,
                                       0.00782372128f,
                                       -0.0530278793f,
                                       -0.459041431f,
                                       -1.15112186f,
                                       -1};
    return power_of_two(polynomial(distance, log2_terms, 7));
}

INLINE vec gelu(vec x) {
    vec tail = normal_tail(at_most(magnitude(x), splat(16)));
    return x * choose(x < 0, tail, 1 - tail);
}

INLINE vec gelu_tanh(vec x) {
    return times_sigmoid(x, x * multiply_add(x * x, splat(0.0713548163f), splat(1.59576912f)));
}

INLINE vec error_function(vec x) {
    static const float taylor[] = {-0.000854832702f, 0.00522397763f, -0.0268661706f,
                                   0.112837917f,     -0.376126389f,  1.12837917f};
    vec far = with_sign_of(1 - 2 * normal_tail(at_most(magnitude(x) * 1.41421356f, splat(10))), x);
    return choose(magnitude(x) < 0.5f, x * polynomial(x * x, taylor, 6), far);
}

INLINE vec hard_sigmoid(vec x, vec slope, vec offset) {
    return clamp(multiply_add(x, slope, offset), splat(0), splat(1));
}

INLINE vec hard_swish(vec x) {
    return x * hard_sigmoid(x, splat(1.0f / 6), splat(0.5f));
}

/* log((1 + s) / (1 - s)), for |s| up to 1 / 3. */
INLINE vec log_of_ratio(vec s) {
    static const float series[] = {2.0f / 13, 2.0f / 11, 2.0f / 9, 2.0f / 7, 2.0f / 5, 2.0f / 3, 2};
    return s * polynomial(s * s, series, 7);
}

INLINE vec logarithm(vec x) {
    bits tiny = x < 0x1p-126f;
    bits word = (bits)magnitude(choose(tiny, x * 0x1p24f, x));
    bits least = (bits)splat(0.70710678f), power = (word - least) >> 23;
    vec near_one = (vec)(((word - least) & 0x7fffff) + least);
    vec result = multiply_add(__builtin_convertvector(power - (tiny & 24), vec), splat(0.69314718f),
                              log_of_ratio((near_one - 1) / (near_one + 1)));
    vec special = choose(x == 0, splat(-INFINITY), choose(x < 0, splat(NAN), x));
    return choose((x > 0) & (x < INFINITY), result, special);
}

/* sin(x + turns * pi / 2), for 0 or 1 quarter turns. Large arguments are left to the library. */
INLINE vec sine(vec x, int turns) {
    static const float half_pi[] = {0x1.92p0f, 0x1.fb4p-12f, 0x1.444p-24f, 0x1.68c234p-39f};
    static const float odd[] = {1.0f / 362880, -1.0f / 5040, 1.0f / 120, -1.0f / 6, 1};
    static const float even[] = {-1.0f / 3628800, 1.0f / 40320, -1.0f / 720, 1.0f / 24, -0.5f, 1};
    vec shifted = multiply_add(x, splat(0.636619772f), splat(ROUNDING_SHIFT)), rest = x;
    UNROLL
    for (int i = 0; i < 4; i++) /* all but the last of these products are exact */
        rest -= (shifted - ROUNDING_SHIFT) * half_pi[i];
    bits quarter = ((bits)shifted & 3) + turns;
    vec y = choose((quarter & 1) == 0, rest * polynomial(rest * rest, odd, 5),
                   polynomial(rest * rest, even, 6));
    y = choose((quarter & 2) == 0, y, -y);
    bits large = magnitude(x) > 8192;
    if (largest_lane(choose(large, splat(1), splat(0))) > 0)
        for (int i = 0; i < LANES; i++)
            y[i] = !large[i] ? y[i] : turns ? cosf(x[i]) : sinf(x[i]);
    return y;
}

INLINE vec softplus(vec x) {
    vec small = exponential(-magnitude(x));
    return at_least(x, splat(0)) + log_of_ratio(small / (small + 2));
}
