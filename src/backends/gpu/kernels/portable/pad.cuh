// Padding. Whole vectors are copied unless the channels themselves are padded.
#pragma once
#include "common/item.cuh"
#include "portable/border.cuh"

KERNEL(THREADS, 1)(const Arguments args) {
    Index row, channel;
    if (!begin_item(args, row, channel))
        return;
    Index rest = row, offset = 0;
    bool is_inside = true;
    [[maybe_unused]] auto follow_axis = [&](auto out_size, Index size, Index in_front, Index step) {
        Index cell = source_cell(take_coordinate(rest, out_size) - in_front, size);
        is_inside &= MODE != PadMode::CONSTANT || cell >= 0;
        offset += cell * step;
    };
#define FOLLOW_AXIS(...) follow_axis(__VA_ARGS__);
    FOR_EACH_ROW_AXIS(FOLLOW_AXIS)

    Result values[WIDTH];
#if PADS_CHANNELS
#pragma unroll
    for (int lane = 0; lane < WIDTH; lane++) {
        Index cell = source_cell(channel + lane - CHANNELS_IN_FRONT, IN_CHANNELS);
        values[lane] = is_inside && cell >= 0
                           ? load_element(Input::data(args) + offset + cell * Input::stride(args))
                           : FILL;
    }
#else
    Input::Loaded vector = {};
    if (is_inside)
        vector = Input::load_at(args, offset, channel);
#pragma unroll
    for (int lane = 0; lane < WIDTH; lane++)
        values[lane] = is_inside ? vector[lane] : FILL;
#endif
    finish(args, row, channel, values);
}
