// Takes a standardised image through a max pool whose windows tile it. A thread has one window. The
// image is written too, to Standardized, if something else reads it.
#pragma once
#include "image_norm/pixels.cuh"

KERNEL(THREADS, 2)(const Arguments args) {
    start_dependents();
    Pixels pixels(args);
    wait_for_inputs();
    pixels.load(args);
    if (!pixels.exists(args, 0))
        return;
    float largest[8];
#pragma unroll
    for (int i = 0; i < ROWS_EACH; i++) {
        float values[8];
        pixels.rescale(args, i, values);
        Standardized::store(args, pixels.row(args, i), pixels.channel, values);
#pragma unroll
        for (int lane = 0; lane < 8; lane++)
            largest[lane] = i == 0 ? values[lane] : fn_max(largest[lane], values[lane]);
    }
    finish(args, pixels.number(args, 0) / ROWS_EACH, pixels.channel, largest);
}
