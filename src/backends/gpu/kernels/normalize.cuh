// Standardisation and softmax: one pass finds each slice's centre, a second its spread about that
// centre, and a third rescales. The later passes read registers, or mostly the cache.
#pragma once
#include "common/slices.cuh"

// The terms of 1, from the maxima, are counted apart, or they would swallow the small ones.
struct SplitSum {
    static constexpr bool SHUFFLES = false;
    Element ones, rest;

    static DEVICE SplitSum neutral() {
        return {0, 0};
    }
    static DEVICE SplitSum merge(SplitSum a, SplitSum b) {
        return {a.ones + b.ones, a.rest + b.rest};
    }
};

KERNEL(THREADS, 1)(const Arguments args) {
    start_dependents();
    Slice slice(args);
    constexpr bool FETCHES_EARLY = HOLDS && BATCH <= 3;
    Epilogue epilogues[BATCH];
    if (FETCHES_EARLY)
        slice.for_each_place(args, slice.part, [&](int i, Index, Index channel) {
            epilogues[i].fetch_constants(args, channel);
        });
    slice.wait_for_input(args);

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
    auto term = [&](Element x, Index, int lane) { return EXP(x - centre[lane]); };
#endif
#if LOGARITHM
    SplitSum sums[LANES];
    auto split_term = [&](Element x, Index position, int lane) {
        Element value = term(x, position, lane);
        return value == 1 ? SplitSum{1, 0} : SplitSum{0, value};
    };
    if (!fold_slice<1, SplitSum>(args, slice, sums, split_term))
        return;
#pragma unroll
    for (int lane = 0; lane < LANES; lane++)
        spread[lane] = fn_log1p(sums[lane].ones - 1 + sums[lane].rest);
#else
    if (!fold_slice<1, Sum>(args, slice, spread, term))
        return;
#pragma unroll
    for (int lane = 0; lane < LANES; lane++)
        spread[lane] = STANDARDIZES ? 1 / fn_sqrt(spread[lane] / SLICE_SIZE + (Element)EPSILON)
                                    : 1 / spread[lane];
#endif

    Index kept = kept_rows_before(args, slice.kept_row);
    slice.for_each_vector(args, [&](int i, Index row, Index channel) {
        const Input::Loaded &vector = slice.batch[i];
        Result values[WIDTH];
#pragma unroll
        for (int lane = 0; lane < WIDTH; lane++) {
            Element centred = vector[lane] - centre[lane % LANES], scale = spread[lane % LANES];
            values[lane] = STANDARDIZES ? centred * scale
                           : LOGARITHM  ? centred - scale
                                        : EXP(centred) * scale;
        }
        row = kept + reduced_rows_before(args, row);
        if (!FETCHES_EARLY)
            return finish(args, row, channel, values);
        epilogues[i].fetch(args, row, channel);
        epilogues[i].apply(values);
        Output::store(args, row, channel, values);
    });
}
