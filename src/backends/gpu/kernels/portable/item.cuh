// The start of a kernel whose threads each make ROWS_EACH vectors of the output.
#pragma once

// Neighbouring threads write neighbouring memory. False for a thread with nothing to make.
DEVICE bool begin_item(const Arguments &args, Index &first_row, Index &channel) {
    start_dependents();
    Index item = thread_in_grid();
#if ROWS_FIRST
    Index row_item = take_coordinate(item, ROW_ITEMS), vector = item;
#else
    Index vector = take_coordinate(item, VECTORS), row_item = item;
#endif
    first_row = row_item * ROWS_EACH;
    channel = vector * WIDTH;
    wait_for_inputs();
    return first_row < ROWS && channel < CHANNELS;
}
