// Adds up, in a fixed order, what the blocks that shared a tile's depth have summed.
#pragma once
#include "common/item.cuh"
#include "portable/sums.cuh"

KERNEL(THREADS, 1)(const Arguments args) {
    Index row, channel;
    if (!begin_item(args, row, channel))
        return;
    Result sums[4] = {};
#pragma unroll 16
    for (Index split = 0; split < SPLITS; split++) {
        Four part = load_four(PARTIAL_SUMS + (split * ROWS + row) * PARTIAL_PITCH + channel);
#pragma unroll
        for (int lane = 0; lane < 4; lane++)
            sums[lane] += part[lane];
    }
    finish(args, row, channel, sums);
}
