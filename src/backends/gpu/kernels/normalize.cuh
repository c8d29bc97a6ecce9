// Standardisation and softmax. One pass sums up each slice, and a second rescales it from registers
// or, mostly, the cache. Each batch is summed about its own centre, so nothing cancels or
// overflows.
#pragma once
#include "common/slices.cuh"

// Division is slow, and halves do not need its last bits.
DEVICE Element inverse(Element x) {
    return IS_ROUGH ? quick_reciprocal((float)x) : 1 / x;
}

DEVICE Element exponential(Element x) {
    return IS_ROUGH ? rough_exp((float)x) : fn_exp(x);
}

#if STANDARDIZES
struct Summary {
    Element count, centre, squares;

    static DEVICE Summary neutral() {
        return {0, 0, 0};
    }
    static DEVICE Summary merge(Summary a, Summary b) {
        Element count = a.count + b.count, share = a.count == 0 ? 1 : b.count * inverse(count);
        Element step = b.centre - a.centre;
        return {count, a.centre + step * share,
                a.squares + b.squares + step * share * (step * a.count)};
    }

    // The mean is taken from the distances to the first element, so that of equal ones is exact.
    // Until it is fixed, `squares` holds their sum.
    DEVICE void find_centre(Element x) {
        centre = count == 0 ? x : centre;
        count += 1;
        squares += x - centre;
    }
    DEVICE void fix_centre() {
        centre += squares * inverse(fn_max(count, (Element)1));
        squares = 0;
    }
    DEVICE void find_spread(Element x) {
        squares += (x - centre) * (x - centre);
    }
    DEVICE Element scale() const {
        return inverse(fn_sqrt(squares * inverse(count) + (Element)EPSILON));
    }
    DEVICE Element rescale(Element x, Element scale) const {
        return (x - centre) * scale;
    }
};
#else
// The terms of 1, from the maxima, are counted apart, or they would swallow the small ones.
struct Summary {
    Element centre, ones, rest;

    static DEVICE Summary neutral() {
        return {extreme<Element>(false), 0, 0};
    }
    static DEVICE Summary merge(Summary a, Summary b) {
        if (a.centre == b.centre)
            return {a.centre, a.ones + b.ones, a.rest + b.rest};
        Summary high = a.centre > b.centre ? a : b, low = a.centre > b.centre ? b : a;
        high.rest += (low.ones + low.rest) * exponential(low.centre - high.centre);
        return high;
    }

    DEVICE void find_centre(Element x) {
        centre = fn_max(centre, x);
    }
    DEVICE void fix_centre() {}
    DEVICE void find_spread(Element x) {
        Element term = exponential(x - centre);
        ones += x == centre ? 1 : 0;
        rest += x == centre ? 0 : term;
    }
    // NaN if the largest is infinite.
    DEVICE Element scale() const {
        Element others = ones - 1 + rest + (centre - centre);
        return LOGARITHM ? fn_log1p(others) : inverse(1 + others);
    }
    DEVICE Element rescale(Element x, Element scale) const {
        return LOGARITHM ? x - centre - scale : exponential(x - centre) * scale;
    }
};
#endif

KERNEL(THREADS, 1)(const Arguments args) {
    start_dependents();
    Slice slice(args);
#if !LEAVES_SUMS
    constexpr bool FETCHES_EARLY = HOLDS && BATCH <= 3;
    Epilogue epilogues[BATCH];
    if (FETCHES_EARLY)
        slice.for_each_place(args, slice.first_item(), [&](int i, Index, Index channel) {
            epilogues[i].fetch_constants(args, channel);
        });
#endif
    slice.wait_for_input(args);

    Summary totals[LANES];
    auto add_batch = [&](Index first) {
        Summary own[LANES];
#pragma unroll
        for (Summary &summary : own)
            summary = Summary::neutral();
        slice.for_each_element(args, first,
                               [&](Element x, Index, int i) { own[i].find_centre(x); });
#pragma unroll
        for (Summary &summary : own)
            summary.fix_centre();
        slice.for_each_element(args, first,
                               [&](Element x, Index, int i) { own[i].find_spread(x); });
#pragma unroll
        for (int lane = 0; lane < LANES; lane++)
            totals[lane] = HOLDS ? own[lane] : Summary::merge(totals[lane], own[lane]);
    };
    if (!fold_slice<Summary>(args, slice, totals, add_batch))
        return;
#if LEAVES_SUMS
    const float sum = totals[0].centre * totals[0].count;
    const float sums[2] = {sum, totals[0].squares + sum * totals[0].centre};
    if (slice.exists && slice.part == 0 && slice.split == 0)
        store_whole<2, 2>(SUMS + slice.kept_row * 2, 1, sums);
#else
    Element scales[LANES];
#pragma unroll
    for (int lane = 0; lane < LANES; lane++)
        scales[lane] = totals[lane].scale();

    auto rescale_vector = [&](int i, Index row, Index channel) {
        Result values[WIDTH];
#pragma unroll
        for (int lane = 0; lane < WIDTH; lane++)
            values[lane] = totals[slice_of_lane(lane)].rescale(slice.batch[i][lane],
                                                               scales[slice_of_lane(lane)]);
        row = slice.row_of(args, row);
        if (!FETCHES_EARLY)
            return finish(args, row, channel, values);
        epilogues[i].fetch(args, row, channel);
        epilogues[i].apply(args, values);
        Output::store(args, row, channel, values);
    };
    slice.for_each_batch(args,
                         [&](Index first) { slice.for_each_place(args, first, rescale_vector); });
#endif
}
