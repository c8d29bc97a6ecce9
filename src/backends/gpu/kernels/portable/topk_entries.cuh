// What the passes of a TopK read and write: runs of each line, with the best of each in order.
#pragma once

struct Entry {
    Result value;
    Index position;
};

// At first each element is a run of its own.
DEVICE Entry read_entry(const Arguments &args, Index line, Index run, Index place) {
#if IS_FIRST
    return {load_element(INPUT + INPUT_line(args, line) + run * INPUT_STEP), run};
#else
    return ((const Entry *)ENTRIES)[(line * RUNS + run) * KEPT + place];
#endif
}

DEVICE void write_entry(const Arguments &args, Index line, Index merged, Index place, Entry entry) {
#if IS_LAST
    store_element(VALUES + VALUES_line(args, line) + place * VALUES_STEP, entry.value);
    POSITIONS[POSITIONS_line(args, line) + place * POSITIONS_STEP] = entry.position;
#else
    ((Entry *)MERGED_ENTRIES)[(line * MERGED_RUNS + merged) * MERGED_KEPT + place] = entry;
#endif
}
