// One pass of a merge sort that keeps only the best k of each run. A thread takes one entry, and
// counts those that come before it in the FAN_IN runs that are merged: that is its new place.
// For a small k the first pass instead gives a thread a whole run, and the best few of it.
#pragma once
#include "portable/ordering.cuh"

struct Entry {
    Result value;
    Index position;
};

DEVICE bool comes_before(const Entry &a, const Entry &b) {
    Result high = LARGEST ? a.value : b.value, low = LARGEST ? b.value : a.value;
    return is_larger(high, low) || (!is_larger(low, high) && a.position < b.position);
}

// At first each element is a run of its own.
DEVICE Entry read_entry(const Arguments &args, Index line, Index run, Index place) {
#if IS_FIRST
    return {load_element(INPUT + INPUT_line(args, line) + run * INPUT_STEP), run};
#else
    return ((const Entry *)ENTRIES)[(line * RUNS + run) * KEPT + place];
#endif
}

DEVICE Index run_length(const Arguments &args, Index run) {
    return IS_FIRST ? 1 : fn_min(Index(KEPT), SIZE - run * SPAN);
}

DEVICE Index count_before(const Arguments &args, Index line, Index run, const Entry &own) {
    Index low = 0, high = run_length(args, run);
    while (low < high) {
        Index middle = low + (high - low) / 2;
        if (comes_before(read_entry(args, line, run, middle), own))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

DEVICE void write_entry(const Arguments &args, Index line, Index merged, Index place, Entry entry) {
#if IS_LAST
    store_element(VALUES + VALUES_line(args, line) + place * VALUES_STEP, entry.value);
    POSITIONS[POSITIONS_line(args, line) + place * POSITIONS_STEP] = entry.position;
#else
    ((Entry *)MERGED_ENTRIES)[(line * MERGED_RUNS + merged) * MERGED_KEPT + place] = entry;
#endif
}

#if HELD > 0
KERNEL(THREADS, 1)(const Arguments args) {
    start_dependents();
    wait_for_inputs();
    Index line = thread_in_grid(), merged = take_coordinate(line, MERGED_RUNS);
    if (line >= LINES)
        return;
    const int count = (int)fn_min(Index(FAN_IN), SIZE - merged * FAN_IN);
    Entry best[HELD] = {};
#pragma unroll 8
    for (int seen = 0; seen < count; seen++) {
        Entry loose = read_entry(args, line, merged * FAN_IN + seen, 0);
#pragma unroll
        for (int place = 0; place < HELD; place++) {
            const Entry held = best[place];
            bool displaces = place >= seen || comes_before(loose, held);
            best[place] = displaces ? loose : held;
            loose = displaces ? held : loose;
        }
    }
#pragma unroll
    for (int place = 0; place < HELD; place++)
        if (place < count)
            write_entry(args, line, merged, place, best[place]);
}
#else
KERNEL(THREADS, 1)(const Arguments args) {
    start_dependents();
    wait_for_inputs();
    Index line = thread_in_grid(), place = take_coordinate(line, KEPT);
    Index run = take_coordinate(line, RUNS), merged = run / FAN_IN;
    if (line >= LINES || place >= run_length(args, run))
        return;
    Entry own = read_entry(args, line, run, place);
    Index end = fn_min((merged + 1) * FAN_IN, Index(RUNS));
#if IS_FIRST
    // Giving up early would make each load wait for the one before.
#pragma unroll 16
    for (Index other = merged * FAN_IN; other < end; other++)
        place += comes_before(read_entry(args, line, other, 0), own);
#else
    for (Index other = merged * FAN_IN; other < end && place < MERGED_KEPT; other++)
        place += other == run ? 0 : count_before(args, line, other, own);
#endif
    if (place < MERGED_KEPT)
        write_entry(args, line, merged, place, own);
}
#endif
