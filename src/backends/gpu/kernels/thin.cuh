// A 1x1 convolution of very few channels, in any layouts. A thread holds the weights of one vector
// of outputs, and makes it for a few pixels.
#pragma once
#include "common/item.cuh"

constexpr int INPUT_VECTORS = (DEPTH + INPUT_WIDTH - 1) / INPUT_WIDTH;

KERNEL(THREADS, 2)(const Arguments args) {
    Index first_row, channel;
    if (!find_item(args, first_row, channel))
        return;
    Vector<Result, WIDTH> weights[DEPTH];
#pragma unroll
    for (int k = 0; k < DEPTH; k++)
        weights[k] =
            load_whole<WIDTH, (WIDTH < 4 ? WIDTH : 4)>(WEIGHTS + k * WEIGHT_PITCH + channel);
    Epilogue::Constants constants;
    constants.fetch_constants(args, channel);
    wait_for_inputs();

    Input::Loaded pixels[ROWS_EACH][INPUT_VECTORS];
    Epilogue::Operands operands[ROWS_EACH];
#pragma unroll
    for (int i = 0; i < ROWS_EACH; i++) {
        Index row = fn_min(first_row + i * ROW_ITEMS, ROWS - 1);
#pragma unroll
        for (int vector = 0; vector < INPUT_VECTORS; vector++)
            pixels[i][vector] = Input::load(args, row, vector * INPUT_WIDTH);
        operands[i].fetch(args, row, channel);
    }
#pragma unroll
    for (int i = 0; i < ROWS_EACH; i++) {
        Result sums[WIDTH] = {};
#pragma unroll
        for (int k = 0; k < DEPTH; k++)
#pragma unroll
            for (int lane = 0; lane < WIDTH; lane++)
                sums[lane] += pixels[i][k / INPUT_WIDTH][k % INPUT_WIDTH] * weights[k][lane];
        auto results = Epilogue{constants, operands[i]}.results(args, sums);
        if (Index row = first_row + i * ROW_ITEMS; row < ROWS)
            Output::store(args, row, channel, results);
    }
}
