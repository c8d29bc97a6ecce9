// A concat along the channels, whose parts may start anywhere. Loads and stores are whole vectors.
#pragma once
#include "common/item.cuh"

// The output's vector at `channel` straddles two of the part's own.
template <class Part, int START, int SIZE>
DEVICE void take_part(const Arguments &args, Index row, Index channel, Result (&values)[WIDTH]) {
    constexpr int SHIFT = START % WIDTH;
    const Index second = channel - START + SHIFT;
    typename Part::Loaded vectors[2] = {};
    if (SHIFT > 0 && is_within(second - WIDTH, SIZE))
        vectors[0] = Part::load(args, row, second - WIDTH);
    if (is_within(second, SIZE))
        vectors[1] = Part::load(args, row, second);
#pragma unroll
    for (int lane = 0; lane < WIDTH; lane++)
        if (is_within(channel + lane - START, SIZE))
            values[lane] = vectors[lane >= SHIFT][(lane + WIDTH - SHIFT) % WIDTH];
}

KERNEL(THREADS, 1)(const Arguments args) {
    Index row, channel;
    if (!begin_item(args, row, channel))
        return;
    Result values[WIDTH] = {};
#define TAKE_PART(Part, start, size) take_part<Part, start, size>(args, row, channel, values);
    EACH_PART(TAKE_PART)
    finish(args, row, channel, values);
}
