// A linear resize of a channels-last image of halves. Input finds and blends a pixel's cells. A
// thread makes several vectors of one pixel, and so finds them only once.
#pragma once

KERNEL(THREADS, 1)(const Arguments args) {
    start_dependents();
    Index row = block_in_turn(args) * THREADS + (int)threadIdx.x;
    const Index first = take_coordinate(row, FixedDivisor<PIXEL_THREADS>());
    wait_for_inputs();
    if (row >= ROWS)
        return;
    Input::Loaded blended[VECTORS_EACH];
#pragma unroll
    for (int i = 0; i < VECTORS_EACH; i++)
        blended[i] = Input::load(args, row, (first + i * PIXEL_THREADS) * 8);
#pragma unroll
    for (int i = 0; i < VECTORS_EACH; i++) {
        const Index channel = (first + i * PIXEL_THREADS) * 8;
        Epilogue epilogue;
        epilogue.fetch_constants(args, channel);
        epilogue.fetch(args, row, channel);
        Output::store(args, row, channel, epilogue.results(args, blended[i].parts));
    }
}
