// Elementwise arithmetic, and copies between layouts.
#pragma once
#include "common/item.cuh"

KERNEL(THREADS, 1)(const Arguments args) {
    Index first_row, channel;
    if (!begin_item(args, first_row, channel))
        return;
    Epilogue epilogues[ROWS_EACH];
#pragma unroll
    for (int i = 0; i < ROWS_EACH; i++) {
        epilogues[i].fetch_constants(args, channel);
        epilogues[i].fetch(args, fn_min(first_row + i * ROW_ITEMS, ROWS - 1), channel);
    }
#pragma unroll
    for (int i = 0; i < ROWS_EACH; i++) {
        const int no_subjects[WIDTH] = {};
        auto results = epilogues[i].results(args, no_subjects);
        if (Index row = first_row + i * ROW_ITEMS; row < ROWS)
            Output::store(args, row, channel, results);
    }
}
