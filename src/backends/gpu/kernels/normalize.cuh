// Standardisation and softmax: one pass finds each slice's centre, a second its spread about that
// centre, and a third rescales. The later passes mostly read from the cache.
#pragma once
#include "common/slices.cuh"

struct WideSum {
    static constexpr bool SHUFFLES = false;
    static DEVICE double neutral() {
        return 0;
    }
    static DEVICE double merge(double a, double b) {
        return a + b;
    }
};

KERNEL(THREADS, 1)(const Arguments args) {
    start_dependents();
    const Slice slice(args);
    wait_for_inputs();

    Element centre[LANES], spread[LANES];
    auto itself = [](Element x, Index, int) { return x; };
#if STANDARDIZES
    if (!fold_slice<0, Sum>(args, slice, centre, itself))
        return;
#pragma unroll
    for (int lane = 0; lane < LANES; lane++)
        centre[lane] /= SLICE_SIZE;
    auto term = [&](Element x, Index, int lane) { return (x - centre[lane]) * (x - centre[lane]); };
#else
    if (!fold_slice<0, Maximum>(args, slice, centre, itself))
        return;
    auto term = [&](Element x, Index, int lane) { return fn_exp(x - centre[lane]); };
#endif
#if LOGARITHM
    // The maximum's term is 1, which in single precision would swallow the small ones.
    double sums[LANES];
    if (!fold_slice<1, WideSum>(args, slice, sums, term))
        return;
#pragma unroll
    for (int lane = 0; lane < LANES; lane++)
        spread[lane] = fn_log1p((Element)(sums[lane] - 1));
#else
    if (!fold_slice<1, Sum>(args, slice, spread, term))
        return;
#pragma unroll
    for (int lane = 0; lane < LANES; lane++)
        spread[lane] = STANDARDIZES ? 1 / fn_sqrt(spread[lane] / SLICE_SIZE + (Element)EPSILON)
                                    : 1 / spread[lane];
#endif

    Index kept = kept_rows_before(args, slice.kept_row);
    slice.for_each_vector(args, [&](const Input::Loaded &vector, Index row, Index channel) {
        Result values[WIDTH];
#pragma unroll
        for (int lane = 0; lane < WIDTH; lane++) {
            Element centred = vector[lane] - centre[lane % LANES], scale = spread[lane % LANES];
            values[lane] = STANDARDIZES ? centred * scale
                           : LOGARITHM  ? centred - scale
                                        : fn_exp(centred) * scale;
        }
        finish(args, kept + reduced_rows_before(args, row), channel, values);
    });
}
