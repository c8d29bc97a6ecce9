// Elementwise arithmetic, and copies between layouts. A thread makes one vector.
#pragma once

KERNEL(THREADS, 1)(const Arguments args) {
    start_dependents();
    Index item = thread_in_grid();
#if ROWS_FIRST
    // A transposing copy: neighbouring threads read neighbouring elements.
    Index row = take_coordinate(item, ROW_COUNT), vector = item;
#else
    Index vector = take_coordinate(item, VECTORS), row = item;
#endif
    wait_for_inputs();
    Result values[WIDTH];
    if (row < ROWS && vector < VECTORS)
        finish(args, row, vector * WIDTH, values);
}
