// Takes a standardised image through a 1x1 convolution of at most WIDTH outputs, and never writes
// the image. The threads that share some pixels add up their sums, and each finishes one pixel.
#pragma once
#include "common/lane_sums.cuh"
#include "image_norm/pixels.cuh"

static_assert(ROWS_EACH == VECTORS, "each thread must be left with one pixel");

KERNEL(THREADS, 2)(const Arguments args) {
    start_dependents();
    Pixels pixels(args);
    const auto weights = load_whole<8 * WIDTH, 4>(WEIGHTS + pixels.channel * WIDTH);
    wait_for_inputs();
    pixels.load(args);
    float sums[ROWS_EACH * WIDTH] = {};
#pragma unroll
    for (int i = 0; i < ROWS_EACH; i++) {
        float values[8];
        pixels.rescale(args, i, values);
#pragma unroll
        for (int k = 0; k < 8 * WIDTH; k++)
            sums[i * WIDTH + k % WIDTH] += values[k / WIDTH] * weights[k];
    }
    const int own = add_across_lanes<ROWS_EACH * WIDTH, 1, VECTORS>(sums) / WIDTH;
    float results[WIDTH];
#pragma unroll
    for (int lane = 0; lane < WIDTH; lane++)
        results[lane] = sums[lane];
    if (pixels.exists(args, own))
        finish(args, pixels.row(args, own), 0, results);
}
