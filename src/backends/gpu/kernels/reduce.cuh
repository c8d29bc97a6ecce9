// Sums, means, products, extremes, and the positions of extremes.
#pragma once
#include "common/slices.cuh"

#define DEFINE_FOLD(Name, neutral_element, function)                                               \
    struct Name {                                                                                  \
        static DEVICE Element neutral() {                                                          \
            return neutral_element;                                                                \
        }                                                                                          \
        static DEVICE Element merge(Element a, Element b) {                                        \
            return function(a, b);                                                                 \
        }                                                                                          \
    };
DEFINE_FOLD(Sum, 0, fn_add)
DEFINE_FOLD(Product, 1, fn_mul)
DEFINE_FOLD(Maximum, extreme<Element>(false), fn_max)
DEFINE_FOLD(Minimum, extreme<Element>(true), fn_min)

// A rounded mean may fall outside its terms, and a norm would blow up that of equal ones.
struct BoundedSum {
    Element sum, least, most;

    static DEVICE BoundedSum neutral() {
        return {0, Minimum::neutral(), Maximum::neutral()};
    }
    static DEVICE BoundedSum merge(BoundedSum a, BoundedSum b) {
        return {a.sum + b.sum, fn_min(a.least, b.least), fn_max(a.most, b.most)};
    }
    DEVICE Element mean(Index count) const {
        return fn_min(fn_max(sum / (Element)count, least), most);
    }
};

struct Candidate {
    Element value;
    Index position; // negative if there is none yet
};

template <bool HIGHEST>
struct ExtremePosition {
    static DEVICE Candidate neutral() {
        return {0, -1};
    }
    static DEVICE bool beats(Element a, Element b) {
        return (HIGHEST ? a > b : a < b) || (a != a && b == b);
    }
    static DEVICE Candidate merge(Candidate a, Candidate b) {
        if (a.position < 0 || b.position < 0)
            return a.position < 0 ? b : a;
        if (beats(a.value, b.value) || beats(b.value, a.value))
            return beats(a.value, b.value) ? a : b;
        return (a.position > b.position) == LAST_INDEX ? a : b;
    }
};

KERNEL(THREADS, 1)(const Arguments args) {
    start_dependents();
    Slice slice(args);
    slice.wait_for_input(args);
#if FINDS_POSITION
    Candidate totals[LANES] = {};
    auto term = [](Element x, Index position) { return Candidate{x, position}; };
#elif BOUNDS_MEAN
    BoundedSum totals[LANES] = {};
    auto term = [](Element x, Index) { return BoundedSum{x, x, x}; };
#else
    Element totals[LANES] = {};
    auto term = [](Element x, Index) { return x; };
#endif
    auto add_batch = [&](Index first) {
        slice.for_each_element(args, first, [&](Element x, Index position, int lane) {
            totals[lane] = FOLD::merge(totals[lane], term(x, position));
        });
    };
    if (!fold_slice<FOLD>(args, slice, totals, add_batch) || !slice.exists || slice.part != 0)
        return;

    Result values[LANES];
#pragma unroll
    for (int lane = 0; lane < LANES; lane++) {
#if FINDS_POSITION
        values[lane] = totals[lane].position;
#elif BOUNDS_MEAN
        values[lane] = totals[lane].mean(SLICE_SIZE);
#elif IS_MEAN
        values[lane] = is_real<Element>
                           ? totals[lane] / (Element)SLICE_SIZE
                           : (Result)fn_div((long long)totals[lane], (long long)SLICE_SIZE);
#else
        values[lane] = totals[lane];
#endif
    }
    finish(args, slice.kept_row, slice.channel, values);
}
