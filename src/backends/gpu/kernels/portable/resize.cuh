// Resizing, by tables of the cells that each output row and column reads, and their weights.
#pragma once
#include "common/item.cuh"

KERNEL(THREADS, 1)(const Arguments args) {
    Index row, channel;
    if (!begin_item(args, row, channel))
        return;
    Index image = row, x = take_coordinate(image, OUT_WIDTH),
          y = take_coordinate(image, OUT_HEIGHT);
    auto load_cell = [&](Index tap_y, Index tap_x) {
        Index offset = CELLS_Y[tap_y] * STEP_HEIGHT + CELLS_X[tap_x] * STEP_WIDTH;
        return Input::load_at(args, image * IMAGE_STEP + offset, channel);
    };
    Result values[WIDTH] = {};
#if IS_NEAREST
    auto cell = load_cell(y, x);
#pragma unroll
    for (int lane = 0; lane < WIDTH; lane++)
        values[lane] = cell[lane];
#else
#pragma unroll 4
    for (Index i = 0; i < TAPS_Y; i++) {
#pragma unroll 4
        for (Index j = 0; j < TAPS_X; j++) {
            Index tap_y = y * TAPS_Y + i, tap_x = x * TAPS_X + j;
            auto cell = load_cell(tap_y, tap_x);
            Result weight = WEIGHTS_Y[tap_y] * WEIGHTS_X[tap_x];
            // A spare tap must not turn an infinity into NaN.
#pragma unroll
            for (int lane = 0; lane < WIDTH; lane++)
                if (weight != 0)
                    values[lane] += weight * cell[lane];
        }
    }
#endif
    finish(args, row, channel, values);
}
