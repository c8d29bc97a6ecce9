// A concat, whose axis is taken as the channels. Its parts may start anywhere. Loads and stores are
// whole vectors.
#pragma once
#include "common/item.cuh"

// The output's vector at `channel` straddles two of the part's own. SHIFT is start % WIDTH.
template <class Part, int SHIFT>
DEVICE void take_part(const Arguments &args, Index start, Index size, Index row, Index channel,
                      Result (&values)[WIDTH]) {
    const Index second = channel - start + SHIFT;
    typename Part::Loaded vectors[2] = {};
    if (SHIFT > 0 && is_within(second - WIDTH, size))
        vectors[0] = Part::load(args, row, second - WIDTH);
    if (is_within(second, size))
        vectors[1] = Part::load(args, row, second);
#pragma unroll
    for (int lane = 0; lane < WIDTH; lane++)
        if (is_within(channel + lane - start, size))
            values[lane] = vectors[lane >= SHIFT][(lane + WIDTH - SHIFT) % WIDTH];
}

KERNEL(THREADS, 1)(const Arguments args) {
    Index row, channel;
    if (!begin_item(args, row, channel))
        return;
    Result values[WIDTH] = {};
#define TAKE_PART(Part, shift, start, size)                                                        \
    take_part<Part, shift>(args, start, size, row, channel, values);
    EACH_PART(TAKE_PART)
    finish(args, row, channel, values);
}
