// Folds the slices of a tensor that a set of axes spans, for reductions and normalisations.
//
// PARTS threads share a slice (or, where the channel axis is kept, a vector of slices). Slices too
// long for that are SPLITS ways across blocks: each pass over them is then a launch of its own,
// which leaves partial results for the next.
#pragma once

constexpr int SLICES_PER_BLOCK = THREADS / PARTS;
constexpr int LANES = ALONG_CHANNELS ? 1 : WIDTH; // slices that a thread has a part in
// Neighbouring threads read neighbouring channels.
constexpr int PART_STRIDE = ALONG_CHANNELS ? 1 : SLICES_PER_BLOCK;

struct Slice {
    Index number, kept_row, channel, split;
    int part;
    bool exists;
    Input::Loaded batch[BATCH]; // with HOLDS, the whole share: it is loaded once

    DEVICE explicit Slice(const Arguments &args) {
        Index block = (int)blockIdx.x;
        int thread = threadIdx.x;
        split = take_coordinate(block, LAUNCHED_SPLITS);
        part = thread / PART_STRIDE % PARTS;
        number = block * SLICES_PER_BLOCK +
                 (ALONG_CHANNELS ? thread / PARTS : thread % SLICES_PER_BLOCK);
        kept_row = number;
        channel = ALONG_CHANNELS ? 0 : take_coordinate(kept_row, VECTORS) * WIDTH;
        exists = kept_row < KEPT_ROWS;
    }

    // Calls visit(number in the batch, reduced_row, channel) for the vectors of one batch.
    template <class Visit>
    DEVICE void for_each_place(const Arguments &args, Index first, Visit visit) const {
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            Index row = first + i * LAUNCHED_SPLITS * PARTS;
            if (exists && row < ITEMS) {
                Index at = ALONG_CHANNELS ? take_coordinate(row, VECTORS) * WIDTH : channel;
                visit(i, row, at);
            }
        }
    }

    DEVICE void load_batch(const Arguments &args, Index first) {
        Index kept = kept_offset(args, kept_row);
        for_each_place(args, first, [&](int i, Index row, Index at) {
            batch[i] = Input::load_at(args, kept + reduced_offset(args, row), at);
        });
    }

    DEVICE void wait_for_input(const Arguments &args) {
        wait_for_inputs();
        if (HOLDS)
            load_batch(args, part);
    }

    // The same visits for all of this thread's share, with each vector in `batch`.
    template <class Visit>
    DEVICE void for_each_vector(const Arguments &args, Visit visit) {
#if HOLDS
        for_each_place(args, part, visit);
#else
        for (Index first = split * PARTS + part; exists && first < ITEMS;
             first += BATCH * LAUNCHED_SPLITS * PARTS) {
            load_batch(args, first);
            for_each_place(args, first, visit);
        }
#endif
    }
};

// Leaves the same totals, merged in a fixed order, in every part.
template <class Fold, class State>
DEVICE void merge_parts(const Slice &slice, State (&totals)[LANES]) {
#if TIER >= 80
    if constexpr (ALONG_CHANNELS && PARTS <= 32 && Fold::SHUFFLES) {
#pragma unroll
        for (int distance = PARTS / 2; distance > 0; distance /= 2)
            totals[0] = Fold::merge(totals[0], shuffle_xor(totals[0], distance));
        return;
    }
#endif
    State *own = (State *)shared_memory() + threadIdx.x;
    for (int distance = PARTS / 2; distance > 0; distance /= 2) {
#pragma unroll
        for (int lane = 0; lane < LANES; lane++)
            if (slice.part >= distance && slice.part < 2 * distance)
                own[lane * THREADS] = totals[lane];
        __syncthreads();
#pragma unroll
        for (int lane = 0; lane < LANES; lane++)
            if (slice.part < distance)
                totals[lane] =
                    Fold::merge(totals[lane], own[lane * THREADS + distance * PART_STRIDE]);
    }
    if (PARTS == 1)
        return;
#pragma unroll
    for (int lane = 0; lane < LANES; lane++)
        if (slice.part == 0)
            own[lane * THREADS] = totals[lane];
    __syncthreads();
#pragma unroll
    for (int lane = 0; lane < LANES; lane++)
        totals[lane] = own[lane * THREADS - slice.part * PART_STRIDE];
    __syncthreads();
}

// Folds term(element, position, lane) over the slice, as pass number FOLD_PASS. Returns false if
// the totals are partial, and this launch has nothing more to do.
template <int FOLD_PASS, class Fold, class State, class Term>
DEVICE bool fold_slice(const Arguments &args, Slice &slice, State (&totals)[LANES], Term term) {
#pragma unroll
    for (int lane = 0; lane < LANES; lane++)
        totals[lane] = Fold::neutral();
#if IS_SPLIT
    State *partials =
        (State *)(PARTIALS + (slice.number * 2 + FOLD_PASS) * SPLITS * LANES * STATE_BYTES);
    if (FOLD_PASS < PASS) {
        for (Index split = slice.part; slice.exists && split < SPLITS; split += PARTS)
#pragma unroll
            for (int lane = 0; lane < LANES; lane++)
                totals[lane] = Fold::merge(totals[lane], partials[split * LANES + lane]);
        merge_parts<Fold>(slice, totals);
        return true;
    }
#endif
    slice.for_each_vector(args, [&](int i, Index row, Index channel) {
        const Input::Loaded &vector = slice.batch[i];
#pragma unroll
        for (int lane = 0; lane < WIDTH; lane++) {
            int own = lane % LANES;
            if (!ALONG_CHANNELS || lane < Input::lanes(args, channel))
                totals[own] = Fold::merge(
                    totals[own], term(vector[lane], ALONG_CHANNELS ? channel + lane : row, own));
        }
    });
    merge_parts<Fold>(slice, totals);
#if IS_SPLIT
#pragma unroll
    for (int lane = 0; lane < LANES; lane++)
        if (slice.exists && slice.part == 0)
            partials[slice.split * LANES + lane] = totals[lane];
#endif
    return !IS_SPLIT;
}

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

#define DEFINE_FOLD(Name, neutral_element, function)                                               \
    struct Name {                                                                                  \
        static constexpr bool SHUFFLES = is_real<Element> && sizeof(Element) == 4;                 \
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
