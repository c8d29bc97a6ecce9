// Reads by index. An index out of range is reported, and gives 0.
#pragma once
#include "common/item.cuh"

KERNEL(THREADS, 1)(const Arguments args) {
    Index row, channel;
    if (!begin_item(args, row, channel))
        return;
    auto indices = Indices::load(args, row, channel);
    Index start = data_row(args, row);
    Result values[WIDTH] = {};
    if (LANES_SHARE_INDEX && indices[0] >= 0 && indices[0] < AXIS_SIZE) {
        auto loaded = Data::load_at(args, start + (Index)indices[0] * AXIS_STEP, channel);
#pragma unroll
        for (int lane = 0; lane < WIDTH; lane++)
            values[lane] = loaded[lane];
        return finish(args, row, channel, values);
    }
#pragma unroll
    for (int lane = 0; lane < WIDTH; lane++) {
        auto index = indices[lane] < 0 ? indices[lane] + AXIS_SIZE : indices[lane];
        if (channel + lane < CHANNELS && index >= 0 && index < AXIS_SIZE)
            values[lane] = load_element(DATA + start + (channel + lane) * CHANNEL_STEP +
                                        (Index)index * AXIS_STEP);
        else if (channel + lane < CHANNELS)
            REPORT_BAD_INDEX();
    }
    finish(args, row, channel, values);
}
