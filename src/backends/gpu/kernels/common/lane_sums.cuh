#pragma once

// Adds up Count values over the lanes that differ in the bits from Mask up to End. At each step a
// lane keeps half of them. Returns the number of the first that is left with this one.
template <int Count, int Mask, int End>
DEVICE int add_across_lanes(float *values) {
    if constexpr (Mask == End) {
        return 0;
    } else if constexpr (Count == 1) {
        values[0] += shuffle_xor(values[0], Mask);
        return add_across_lanes<1, 2 * Mask, End>(values);
    } else {
        const bool is_upper = threadIdx.x & Mask;
#pragma unroll
        for (int i = 0; i < Count / 2; i++) {
            float lower = values[i], upper = values[i + Count / 2];
            values[i] = (is_upper ? upper : lower) + shuffle_xor(is_upper ? lower : upper, Mask);
        }
        return (is_upper ? Count / 2 : 0) + add_across_lanes<Count / 2, 2 * Mask, End>(values);
    }
}
