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
    auto load = [&](Index at) -> Result {
        if (group >= GROUPS || column >= COLUMNS || at >= CHANNELS)
            return 0;
        return load_element(WEIGHTS + group_offset(args, group) + tap_offset(args, tap) +
                            column * COLUMN_STEP + at * CHANNEL_STEP) -
               WEIGHT_ZERO;
    };
#if IN_WORDS
    const int four[] = {load(4 * channel), load(4 * channel + 1), load(4 * channel + 2),
                        load(4 * channel + 3)};
    PACKED[item] = Vector<unsigned char, 4>::from(four).parts[0];
#else
    PACKED[item] = load(channel);
#endif
}
