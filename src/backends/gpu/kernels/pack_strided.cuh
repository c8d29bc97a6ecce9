// Copies weights into the order that a kernel reads them in. A thread moves one element.
#pragma once

KERNEL(THREADS, 1)(const Arguments args) {
    start_dependents();
    wait_for_inputs();
    Index row = thread_in_grid(), column = take_coordinate(row, PITCH);
    if (row >= ROWS)
        return;
    Index offset = row_offset(args, row) + column * COLUMN_STRIDE;
    store_element(PACKED + row * PITCH + column,
                  column < COLUMNS ? (float)load_element(WEIGHTS + offset) - WEIGHT_ZERO : 0.0f);
}
