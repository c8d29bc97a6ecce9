// One pass of a merge sort that keeps only the best k of each run. A thread takes one entry, and
// counts those that come before it in the FAN_IN runs that are merged: that is its new place.
// For a small k the first pass instead gives a thread a whole run, and the best few of it.
#pragma once
#include "portable/ordering.cuh"
#include "portable/topk_entries.cuh"

DEVICE bool comes_before(const Entry &a, const Entry &b) {
    Result high = LARGEST ? a.value : b.value, low = LARGEST ? b.value : a.value;
    return is_larger(high, low) || (!is_larger(low, high) && a.position < b.position);
}

DEVICE Index run_length(const Arguments &args, Index run) {
    return IS_FIRST ? 1 : fn_min(Index(KEPT), SIZE - run * SPAN);
}

// The entries that come before `own` in the other runs of its merge. The searches go in step, so
// that their loads are in flight together.
DEVICE Index count_before(const Arguments &args, Index line, Index own_run, const Entry &own) {
    const Index first = own_run / FAN_IN * FAN_IN;
    Index counts[FAN_IN] = {}, total = 0;
    for (Index step = FIRST_STEP; step > 0 && total < MERGED_KEPT; step /= 2) {
#pragma unroll
        for (int i = 0; i < FAN_IN; i++) {
            Index run = fn_min(first + i, Index(RUNS) - 1), length = run_length(args, run);
            Entry other = read_entry(args, line, run, fn_min(counts[i] + step, length) - 1);
            bool counts_too = (run == first + i) & (run != own_run) & (counts[i] + step <= length) &
                              comes_before(other, own);
            counts[i] += counts_too ? step : 0;
            total += counts_too ? step : 0;
        }
    }
    return total;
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
#if IS_FIRST
    Index end = fn_min((merged + 1) * FAN_IN, Index(RUNS));
    // Giving up early would make each load wait for the one before.
#pragma unroll 16
    for (Index other = merged * FAN_IN; other < end; other++)
        place += comes_before(read_entry(args, line, other, 0), own);
#else
    place += count_before(args, line, run, own);
#endif
    if (place < MERGED_KEPT)
        write_entry(args, line, merged, place, own);
}
#endif
