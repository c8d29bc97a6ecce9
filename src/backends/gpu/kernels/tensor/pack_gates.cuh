// Puts a recurrent layer's weights in the order of tensor/recurrent.cuh's registers, as halves: by
// warp, 16 columns, pair of gates and lane. A thread moves one element.
#pragma once

KERNEL(THREADS, 1)(const Arguments args) {
    start_dependents();
    wait_for_inputs();
    Index item = thread_in_grid(), warp = item / 512;
    int word = item / 2 % 4, lane = item / 8 % 32, gate = item / 256 % 2 * 2 + word % 2;
    Index column = take_coordinate(warp, DEPTH_TILES) * 16 + word / 2 * 8 + lane % 4 * 2 + item % 2;
    Index unit = warp * 8 + lane / 4;
    float weight = 0;
    if (gate < GATES && unit < SIZE && column < SIZE)
        weight =
            load_element(WEIGHTS + (gate * SIZE + unit) * WEIGHTS_STEP_0 + column * WEIGHTS_STEP_1);
    store_element(PACKED + item, weight);
}
