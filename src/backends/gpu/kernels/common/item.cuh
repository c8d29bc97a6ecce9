// The start of a kernel whose threads each make one vector of channels, for ROWS_EACH rows.
#pragma once

// Neighbouring threads take neighbouring vectors. Where a tensor's rows are the neighbours in
// memory, they take a run of those first: the runs beside it then finish the other tensor's lines
// while they are in the cache. False for a thread with nothing to make.
DEVICE bool find_item(const Arguments &args, Index &row_item, Index &channel) {
    start_dependents();
    Index item = block_in_turn(args) * THREADS + (int)threadIdx.x,
          within_run = take_coordinate(item, FixedDivisor<ROW_RUN>());
    channel = take_coordinate(item, VECTORS) * WIDTH;
    row_item = item * ROW_RUN + within_run;
    return row_item < ROW_ITEMS;
}

DEVICE bool begin_item(const Arguments &args, Index &row_item, Index &channel) {
    bool exists = find_item(args, row_item, channel);
    wait_for_inputs();
    return exists;
}
