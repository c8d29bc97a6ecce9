// Elementwise arithmetic, and copies between layouts.
#pragma once
#include "common/item.cuh"

KERNEL(THREADS, 1)(const Arguments args) {
    Index row, channel;
    Result values[WIDTH];
    if (begin_item(args, row, channel))
        finish(args, row, channel, values);
}
