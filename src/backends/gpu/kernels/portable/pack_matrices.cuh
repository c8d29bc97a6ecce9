// Copies weights into matrices that lie side by side. A thread moves one element.
#pragma once

KERNEL(THREADS, 1)(const Arguments args) {
    start_dependents();
    wait_for_inputs();
    Index item = thread_in_grid(), tap = item;
    if (item >= COUNT)
        return;
    Index group = take_coordinate(tap, PITCH), column = take_coordinate(group, PADDED_COLUMNS);
    Index channel = take_coordinate(tap, PADDED_CHANNELS);
    Result weight = 0;
    if (group < GROUPS && column < COLUMNS && channel < CHANNELS)
        weight = load_element(WEIGHTS + group_offset(args, group) + tap_offset(args, tap) +
                              column * COLUMN_STEP + channel * CHANNEL_STEP);
    PACKED[item] = weight;
}
