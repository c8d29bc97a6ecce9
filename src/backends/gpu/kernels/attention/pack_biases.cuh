// Adds up constant biases, and leaves each square of 16 queries by 16 keys as one vector for each
// thread of a warp.
//
// Printed ahead of it: what biases.cuh lists; PACKED and SQUARES.
#pragma once
#include "attention/biases.cuh"

KERNEL(THREADS, 1)(const Arguments args) {
    Index square = thread_in_grid() / 32;
    if (square >= SQUARES)
        return;
    const Index first_key = take_coordinate(square, (KEY_COUNT + 15) / 16) * 16;
    const Index first_query = take_coordinate(square, (QUERY_COUNT + 15) / 16) * 16;
    Biases<16> biases;
    biases.fetch(args, {square, first_query}, first_key);
    store_whole<8, 8>(PACKED + thread_in_grid() * 8, 1, biases.sums);
}
