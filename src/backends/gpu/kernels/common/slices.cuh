// Folds the slices of a tensor that a set of axes spans, for reductions and normalisations.
//
// PARTS threads share a slice (or, where the channel axis is kept, a vector of slices). Slices too
// long for that are SPLITS ways across blocks, which leave partial results for a later launch.
// A launch FOLDS_INPUT, or FOLDS_PARTIALS, or reads their total. Unless it FINISHES, it leaves its
// totals for the next.
#pragma once

constexpr int SLICES_PER_BLOCK = THREADS / PARTS;
constexpr int LANES = ALONG_CHANNELS ? 1 : WIDTH / LANE_GROUP; // slices that a thread has a part in
// Neighbouring threads read neighbouring channels.
constexpr int PART_STRIDE = ALONG_CHANNELS ? 1 : SLICES_PER_BLOCK;

DEVICE int slice_of_lane(int lane) {
    return ALONG_CHANNELS ? 0 : lane / LANE_GROUP;
}

#if HAS_PROLOGUE
typedef Vector<Element, WIDTH> Terms;
#else
typedef Input::Loaded Terms;
#endif

struct Slice {
    Index number, kept_row, channel, split;
    int part;
    bool exists;
    Terms batch[BATCH]; // with HOLDS, the whole share: it is loaded once

    DEVICE explicit Slice(const Arguments &args) {
        Index block = block_in_turn(args);
        int thread = threadIdx.x;
        split = take_coordinate(block, LAUNCHED_SPLITS);
        part = thread / PART_STRIDE % PARTS;
        number = block * SLICES_PER_BLOCK +
                 (ALONG_CHANNELS ? thread / PARTS : thread % SLICES_PER_BLOCK);
        kept_row = number;
        channel = ALONG_CHANNELS ? 0 : take_coordinate(kept_row, VECTORS) * WIDTH;
        exists = kept_row < KEPT_ROWS;
    }

    DEVICE Index first_item() const {
        return split * PARTS + part;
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

    // Among all the input's rows.
    DEVICE Index row_of(const Arguments &args, Index reduced_row) const {
        return kept_rows_before(args, kept_row) + reduced_rows_before(args, reduced_row);
    }

    DEVICE void load_batch(const Arguments &args, Index first) {
        Index kept = kept_offset(args, kept_row);
#if HAS_PROLOGUE
        Input::Loaded subjects[BATCH];
        Prologue prologues[BATCH];
        for_each_place(args, first, [&](int i, Index row, Index at) {
            subjects[i] = Input::load_at(args, kept + reduced_offset(args, row), at);
            prologues[i].fetch_constants(args, at);
            prologues[i].fetch(args, row_of(args, row), at);
        });
        for_each_place(args, first, [&](int i, Index, Index) {
#pragma unroll
            for (int lane = 0; lane < WIDTH; lane++)
                batch[i].parts[lane] = subjects[i][lane];
            prologues[i].apply(args, batch[i].parts);
        });
#else
        for_each_place(args, first, [&](int i, Index row, Index at) {
            batch[i] = Input::load_at(args, kept + reduced_offset(args, row), at);
        });
#endif
    }

    DEVICE void wait_for_input(const Arguments &args) {
        wait_for_inputs();
        if (HOLDS)
            load_batch(args, first_item());
    }

    // Calls visit(element, position in its slice, which of the thread's slices) for one batch.
    template <class Visit>
    DEVICE void for_each_element(const Arguments &args, Index first, Visit visit) const {
        for_each_place(args, first, [&](int i, Index row, Index at) {
#pragma unroll
            for (int lane = 0; lane < WIDTH; lane++)
                if (!ALONG_CHANNELS || lane < Input::lanes(args, at))
                    visit(batch[i][lane], ALONG_CHANNELS ? at + lane : row, slice_of_lane(lane));
        });
    }

    // Calls visit(first) with each batch of this thread's share loaded.
    template <class Visit>
    DEVICE void for_each_batch(const Arguments &args, Visit visit) {
#if HOLDS
        visit(first_item());
#else
        for (Index first = first_item(); exists && first < ITEMS;
             first += BATCH * LAUNCHED_SPLITS * PARTS) {
            load_batch(args, first);
            visit(first);
        }
#endif
    }
};

#if HAS_WARP_MMA
constexpr int WARP_PARTS = PART_STRIDE >= 32          ? 1
                           : PARTS * PART_STRIDE < 32 ? PARTS
                                                      : 32 / PART_STRIDE;

template <class State>
DEVICE State shuffle_state(State state, int lane_mask) {
    float words[(sizeof(State) + 3) / 4] = {};
    memcpy(words, &state, sizeof state);
#pragma unroll
    for (float &word : words)
        word = shuffle_xor(word, lane_mask);
    memcpy(&state, words, sizeof state);
    return state;
}
#else
constexpr int WARP_PARTS = 1;
#endif

// Leaves the totals, merged in a fixed order, in every part.
template <class Fold, class State>
DEVICE void merge_parts(const Slice &slice, State (&totals)[LANES]) {
#if HAS_WARP_MMA
#pragma unroll
    for (int distance = WARP_PARTS / 2; distance > 0; distance /= 2)
#pragma unroll
        for (int lane = 0; lane < LANES; lane++)
            totals[lane] =
                Fold::merge(totals[lane], shuffle_state(totals[lane], distance * PART_STRIDE));
#endif
    if constexpr (PARTS > WARP_PARTS) {
        State *own = (State *)shared_memory() + threadIdx.x;
        for (int distance = PARTS / 2; distance >= WARP_PARTS; distance /= 2) {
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
#pragma unroll
        for (int lane = 0; lane < LANES; lane++)
            if (slice.part == 0)
                own[lane * THREADS] = totals[lane];
        __syncthreads();
#pragma unroll
        for (int lane = 0; lane < LANES; lane++)
            totals[lane] = own[lane * THREADS - slice.part * PART_STRIDE];
    }
}

// add_batch(first) folds one batch into `totals`. Returns false if the totals are partial, and this
// launch has nothing more to do.
template <class Fold, class State, class AddBatch>
DEVICE bool fold_slice(const Arguments &args, Slice &slice, State (&totals)[LANES],
                       [[maybe_unused]] AddBatch add_batch) {
#pragma unroll
    for (int lane = 0; lane < LANES; lane++)
        totals[lane] = Fold::neutral();
#if IS_SPLIT
    State *partials = (State *)(PARTIALS + slice.number * SPLITS * LANES * STATE_BYTES);
#endif
#if FOLDS_INPUT
    slice.for_each_batch(args, add_batch);
#elif FOLDS_PARTIALS
#pragma unroll 2
    for (Index split = slice.part; slice.exists && split < SPLITS; split += PARTS)
#pragma unroll
        for (int lane = 0; lane < LANES; lane++)
            totals[lane] = Fold::merge(totals[lane], partials[split * LANES + lane]);
#else
#pragma unroll
    for (int lane = 0; lane < LANES; lane++)
        if (slice.exists)
            totals[lane] = partials[lane];
#endif
    if (FOLDS_INPUT || FOLDS_PARTIALS)
        merge_parts<Fold>(slice, totals);
#if !FINISHES
#pragma unroll
    for (int lane = 0; lane < LANES; lane++)
        if (slice.exists && slice.part == 0)
            partials[slice.split * LANES + lane] = totals[lane];
#endif
    return FINISHES;
}
