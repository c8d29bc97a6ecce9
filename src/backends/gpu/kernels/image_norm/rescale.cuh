// Writes a standardised image to Output.
#pragma once
#include "image_norm/pixels.cuh"

KERNEL(THREADS, 3)(const Arguments args) {
    start_dependents();
    Pixels pixels(args);
    wait_for_inputs();
    pixels.load(args);
#pragma unroll
    for (int i = 0; i < ROWS_EACH; i++) {
        float values[8];
        pixels.rescale(args, i, values);
        if (pixels.exists(args, i))
            Output::store(args, pixels.row(args, i), pixels.channel, values);
    }
}
